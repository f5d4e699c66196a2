"""A stored run's answers in place of the agent, scored by today's graders."""

from collections import Counter
from collections.abc import Mapping
from itertools import compress
from pathlib import Path

from msgspec.structs import replace

from noslip.datasets.dataset import Dataset
from noslip.errors import NoslipError
from noslip.graders.base import unmeasured
from noslip.providers.attempt import ATTEMPT, Attempt
from noslip.records import NOT_APPLICABLE, Case, Failure, Output, Sample, Score, to_json
from noslip.results import CaseTable
from noslip.runner.grading import AT_ONCE, Grading
from noslip.store.runs import Store, StoredRun
from noslip.text import MASK

MASKED = unmeasured("the stored answer is masked, so only a live run can grade it anew")
HELD_OUT = unmeasured("held-out answers are not stored, so only a live run can check them anew")


class StoredSource:
    concurrency = AT_ONCE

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
        self.store, self.run, self.table = store, run, table
        self._suite, self._grading = suite, grading
        self._unchanged = {name for name, now in graders.items() if table.graders.get(name) == now}
        self._known = set(graders)
        self._held_out = set(compress(table.ids, table.held_out))
        same = _same_cases(table, dataset)
        self.available = Counter(s.case for s in store.samples(run.id, suite) if s.case in same)

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        if case.id not in self.available:
            failure = Failure("unavailable", f"run {self.run.id} holds no answer for the case")
            return Sample(case.id, repeat, "unmeasured", Output(), failure=failure)
        stored = list(self.store.samples(self.run.id, self._suite, case.id))[repeat]
        sample = replace(stored, repeat=repeat, spent_usd=0.0)
        if sample.outcome != "scored":
            crashed = sample.outcome == "crashed"
            return replace(sample, scores=self._grading.without_answer(case, crashed=crashed))
        lost = case.held_out or case.id in self._held_out
        if lost or MASK.encode() in to_json(sample.output):
            return replace(sample, scores=self._without_regrading(sample, held_out=lost))
        kept = {name: score for name, score in sample.scores.items() if name in self._unchanged}
        kept = earlier.scores if earlier else kept
        token = ATTEMPT.set(Attempt(case.id, repeat, case.held_out))
        try:
            scores = await self._grading.grade(case, sample.output, repeat, kept)
        finally:
            ATTEMPT.reset(token)
        fresh = (score for name, score in scores.items() if score is not kept.get(name))
        spent = sum(c.cost_usd or 0.0 for s in fresh for c in s.model_calls if not c.cached)
        return replace(
            sample, scores=scores, spent_usd=spent + (earlier.spent_usd if earlier else 0)
        )

    def _without_regrading(self, sample: Sample, *, held_out: bool) -> dict[str, Score]:
        """What was masked may be the very violation, so no grader is shown the remains."""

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


def stored_source(
    root: Path,
    reference: str,
    suite: str,
    grading: Grading,
    graders: Mapping[str, str],
    dataset: Dataset,
) -> StoredSource:
    store = Store(root)
    config = grading.context.project.path.name
    run = store.find(reference, config)
    if reference == "latest":
        run = next((each for each in store.runs(config) if _took_answers(store, each, suite)), run)
    return StoredSource(store, run, suite, grading, graders, dataset)


def _took_answers(store: Store, run: StoredRun, suite: str) -> bool:
    """Neither a regrading, nor a run that a changed ruler stopped before its first sample."""
    match store.setup(run.id):
        case {"request": {"regrade": str()}}:
            return False
    return store.table(run.id, suite) is not None
