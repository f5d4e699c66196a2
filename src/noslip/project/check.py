"""`noslip check`: validate a project without calling an agent."""

from dataclasses import dataclass, field

from noslip.alerts import read_channels
from noslip.config.project import Project
from noslip.core.text import plural, some
from noslip.gates.base import SMALLEST_GROUP
from noslip.runner.base_ref.watch import check_watch
from noslip.runner.results.notices import baseline_notices
from noslip.runner.suites.baseline_checks import orphan_notices
from noslip.runner.suites.spec import SuiteSpec, check_pins, load_suites


@dataclass
class Checkup:
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def check_project(project: Project) -> Checkup:
    """Raises for anything that would stop a run before it starts."""
    checkup, channels = Checkup(), read_channels(project)
    if project.options.canary is not None:
        from noslip.canary.options import read_options

        read_options(project)
    async with load_suites(project) as specs:
        check_pins(project, specs)
        for spec in specs:
            check_watch(spec)
            spec.agent()
            await _check_suite(spec, checkup)
        checkup.warnings += specs[0].scope.models.warnings()
    if not any(channel.covers("nightly") for channel in channels):
        checkup.warnings.append(
            "The nightly tier has no alert, so nobody will hear of a red night. "
            "Add one: alerts: [{type: slack}]."
        )
    return checkup


async def _check_suite(spec: SuiteSpec, checkup: Checkup) -> None:
    project, dataset, grading = spec.project, spec.dataset, spec.grading
    sizes = {"case": len(dataset), "grader": len(grading.metrics), "gate": len(spec.gates)}
    counts = ", ".join(plural(size, noun) for noun, size in sizes.items())
    grading.leave_out_models()  # a judge's version is known only from a paid call
    baseline_state = spec.baseline_state(await grading.fingerprints())
    runs = baseline_state.baseline and plural(len(baseline_state.baseline.runs), "run")
    state = f"a baseline of {runs}" if runs else "no baseline yet"
    checkup.facts.append(f"{spec.name}: {counts}, {state}.")

    orphans = [] if baseline_state.baseline else orphan_notices(project, spec.name)
    notices = baseline_notices(baseline_state, len(dataset), project.options.stale_after_days)
    warnings = [
        notice.message for notice in (*notices, *grading.notices(), *orphans) if notice.warning
    ]
    if baseline_state.unacknowledged:
        warnings.append(
            f"The ruler changed: {baseline_state.unacknowledged}. Run `noslip rebaseline`."
        )
    for by in sorted({gate.by for gate in spec.gates if gate.by}):
        if small := [k for k, cases in dataset.groups(by).items() if len(cases) < SMALLEST_GROUP]:
            warnings.append(f"Under {SMALLEST_GROUP} cases, so not blocking: {by} {some(small)}.")
    checkup.warnings += [f"{spec.name}: {warning}" for warning in warnings]
