"""A score's true level on inputs like these. The case is the unit, however often it ran."""

import math
from dataclasses import dataclass

import numpy as np

from noslip.stats.basics import TINY, Z95, Floats, Moments, upper_tail, z_for

# As in Agresti and Coull's interval: allow for two cases at the far end that were not drawn.
_UNSEEN_CASES = 2
_TAIL_CAUTION = 2  # a sample understates its own tail, most of all when its mean is off
_NORMAL_FROM = 30  # cases; below it, Student's t differs enough from the normal curve to matter


def wilson(rate: float, n: float, z: float = Z95) -> tuple[float, float]:
    centre = rate + z * z / (2 * n)
    margin = z * math.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
    low, high = ((centre + side) / (1 + z * z / n) for side in (-margin, margin))
    return (0.0 if rate == 0 else max(low, 0.0)), (1.0 if rate == 1 else min(high, 1.0))


@dataclass(frozen=True)
class Rate:
    """The mean of a score in 0..1, as informative as `worth` cases of one pass or fail each."""

    mean: float
    worth: float
    cases: int
    hidden_gain: float = 0.0  # how far cases that were hardly sampled may have raised it

    @property
    def error(self) -> float:
        low, high = wilson(self.mean, self.worth)
        return (high - low) / (2 * Z95)

    def interval(self, z: float = Z95) -> tuple[float, float]:
        low, high = wilson(self.mean, self.worth, z)
        return low, max(high, min(self.mean + self.hidden_gain, 1.0))

    def audited(self, samples: float, share: float) -> "Rate":
        """Allowing for errors that an audit of this share of the samples did not come upon."""
        step = (1 / share - 1) / samples  # how far one such error moves the mean
        coin = self.mean * (1 - self.mean)
        worth = coin / (coin / self.worth + _UNSEEN_CASES * step**2)
        # At 0% and 100% there is no coin to go by, and the audits alone count.
        return Rate(self.mean, max(worth, min(self.worth, 1 / step)), self.cases)

    def p_below(self, bar: float) -> float:
        """The chance of so low a mean if the level were on the bar."""
        if self.mean + self.hidden_gain >= bar:
            return 1.0
        p = upper_tail((bar - self.mean) / math.sqrt(bar * (1 - bar) / self.worth + TINY))
        if p > 0.1:
            return p
        from scipy.special import betainc

        # Near 100% the normal curve understates the binomial tail.
        passes = self.mean * self.worth
        return max(p, float(betainc(self.worth - passes, passes + 1, 1 - bar)))


@dataclass(frozen=True)
class Mean:
    """The mean of a quantity without bounds. One case gives an endless interval."""

    mean: float
    error: float
    cases: int
    lean: float = 0.0  # what one case in the longer tail adds to the mean; negative if it is below

    def interval(self, z: float = Z95) -> tuple[float, float]:
        """Student's, stretched along the longer tail as a count of its rare cases would be."""
        if self.cases < 2:
            return -math.inf, math.inf
        stretch = (z * z + 2) / 3 * self.lean * _TAIL_CAUTION
        if self.cases < _NORMAL_FROM and self.error:
            from scipy.special import stdtrit

            z = -float(stdtrit(self.cases - 1, upper_tail(z)))
        margin = z * self.error
        return self.mean - margin + min(stretch, 0), self.mean + margin + max(stretch, 0)

    def p_below(self, bar: float) -> float:
        gap = self.mean + 2 * _TAIL_CAUTION * max(self.lean, 0) - bar
        if gap >= 0 or self.cases < 2:
            return 1.0
        from scipy.special import stdtr

        return float(stdtr(self.cases - 1, gap / (self.error + TINY)))


def level(
    now: Moments, inclusion: Floats, *, bounded: bool, expected: Floats | None = None
) -> Rate | Mean | None:
    """Weighted to all the cases by each one's chance of being sampled.

    `expected` is what the baseline predicts for every case. Estimating only the change from it
    makes a small sample worth far more.
    """
    seen = now.n > 0
    cases = int(seen.sum())
    if not cases:
        return None
    scores, chance = now.mean[seen], inclusion[seen]
    weight = 1 / chance / (1 / chance).sum()
    mean = float(weight @ scores)
    worth = 1 / float(weight @ weight)
    if not bounded:
        variance = float(weight**2 @ (scores - mean) ** 2) * cases / max(cases - 1, 1)
        mean = float(np.clip(mean, scores.min(), scores.max()))  # a constant stays exact
        lean = float(weight**3 @ (scores - mean) ** 3) / max(variance, TINY)
        return Mean(mean, math.sqrt(variance), cases, lean)
    if chance.min() == 1:
        mean = float(scores.mean())  # exact, where the weights would leave rounding dust
    mean = min(max(mean, 0.0), 1.0)
    spread = _spread(scores, weight, mean)
    if expected is None or chance.min() == 1:
        return Rate(mean, worth / spread, cases)
    change = scores - expected[seen]
    assisted = min(max(float(expected.mean() + weight @ change), 0.0), 1.0)
    unsampled = weight**2 * (1 - chance)
    sampling = float(unsampled @ change**2) + _UNSEEN_CASES * float(np.median(unsampled))
    coin = assisted * (1 - assisted)
    assisted_worth = coin / (coin * spread / len(expected) + sampling + TINY)
    hidden = hidden_gain(1 - expected, inclusion)
    return Rate(assisted, max(assisted_worth, worth / max(spread, 1)), cases, hidden)


def hidden_gain(headroom: Floats, inclusion: Floats) -> float:
    """The rise that 19 samplings in 20 would have come across, were it spread over the headroom."""
    unsampled = headroom * (inclusion < 1)
    visits = float(unsampled @ inclusion)
    return float(unsampled.mean()) * min(-math.log(0.05) / max(visits, TINY), 1.0)


def _spread(scores: Floats, weight: Floats, mean: float) -> float:
    """The variance between cases as a share of a coin's. Only corrected scores can exceed it."""
    unseen = _UNSEEN_CASES * max(mean, 1 - mean) ** 2 / len(scores)
    return (float(weight @ (scores - mean) ** 2) + unseen) / (mean * (1 - mean) + unseen)


def quantile(values: Floats, inclusion: Floats, shares: list[float]) -> list[float]:
    """Quantiles of the samples, each case weighing the same. A share of 0 or 1 is unbounded."""
    present = ~np.isnan(values)
    per_sample = 1 / np.maximum(present.sum(-1) * inclusion, TINY)
    weights = np.broadcast_to(per_sample[:, None], values.shape)[present]
    order = np.argsort(values[present])
    ranked, below = values[present][order], np.cumsum(weights[order]) / weights.sum()
    return [
        math.inf
        if share >= 1
        else float(ranked[min(int(np.searchsorted(below, share - 1e-12)), len(ranked) - 1)])
        for share in shares
    ]


def cases_to_prove(bar: float, rate: float = 1.0, tail: float = 0.025) -> float:
    """How many cases put the whole interval of an agent at `rate` on its side of the bar."""
    gap = abs(rate - bar)
    return z_for(tail) ** 2 * bar * (1 - bar) / gap**2 if gap else math.inf
