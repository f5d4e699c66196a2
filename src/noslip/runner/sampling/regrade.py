"""A stored run's answers in place of the agent, scored by today's graders."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from itertools import compress

from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.masking import MASK
from noslip.core.records import NOT_APPLICABLE, Case, Failure, Output, Sample, Score, to_json
from noslip.core.results import CaseTable, Notice, RunRecord
from noslip.core.text import plural
from noslip.datasets.dataset import Dataset
from noslip.graders.base import unmeasured
from noslip.providers.attempt import Attempt
from noslip.runner.sampling.grading import AT_ONCE, Grading
from noslip.runner.suites.prepared import PreparedSuite
from noslip.store.runs import Store, StoredRun

MASKED = unmeasured("the stored answer is masked, so only a live run can grade it anew")
HELD_OUT = unmeasured("held-out answers are not stored, so only a live run can check them anew")


class StoredSource:
    concurrency = AT_ONCE
    shows_tools = False  # as in `Sampler`; older stored samples do not record it

    def __init__(
        self,
        store: Store,
        run: StoredRun,
        suite: str,
        grading: Grading,
        graders: Mapping[str, str],
        dataset: Dataset,
    ) -> None:
        """`graders` are today's fingerprints. A score whose grader has not changed stands."""
        table = store.table(run.id, suite)
        if table is None:
            raise NoslipError(f'Run {run.id} holds no answers of the suite "{suite}".')
        self._store, self._run, self.table = store, run, table
        self._suite, self._grading = suite, grading
        self._unchanged = {name for name, now in graders.items() if table.graders.get(name) == now}
        self._known = set(graders)
        self._held_out = set(compress(table.ids, table.held_out))
        same = _same_cases(table, dataset)
        self.available = Counter(s.case for s in store.samples(run.id, suite) if s.case in same)

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        if case.id not in self.available:
            failure = Failure("unavailable", f"run {self._run.id} holds no answer for the case")
            return Sample(case.id, repeat, "unmeasured", Output(), failure=failure)
        stored = list(self._store.samples(self._run.id, self._suite, case.id))[repeat]
        output = replace(stored.output, traced=stored.output.traced or self.shows_tools)
        sample = replace(stored, repeat=repeat, output=output, spent_usd=0.0)
        held_out = case.held_out or case.id in self._held_out
        if sample.outcome != "scored":
            scores = await self._grading.grade_unfinished(case, sample)
            # What was masked or not stored cannot be found again.
            guards = self._grading.guards
            seen = {n: s for n, s in sample.scores.items() if s.violated and n in guards}
            gone = held_out or sample.masked or MASK.encode() in to_json(sample.failure)
            return replace(sample, scores=scores | seen if gone else scores)
        if held_out or sample.masked:
            return replace(sample, scores=self._without_regrading(sample, held_out=held_out))
        kept = {name: score for name, score in sample.scores.items() if name in self._unchanged}
        kept = earlier.scores if earlier else kept
        with Attempt(case.id, repeat):
            scores = await self._grading.grade(case, sample.output, repeat, kept)
        fresh = (score for name, score in scores.items() if score is not kept.get(name))
        spent = sum(c.cost_usd or 0.0 for s in fresh for c in s.model_calls if not c.cached)
        spent += earlier.spent_usd if earlier else 0
        return replace(sample, scores=scores, spent_usd=spent)

    def _without_regrading(self, sample: Sample, *, held_out: bool) -> dict[str, Score]:
        """The masked text may be the violation itself, so the rest is not graded again."""

        def score(name: str) -> Score:
            if name in sample.scores and (name in self._unchanged or name not in self._known):
                return sample.scores[name]  # a case's own grader is part of its unchanged hash
            if not held_out:
                return MASKED
            return HELD_OUT if name in self._grading.guards else NOT_APPLICABLE

        return {name: score(name) for name in self._grading.metrics}


def _same_cases(table: CaseTable, dataset: Dataset) -> set[str]:
    today = set(zip(dataset.ids, dataset.hashes, strict=True))
    return {i for i, _ in today.intersection(zip(table.ids, table.hashes, strict=True))}


def regraded(
    suite: PreparedSuite, store: Store, reference: str, grading: Grading
) -> tuple[PreparedSuite, StoredSource]:
    """The suite on the cases that a stored run answered, and that run in place of its agent."""
    project = grading.context.project
    run = store.find(reference, project.path.name)
    if reference == "latest":
        runs = store.runs(project.path.name)
        run = next((each for each in runs if _took_answers(store, each, suite.name)), run)
    source = StoredSource(store, run, suite.name, grading, suite.graders, suite.dataset)
    if not source.available:
        raise NoslipError(f'Run {run.id} holds no answer to a present case of "{suite.name}".')
    result, origin = store.result(run.id), origin_of(store, run.id, suite.name)
    dataset, partial = suite.dataset, suite.partial or source.table.partial
    notices = [Notice("regraded", f"These are the answers of run {run.id}.", warning=False)]
    if missing := len(dataset) - len(source.available):
        dataset = dataset.only(source.available)
        grading.add_to_case_hashes(dataset)
        partial = f"run {run.id} holds no answer to {plural(missing, 'case')}"
        notices.append(Notice("regraded_in_part", f"This is a part of the suite: {partial}."))
    if result.unmerged_ref:
        partial = f'CI took its answers on "{result.unmerged_ref}", not on the default branch'
    baseline_state = suite.baseline_state
    window = baseline_state.baseline.runs if baseline_state.baseline else []
    if origin and all(origin.id != each.id for each in window):
        promoted = (each.id for each in store.runs(project.path.name) if each.promoted)
        if any((old := origin_of(store, i, suite.name)) and old.id == origin.id for i in promoted):
            partial = "its answers have been in the baseline's window once already"
        elif baseline_state.unacknowledged:
            partial = "it could not be held to the baseline. Regrade it after `noslip rebaseline`"
    if change := baseline_state.unacknowledged:
        advice = "To keep the change, run `noslip rebaseline`: it regrades the baseline too."
        notices.append(Notice("ruler_changed", f"The ruler changed: {change}. {advice}"))
        baseline_state = baseline_state.without_changed()
    suite = dataclasses.replace(
        suite,
        dataset=dataset,
        available=source.available,
        baseline_state=baseline_state,
        files=source.table.files,
        partial=partial,
        origin=origin,
        notices=notices,
    )
    return suite, source


def origin_of(store: Store, run: str, suite: str) -> RunRecord | None:
    """The record of the run that took this run's answers: its own, unless it regraded them."""
    return next((each.record for each in store.result(run).suites if each.name == suite), None)


def _took_answers(store: Store, run: StoredRun, suite: str) -> bool:
    """Neither a regrading, nor a run that a changed ruler stopped before its first sample."""
    match store.setup(run.id):
        case {"request": {"regrade": str()}}:
            return False
    return store.table(run.id, suite) is not None
