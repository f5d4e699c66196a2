"""A loss's samples as passes and fails, which is all that the search reads.

A score or a quantity passes when it is on the good side of its case's cutoff, which lies between
the means at the two ends. That assumes nothing about the noise's distribution, so one slow call or
one odd grade cannot outweigh the rest. A visit is one observation of a case at a commit.
"""

from typing import NamedTuple

import numpy as np

from noslip.bisection.ends import Loss
from noslip.bisection.probes import Probes
from noslip.stats.basics import Floats, Indices, Mask, Moments

_MOST_CUTOFFS = 100  # the cases that moved most get one
_VISITS_AT_ENDS = 2
# Cutoffs are spread over this part of each fall, so that each of several steps crosses some.
_SPREAD = 0.15, 0.85


class CaseCounts(NamedTuple):
    passes: Floats
    visits: Floats
    exhausted: Mask  # the cases that have stopped giving scores


class PassCounts:
    def __init__(self, probes: Probes, loss: Loss, rng: np.random.Generator) -> None:
        self._probes, self._loss = probes, loss
        self._block = loss.tries.k if loss.tries else 1
        self._counts: dict[int, CaseCounts] = {}
        self._discarded: dict[int, Indices] = {}
        self._cutoffs: Floats | None = None

        ends = [self._values(end, None)[loss.cases] for end in (0, probes.last)]
        good, bad = map(Moments.of, ends)
        chosen = np.flatnonzero((good.n > 0) & (bad.n > 0))
        self.weights: Floats = np.ones(len(chosen))  # what each case's fall adds to the loss
        seen = np.hstack(ends)
        if loss.metric.bounds is None or not np.isin(seen[~np.isnan(seen)], (0, 1)).all():
            fall = good.mean - bad.mean
            moved = np.flatnonzero(np.abs(fall[chosen]) > 1e-12)
            chosen = chosen[moved[np.argsort(-np.abs(fall[chosen[moved]]))[:_MOST_CUTOFFS]]]
            self.weights = np.abs(fall[chosen])
            self._cutoffs = bad.mean[chosen] + fall[chosen] * rng.uniform(*_SPREAD, len(chosen))
            # The samples that set a cutoff always lie on either side of it, so they prove nothing.
            self._discarded = {end: probes.asked(end) for end in (0, probes.last)}
        self.cases: Indices = loss.cases[chosen]  # positions in the dataset

    async def prepare(self) -> None:
        """Make up for the samples that were discarded."""
        for end in list(self._discarded):
            await self.visit(end, np.tile(np.arange(len(self.cases)), _VISITS_AT_ENDS))
            if not self.at(end).visits.any():  # recorded answers: there are no others
                del self._discarded[end], self._counts[end]

    async def visit(self, commit: int, cases: Indices) -> None:
        """`cases` are places in `self.cases`."""
        try:
            await self._probes.take(commit, np.repeat(self.cases[cases], self._block))
        finally:
            self._counts.pop(commit, None)

    def at(self, commit: int) -> CaseCounts:
        if commit not in self._counts:
            since = self._discarded.get(commit)
            values = self._values(commit, since)[self.cases]
            passes = (values > (0.5 if self._cutoffs is None else self._cutoffs[:, None])).sum(1)
            visits = (~np.isnan(values)).sum(1)
            asked = (self._probes.asked(commit) - (0 if since is None else since))[self.cases]
            exhausted = asked // self._block - visits >= 2
            self._counts[commit] = CaseCounts(passes.astype(float), visits.astype(float), exhausted)
        return self._counts[commit]

    def _values(self, commit: int, since: Indices | None) -> Floats:
        metric = self._loss.metric
        return self._loss.values(self._probes.matrix(commit, {metric.name: metric}, since))
