"""A stored run's answers in place of the agent, scored by today's graders."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from noslip.datasets.dataset import Dataset
from noslip.errors import NoslipError
from noslip.records import Case, Failure, Output, Sample, Score
from noslip.runner.grading import Grading
from noslip.store.runs import Store


class StoredSource:
    concurrency = 8

    def __init__(
        self, store: Store, run: str, suite: str, grading: Grading, unchanged: set[str]
    ) -> None:
        self._store, self._run, self._suite = store, run, suite
        self._grading, self._unchanged = grading, unchanged
        self.available: dict[str, int] = {}

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        stored = list(self._store.samples(self._run, self._suite, case.id))
        if case.id not in self.available:
            failure = Failure("unavailable", f"run {self._run} holds no answer for the case")
            return Sample(case.id, repeat, "unmeasured", Output(), failure=failure)
        sample = replace(stored[repeat], repeat=repeat, spent_usd=0.0)
        if sample.outcome != "scored":
            crashed = sample.outcome == "crashed"
            return replace(sample, scores=self._grading.without_answer(case, crashed=crashed))
        kept = {name: score for name, score in sample.scores.items() if name in self._unchanged}
        if case.held_out:  # its answer was never stored
            kept = dict.fromkeys(self._grading.metrics, Score(status="not_applicable")) | kept
        return replace(sample, scores=await self._grading.grade(case, sample.output, repeat, kept))


def stored_source(
    root: Path,
    reference: str,
    suite: str,
    grading: Grading,
    graders: Mapping[str, str],
    dataset: Dataset,
) -> StoredSource:
    store = Store(root)
    run = store.find(reference).id
    table = store.table(run, suite)
    if table is None:
        raise NoslipError(f'Run {run} holds no answers of the suite "{suite}".')
    unchanged = {name for name, content in graders.items() if table.graders.get(name) == content}
    source = StoredSource(store, run, suite, grading, unchanged)
    today = dict(zip(dataset.ids, dataset.hashes, strict=True))
    same = {
        i for i, content in zip(table.ids, table.hashes, strict=True) if today.get(i) == content
    }
    for sample in store.samples(run, suite):
        if sample.case in same:
            source.available[sample.case] = source.available.get(sample.case, 0) + 1
    return source
