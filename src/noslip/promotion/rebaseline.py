"""`noslip rebaseline`: acknowledge that the ruler changed."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from noslip.baseline.amendments import Amendment, write_amendment
from noslip.baseline.file import Baseline
from noslip.baseline.score_text import ABSENT, join_runs, write_runs
from noslip.baseline.state import RulerChange
from noslip.config.project import Project
from noslip.core.errors import Halt
from noslip.core.files import shown
from noslip.core.masking import redact
from noslip.core.records import NOT_APPLICABLE
from noslip.core.tasks import for_each
from noslip.core.text import plural
from noslip.datasets.dataset import Dataset
from noslip.runner.sampling.grading import AT_ONCE, errors_as_unmeasurable
from noslip.runner.sampling.regrade import HELD_OUT, MASKED, StoredSource, origin_of
from noslip.runner.suites.spec import SuiteSpec, load_suites
from noslip.store.runs import Store, StoredRun

# Of a grader's answers. More than a stray unreadable reply means that it is broken or down.
_MOST_UNGRADED = 0.1


async def rebaseline(project: Project, suites: Sequence[str] = ()) -> list[str]:
    """Returns what was done, in sentences. Nothing is written unless every suite can be."""
    async with load_suites(project, suites) as specs:
        with errors_as_unmeasurable("Nothing was rebaselined"):
            amendments = {spec.name: await _amendment(spec) for spec in specs}
    lines = []
    for name, amendment in amendments.items():
        if amendment is None:
            lines.append(f"{name}: the ruler has not changed, so there is nothing to do.")
            continue
        path = write_amendment(project.baselines, name, amendment)
        change = RulerChange(amendment.cases, amendment.graders)
        lines.append(f"{name}: {change}. Commit {shown(path)}.")
        lines += [
            f"  {metric}: the baseline's answers to {plural(len(cases), 'case')} were regraded."
            if (cases := amendment.regraded.get(metric))
            else f"  {metric} is unguarded until the next promotion: no answers are at hand."
            for metric, content in amendment.graders.items()
            if content
        ]
    return lines


async def _amendment(spec: SuiteSpec) -> Amendment | None:
    graders = await spec.grading.fingerprints()
    if spec.grading.obstacle:
        raise Halt(spec.grading.obstacle)
    state = spec.baseline_state(graders)
    if not (change := state.unacknowledged) or state.baseline is None:
        return None
    regraded = {}
    for metric, content in change.graders.items():
        if content and (history := await _regrade(spec, state.baseline, graders, metric)):
            regraded[metric] = history
    return Amendment(
        kind="rebaseline", cases=change.cases, graders=change.graders, regraded=regraded
    )


async def _regrade(
    spec: SuiteSpec, baseline: Baseline, graders: dict[str, str], metric: str
) -> dict[str, str]:
    """By case, the window's stored answers under an edited grader, each run in its own place."""
    name, dataset, grading = spec.name, spec.dataset, spec.grading.only(metric)
    columns = {run.id: [ABSENT] * len(dataset) for run in baseline.runs}
    with Store(spec.project.root) as store:
        stored = [run for run in columns if store.table(run, name)]
        # A model takes money or time for each answer, so it gets the newest run alone.
        for run in stored[-1:] if metric in grading.modelled() else stored:
            answers = _regraded_or_original(store, run, name, metric, graders[metric])
            source = StoredSource(store, answers, name, grading, graders, dataset)
            columns[run] = await _scores(source, dataset, metric)
    return {
        case_id: join_runs(runs)
        for case_id, *runs in zip(dataset.ids, *columns.values(), strict=True)
        if case_id in baseline.cases and set(runs) - {ABSENT}
    }


def _regraded_or_original(
    store: Store, run: str, suite: str, metric: str, grader: str
) -> StoredRun:
    """A later regrading of the run with this same grader, to reuse its scores, else the run."""
    for later in takewhile(lambda each: each.id != run, store.runs()):
        table = store.table(later.id, suite) if later.verdict else None
        if table and table.graders.get(metric) == grader and not table.partial:
            origin = origin_of(store, later.id, suite)
            if origin and origin.id == run:
                return later
    return store.find(run)


async def _scores(source: StoredSource, dataset: Dataset, metric: str) -> list[str]:
    values = np.full((len(dataset), max(source.available.values(), default=1)), np.nan)
    places = [(dataset.positions[i], r) for i, n in source.available.items() for r in range(n)]
    answered, failures = np.zeros(values.shape, bool), []

    async def grade(place: tuple[int, int]) -> None:
        sample = await source.take(dataset[place[0]], place[1])
        score = sample.scores.get(metric, NOT_APPLICABLE)
        answered[place] = score.status == "not_applicable" and not sample.cached
        if score.value is not None and not sample.cached:  # a cached answer was never evidence
            values[place] = score.value
        elif score.status == "unmeasured" and score not in (MASKED, HELD_OUT):
            failures.append(score.reason)
            if len(failures) > _MOST_UNGRADED * len(places):
                raise Halt(
                    f"{metric} could not grade the baseline's answers: {redact(failures[0])}"
                )

    await for_each(places, grade, AT_ONCE)
    return write_runs(values, answered)
