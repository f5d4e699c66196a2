"""`noslip rebaseline`: acknowledge that the ruler changed."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from noslip.baseline.amendments import FORMAT, Amendment, write_amendment
from noslip.baseline.notation import ABSENT, write_runs
from noslip.baseline.standing import Standing
from noslip.config.project import Project
from noslip.files import shown
from noslip.providers import Models
from noslip.runner.build import Definition, define_suite
from noslip.runner.regrade import StoredSource, stored_source
from noslip.store.runs import Store


async def rebaseline(project: Project, suites: Sequence[str] = ()) -> list[str]:
    """Returns what was done, in sentences."""
    lines = []
    async with Models(project) as models:
        for name in project.suites(suites):
            definition = define_suite(project, name, models)
            graders = await definition.grading.fingerprints()
            standing = definition.standing(graders)
            if not (change := standing.unacknowledged):
                lines.append(f"{name}: the ruler has not changed, so there is nothing to do.")
                continue
            edited = [metric for metric, content in change.graders.items() if content]
            regraded = await _regrade(definition, standing, graders, edited)
            amendment = Amendment(
                format=FORMAT,
                kind="rebaseline",
                date=datetime.now(UTC).date().isoformat(),
                cases=change.cases,
                graders=change.graders,
                regraded=regraded,
            )
            path = write_amendment(project.baselines, name, amendment)
            lines.append(f"{name}: {change}. Commit {shown(path)}.")
            lines += [
                f"  {metric}: the baseline's answers were regraded."
                if metric in regraded
                else f"  {metric} is unguarded until the next promotion: no answers are at hand."
                for metric in edited
            ]
    return lines


async def _regrade(
    definition: Definition, standing: Standing, graders: dict[str, str], edited: Sequence[str]
) -> dict[str, dict[str, str]]:
    """The window's stored answers under the edited graders, by metric and case."""
    if not edited or standing.baseline is None:
        return {}
    root, name, dataset = definition.project.root, definition.name, definition.dataset
    grading, baseline = definition.grading, standing.baseline
    with Store(root) as store:
        at_hand = [run.id for run in baseline.runs if store.table(run.id, name)]
    if any(grading.shared[metric].check.costly for metric in edited):
        at_hand = at_hand[-1:]  # a judge is paid for each answer
    grading.metrics = {metric: grading.metrics[metric] for metric in edited}
    columns: dict[str, list[list[str]]] = {metric: [] for metric in edited}
    for run in at_hand:
        source = stored_source(root, run, name, grading, graders, dataset)
        for metric, texts in (await _scores(source, definition, edited)).items():
            columns[metric].append(texts)
    regraded = {
        metric: {
            case_id: " ".join(runs)
            for case_id, *runs in zip(dataset.ids, *texts, strict=True)
            if case_id in baseline.cases and set(runs) - {ABSENT}
        }
        for metric, texts in columns.items()
    }
    return {metric: cases for metric, cases in regraded.items() if cases}


async def _scores(
    source: StoredSource, definition: Definition, metrics: Sequence[str]
) -> dict[str, list[str]]:
    dataset = definition.dataset
    shape = len(dataset), max(source.available.values(), default=1)
    values = {metric: np.full(shape, np.nan) for metric in metrics}
    places = ((dataset.positions[i], r) for i, n in source.available.items() for r in range(n))

    async def work() -> None:
        for position, repeat in places:
            sample = await source.take(dataset[position], repeat)
            for metric, score in sample.scores.items():
                values[metric][position, repeat] = np.nan if score.value is None else score.value

    await asyncio.gather(*(work() for _ in range(source.concurrency)))
    return {metric: write_runs(scores) for metric, scores in values.items()}
