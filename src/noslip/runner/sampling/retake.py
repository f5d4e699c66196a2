"""A change is never red on answers replayed from a run that was not promoted.

Such a run may have been a bad night of the provider's. The suite is then gated again: the
samples that were live or promoted stand, and the rest are taken live.
"""

from dataclasses import replace

from msgspec import structs

from noslip.core.records import Case, Sample
from noslip.core.results import Notice
from noslip.core.text import plural
from noslip.runner.sampling.sampler import Sampler
from noslip.runner.suites.prepared import PreparedSuite
from noslip.store.runs import Store


class RetakeSource:
    """A source that answers from the stored run, except for the unpromoted replays."""

    def __init__(self, sampler: Sampler, store: Store, run: str, suite: str) -> None:
        self._sampler, self._store, self._place = sampler, store, (run, suite)
        self.concurrency = sampler.concurrency
        self._spent: dict[tuple[str, int], float] = {}  # on the samples not yet asked for again
        self.unpromoted: set[tuple[str, int]] = set()
        for sample in store.samples(run, suite):
            self._spent[place := (sample.case, sample.repeat)] = sample.spent_usd
            if sample.cached and place not in self._sampler.promoted_replays:
                self.unpromoted.add(place)

    def is_needed(self, suite: PreparedSuite) -> bool:
        """A violation that was seen live is red whatever the rest would show."""
        guards = [suite.metrics[gate.metric] for gate in suite.gates if gate.zero_tolerance]
        trusted = (
            sample
            for sample in (self._store.samples(*self._place) if guards else ())
            if (sample.case, sample.repeat) not in self.unpromoted
        )
        return bool(self.unpromoted) and not any(s.violates(m) for s in trusted for m in guards)

    def begin(self, suite: PreparedSuite) -> PreparedSuite:
        self._sampler.stop_replaying()
        count = len(self.unpromoted)
        said = (
            f"{plural(count, 'cached sample')} came from a run that was not promoted. "
            "They would have blocked this one, so they were set aside for live samples."
        )
        notice = Notice("replays_retaken", said, {"samples": count}, warning=False)
        return replace(suite, notices=(*suite.notices, notice))

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        place = case.id, repeat
        if earlier is None and place in self._spent and place not in self.unpromoted:
            stored = self._store.sample(*self._place, *place)
            if stored and stored.complete:
                del self._spent[place]
                return stored
        sample = await self._sampler.take(case, repeat, earlier)
        return structs.replace(sample, spent_usd=sample.spent_usd + self._spent.pop(place, 0.0))

    def drop_unused(self) -> float:
        """Delete the samples that the verdict no longer rests on. Returns what they cost."""
        self._store.remove_samples(*self._place, self._spent)
        return sum(self._spent.values())
