"""Moments, the normal distribution and multiple testing."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.integer[Any]]

Z95 = NormalDist().inv_cdf(0.975)
TINY = 1e-30


class Moments(NamedTuple):
    """Count, mean and sum of squared deviations. The mean of no values is 0."""

    n: Floats
    mean: Floats
    sum_squares: Floats

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        """Along the last axis, where NaN pads the rows that are short."""
        present = ~np.isnan(values)
        n = present.sum(-1).astype(float)
        mean = ratio(np.where(present, values, 0).sum(-1), n)
        return cls(n, mean, (np.where(present, values - mean[..., None], 0) ** 2).sum(-1))

    def pooled(self) -> "Moments":
        """The moments of all the samples along the last axis together."""
        n = self.n.sum(-1)
        mean = ratio((self.n * self.mean).sum(-1), n)
        between = (self.n * (self.mean - mean[..., None]) ** 2).sum(-1)
        return Moments(n, mean, self.sum_squares.sum(-1) + between)

    @property
    def dof(self) -> Floats:
        """Degrees of freedom."""
        return np.maximum(self.n - 1, 0)

    def within_variance(self) -> float:
        """The pooled variance of a sample about the mean of its own cell."""
        return float(self.sum_squares.sum() / max(self.dof.sum(), 1))

    def take(self, index: Any) -> "Moments":
        return Moments(self.n[index], self.mean[index], self.sum_squares[index])


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Division that gives 0 where the denominator is 0."""
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)


def upper_tail(z: float) -> float:
    return 0.5 * math.erfc(z / math.sqrt(2))


def z_for(tail: float) -> float:
    return -NormalDist().inv_cdf(min(max(tail, 1e-300), 0.5))


def benjamini_hochberg(p_values: Sequence[float], alpha: float) -> float:
    """The level at or under which a p-value counts as a discovery."""
    ranks = (k for k, p in enumerate(sorted(p_values), 1) if p <= alpha * k / len(p_values))
    return alpha * max(ranks, default=1) / max(len(p_values), 1)
