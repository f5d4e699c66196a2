"""Which samples to take next.

Samples go out in waves, and the gates look only when a whole wave is in, so stopping cannot
favour quick answers. Waves depend on the seed and the scores alone, not on timing or concurrency.

Sampling until decided is systematic sampling with unequal probabilities. Each case has a random
phase in 0..1, and an expected number of draws that grows at the rate that the open gates ask for.
The case is drawn whenever that number passes its phase plus a whole number. Capped at 1, the number
is the case's inclusion probability, which every estimate needs as its weight.
"""

from dataclasses import dataclass

import numpy as np

from noslip.config.tiers import Tier
from noslip.gates.base import Stage
from noslip.gates.gate_set import Demand, GateSet
from noslip.gates.score_matrix import ScoreMatrix
from noslip.stats.basics import Floats, Indices, Mask
from noslip.stats.drop import WAVE_GROWTH

_SMALLEST_WAVE = 10
_FIRST_WAVE_SHARE = 0.5  # of what the gates expect to need; hardly any run is decided sooner
# Of alpha, for each of two looks at growing data (Pocock's boundary at the 1% level).
_SHARE_OF_TWO_LOOKS = 0.55


@dataclass(frozen=True)
class Wave:
    cases: Indices
    repeats: Indices

    def __len__(self) -> int:
        return len(self.cases)


class FullSchedule:
    """Every case `repeats` times, then more for the groups that a regression gate left open."""

    def __init__(
        self, gate_set: GateSet, matrix: ScoreMatrix, planned: Indices, most: Indices, seed: int
    ) -> None:
        self._gate_set, self._matrix, self._planned, self._most = gate_set, matrix, planned, most
        self._order = np.random.default_rng(seed).permutation(len(planned))
        self._share = _SHARE_OF_TWO_LOOKS if (most > planned).any() else 1.0
        self._waves = 0

    @property
    def stage(self) -> Stage:
        remaining = int((self._most - self._planned).sum()) if self._waves == 1 else 0
        return Stage(remaining=remaining, capacity=self._most, share=self._share)

    def next_wave(self) -> Wave | None:
        start, end = np.zeros_like(self._planned), self._planned
        if self._waves:
            demand = self.stage.remaining and self._gate_set.demand(self._matrix, self.stage)
            if not demand:
                return None
            start, end = self._planned, np.where(demand.observations > 0, self._most, self._planned)
        self._waves += 1
        repeat = np.arange(end.max())[:, None]
        repeats, places = np.nonzero((start[self._order] <= repeat) & (repeat < end[self._order]))
        return Wave(self._order[places], repeats)


class SequentialSchedule:
    """Draws cases where the open gates learn most, until none is open or the tier's limit."""

    def __init__(
        self,
        gate_set: GateSet,
        matrix: ScoreMatrix,
        tier: Tier,
        most: Indices,
        *,
        strata: Floats,
        pinned: Mask,
        observed: Mask,
        every_case: bool,
        seed: int,
    ) -> None:
        """Cases close in `strata` are alike. `observed` ones are sampled though no gate asks.

        With `every_case`, each case is sampled once before any is repeated.
        """
        self._gate_set, self._matrix, self._observed = gate_set, matrix, observed
        self._block = gate_set.tries  # samples in one draw
        self._most = most
        self._most_draws = np.maximum(most // self._block, 1)
        self._remaining = tier.max_samples or int(most.sum())
        self._phase = _stratified_phases(strata, np.random.default_rng(seed))
        self._phase[pinned] = 0.0
        self._pinned = pinned
        self._expected_draws: Floats = np.zeros(len(most))
        self._draws: Indices = np.zeros(len(most), int)
        self._wave: tuple[Floats, Floats, Floats, Indices] | None = None
        self._required = 0
        self._every_case = every_case
        self._stride, self._size = self._block, 0  # of this wave: samples a draw, and draws

    @property
    def stage(self) -> Stage:
        capacity = np.minimum(self._most_draws * self._block, self._most)
        remaining = self._remaining if self._remaining >= self._block else 0
        return Stage(sequential=True, remaining=remaining, capacity=capacity)

    def next_wave(self) -> Wave | None:
        first = self._wave is None
        if first:
            self._matrix.inclusion = np.zeros(len(self._most))
            if self._every_case:
                return self._every_case_once()
        demand = self._gate_set.demand(self._matrix, self.stage)
        if first:
            size = _FIRST_WAVE_SHARE * demand.observations.sum() if demand else len(self._most)
            # With no gate to decide, one pass still shows the level.
            demand = demand or Demand(np.ones(len(self._most)), np.ones(len(self._most), int))
        elif demand is None:
            return None
        else:
            size = WAVE_GROWTH * self._draws.sum()
        # Pinned cases are not random, so they come on top of the random ones, not in their place.
        pins = int(self._pinned.sum()) if first else 0
        self._required = pins + _SMALLEST_WAVE if pins else 0
        allowed = max(self._remaining // self._block, self._required, first)
        return self._advance(demand, min(pins + max(int(size), _SMALLEST_WAVE), allowed), first)

    def _every_case_once(self) -> Wave | None:
        once, pins = np.ones(len(self._most), int), int(self._pinned.sum())
        self._required = pins + _SMALLEST_WAVE if pins else 0
        allowed = max(self._remaining, self._required)
        if not (wave := self._advance(Demand(once.astype(float), once), allowed, first=False)):
            return None
        self._stride = 1
        order = np.argsort(wave.repeats > 0, kind="stable")[:allowed]
        return Wave(wave.cases[order], wave.repeats[order])

    def _advance(self, demand: Demand, size: int, first: bool) -> Wave | None:
        rate, limit = demand.observations.copy(), np.minimum(demand.limit, self._most_draws)
        if first:  # new and quarantined cases decide nothing, but must be seen and reported
            unasked = (rate == 0) | self._observed
            rate[unasked] = np.maximum(rate[unasked], rate[rate > 0].mean())
            limit = np.maximum(limit, 1)
        draw = np.arange(self._most_draws.max())
        due = (draw >= self._draws[:, None]) & (draw < limit[:, None]) & (rate > 0)[:, None]
        cases, draws = np.nonzero(due)
        times = (draws + self._phase[cases]) / rate[cases]
        size = min(size, len(times))
        if not size:
            return None
        soonest = np.argpartition(times, min(size, len(times) - 1))[: size + 1]
        soonest = soonest[np.argsort(times[soonest], kind="stable")]
        self._wave = self._expected_draws, np.append(times[soonest], np.inf), rate, limit
        self._stride, self._size = self._block, size
        self._update_inclusion(size)
        cases, draws = cases[soonest[:size]], draws[soonest[:size]]
        np.add.at(self._draws, cases, 1)
        repeats = (draws[:, None] * self._block + np.arange(self._block)).ravel()
        cases = np.repeat(cases, self._block)
        exists = repeats < self._most[cases]
        self._remaining = max(self._remaining - int(exists.sum()), 0)
        return Wave(cases[exists], repeats[exists])

    def _update_inclusion(self, draws: int) -> None:
        """Expected draws grow up to the time of the first draw that was not made."""
        assert self._wave is not None
        before, times, rate, limit = self._wave
        reached = np.minimum(rate * min(times[draws], 1e30), limit)
        self._expected_draws = np.maximum(before, reached)
        self._matrix.inclusion = np.where(self._pinned, 1.0, np.minimum(self._expected_draws, 1.0))

    def may_end_after(self, started: int) -> bool:
        return started % self._stride == 0 and started >= max(self._required, 1) * self._stride

    def end_after(self, started: int) -> None:
        """Time ran out after this many of the wave's samples had been started."""
        self._update_inclusion(min(started // self._stride, self._size))
        self._remaining = 0


def _stratified_phases(strata: Floats, rng: np.random.Generator) -> Floats:
    """Each phase is uniform, and cases that are alike have theirs spread evenly."""
    order = np.lexsort((rng.random(len(strata)), strata))
    golden_ratio = (5**0.5 - 1) / 2
    phases = np.empty(len(strata))
    phases[order] = (rng.random() + golden_ratio * np.arange(len(strata))) % 1
    return phases
