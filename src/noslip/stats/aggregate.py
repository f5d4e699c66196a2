"""pass@k, pass^k and majority: each is the probability that enough of k tries pass."""

from math import comb
from typing import NamedTuple

import numpy as np

from noslip.stats.basics import Floats


class Tries(NamedTuple):
    needed: int
    k: int

    def probability(self, values: Floats) -> Floats:
        """Unbiased for each case, from all its samples; NaN with fewer than k of them."""
        counts = np.stack([(values >= 1).sum(-1), (~np.isnan(values)).sum(-1)], axis=-1)
        pairs, inverse = np.unique(counts, axis=0, return_inverse=True)
        return np.array([self._probability(int(c), int(n)) for c, n in pairs])[inverse.ravel()]

    def _probability(self, passes: int, n: int) -> float:
        if n < self.k:
            return np.nan
        ways = range(self.needed, self.k + 1)
        return sum(comb(passes, j) * comb(n - passes, self.k - j) for j in ways) / comb(n, self.k)

    def blocks(self, values: Floats) -> Floats:
        """One outcome for each consecutive k samples, so that outcomes are independent."""
        scored_first = np.argsort(np.isnan(values), axis=-1, kind="stable")
        values = np.take_along_axis(values, scored_first, -1)
        width = max(values.shape[-1] // self.k, 1) * self.k
        padded = np.full((*values.shape[:-1], width), np.nan)
        padded[..., : values.shape[-1]] = values[..., :width]
        tries = padded.reshape(*values.shape[:-1], -1, self.k)
        return np.where(np.isnan(tries).any(-1), np.nan, (tries >= 1).sum(-1) >= self.needed)
