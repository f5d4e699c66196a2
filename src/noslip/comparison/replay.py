"""A recording in the place of an agent, so that it passes through the same gates as a run."""

from collections.abc import Mapping

from noslip.comparison.finished_suite import FinishedSuite
from noslip.comparison.pairing import check_grid, usage_in
from noslip.core.records import USAGE_METRICS, Case, Sample
from noslip.datasets.dataset import Dataset
from noslip.runner.suite import PreparedSuite


class Replay:
    concurrency = 1

    def __init__(self, recording: FinishedSuite) -> None:
        self._samples = recording.samples
        self.available: Mapping[str, int] = {i: len(s) for i, s in recording.samples.items()}

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        return self._samples[case.id][repeat]


def replayed(recording: FinishedSuite) -> PreparedSuite:
    """Without gates or a baseline so far."""
    check_grid(recording)
    dataset = Dataset(recording.cases[case_id] for case_id in recording.samples)
    for position, case_id in enumerate(dataset.ids):
        # The store files content by hash, so a case without its content must not claim one.
        if recording.cases[case_id].input is not None or dataset.held_out[position]:
            dataset.hashes[position] = recording.hash_of(case_id)
    metrics = recording.metrics | {name: USAGE_METRICS[name] for name in usage_in(recording)}
    return PreparedSuite(
        name=recording.name,
        dataset=dataset,
        source=Replay(recording),
        metrics=metrics,
        gates=(),
        graders=recording.graders,
        remembered=frozenset(recording.metrics),
        partial=recording.partial,
    )
