"""`noslip check`: validate a project without calling an agent."""

from dataclasses import dataclass, field

from noslip.alerts.options import read_channels
from noslip.config.project import Project
from noslip.files import matching
from noslip.gates.base import SMALLEST_GROUP
from noslip.providers import Models
from noslip.runner.build import Definition, check_pins, define_suite
from noslip.runner.notices import standing_notices
from noslip.runner.readiness import orphan_notices
from noslip.text import plural, some


@dataclass
class Checkup:
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def check_project(project: Project) -> Checkup:
    """Raises for anything that would stop a run before it starts."""
    checkup, channels = Checkup(), read_channels(project)
    if project.options.canary is not None:
        from noslip.jobs.canary.options import read_options

        read_options(project)
    async with Models(project) as models:
        definitions = [define_suite(project, name, models) for name in project.suites()]
        check_pins(project, definitions)
        for definition in definitions:
            definition.agent(models)
            await _check_suite(definition, checkup)
        checkup.warnings += models.warnings()
    if not any(channel.covers("nightly") for channel in channels):
        checkup.warnings.append(
            "The nightly tier has no alert, so nobody will hear of a red night. "
            "Add one: alerts: [{type: slack}]."
        )
    return checkup


async def _check_suite(definition: Definition, checkup: Checkup) -> None:
    project, dataset, grading = definition.project, definition.dataset, definition.grading
    sizes = (
        (len(dataset), "case"),
        (len(grading.metrics), "grader"),
        (len(definition.gates), "gate"),
    )
    grading.leave_out_models()  # a judge's version is known only from a paid call
    standing = definition.standing(await grading.fingerprints())
    runs = standing.baseline and plural(len(standing.baseline.runs), "run")
    state = f"a baseline of {runs}" if runs else "no baseline yet"
    checkup.facts.append(f"{definition.name}: {', '.join(plural(*s) for s in sizes)}, {state}.")

    orphans = [] if standing.baseline else orphan_notices(project, definition.name)
    notices = standing_notices(standing, len(dataset), project.options.stale_after_days)
    warnings = [
        notice.message for notice in (*notices, *grading.notices(), *orphans) if notice.warning
    ]
    if standing.unacknowledged:
        warnings.append(f"The ruler changed: {standing.unacknowledged}. Run `noslip rebaseline`.")
    for by in sorted({gate.by for gate in definition.gates if gate.by}):
        if small := [k for k, cases in dataset.groups(by).items() if len(cases) < SMALLEST_GROUP]:
            warnings.append(f"Under {SMALLEST_GROUP} cases, so not blocking: {by} {some(small)}.")
    if idle := [p for p in definition.options.watch if not matching(project.root, [p])]:
        warnings.append(f"watch matches no file: {some(idle)}.")
    checkup.warnings += [f"{definition.name}: {warning}" for warning in warnings]
