"""A metric's population mean or quantile. The case is the sampling unit, however often it ran."""

import math
from dataclasses import dataclass

import numpy as np

from noslip.stats.basics import TINY, Z95, Floats, Moments, upper_tail, z_for

# As in Agresti and Coull's interval: allow for two unsampled cases at the far extreme.
_UNSEEN_CASES = 2
_SKEW_INFLATION = 2  # a sample understates its own tail, most of all when its mean is off
_NORMAL_FROM = 30  # cases; below it, Student's t differs noticeably from the normal


def wilson(rate: float, n: float, z: float = Z95) -> tuple[float, float]:
    centre = rate + z * z / (2 * n)
    margin = z * math.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
    low, high = ((centre + side) / (1 + z * z / n) for side in (-margin, margin))
    return (0.0 if rate == 0 else max(low, 0.0)), (1.0 if rate == 1 else min(high, 1.0))


@dataclass(frozen=True)
class Rate:
    """The mean of a score in 0..1, as precise as `effective_n` Bernoulli trials."""

    mean: float
    effective_n: float
    cases: int
    unobserved_gain: float = 0.0  # how far cases that were hardly sampled may have raised it

    @property
    def error(self) -> float:
        low, high = wilson(self.mean, self.effective_n)
        return (high - low) / (2 * Z95)

    def interval(self, z: float = Z95) -> tuple[float, float]:
        low, high = wilson(self.mean, self.effective_n, z)
        return low, max(high, min(self.mean + self.unobserved_gain, 1.0))

    def audited(self, samples: float, share: float) -> "Rate":
        """Allowing for errors that an audit of this share of the samples missed."""
        step = (1 / share - 1) / samples  # how far one such error moves the mean
        bernoulli = self.mean * (1 - self.mean)
        effective_n = bernoulli / (bernoulli / self.effective_n + _UNSEEN_CASES * step**2)
        # At 0% and 100% the variance is 0, so only the number of audits counts.
        return Rate(self.mean, max(effective_n, min(self.effective_n, 1 / step)), self.cases)

    def p_below(self, threshold: float) -> float:
        """The p-value of so low a mean, if the true one were on the threshold."""
        if self.mean + self.unobserved_gain >= threshold:
            return 1.0
        p = upper_tail(
            (threshold - self.mean)
            / math.sqrt(threshold * (1 - threshold) / self.effective_n + TINY)
        )
        if p > 0.1:
            return p
        from scipy.special import betainc

        # Near 100% the normal distribution understates the binomial tail.
        passes = self.mean * self.effective_n
        return max(p, float(betainc(self.effective_n - passes, passes + 1, 1 - threshold)))


@dataclass(frozen=True)
class Mean:
    """The mean of a quantity without bounds. One case gives an infinite interval."""

    mean: float
    error: float
    cases: int
    skew: float = 0.0  # what one case in the longer tail adds to the mean; negative if it is below

    def interval(self, z: float = Z95) -> tuple[float, float]:
        """Student's, extended along the longer tail by a Poisson skew correction."""
        if self.cases < 2:
            return -math.inf, math.inf
        stretch = (z * z + 2) / 3 * self.skew * _SKEW_INFLATION
        if self.cases < _NORMAL_FROM and self.error:
            from scipy.special import stdtrit

            z = -float(stdtrit(self.cases - 1, upper_tail(z)))
        margin = z * self.error
        return self.mean - margin + min(stretch, 0), self.mean + margin + max(stretch, 0)

    def p_below(self, threshold: float) -> float:
        gap = self.mean + 2 * _SKEW_INFLATION * max(self.skew, 0) - threshold
        if gap >= 0 or self.cases < 2:
            return 1.0
        from scipy.special import stdtr

        return float(stdtr(self.cases - 1, gap / (self.error + TINY)))


def level(
    now: Moments, inclusion: Floats, *, bounded: bool, expected: Floats | None = None
) -> Rate | Mean | None:
    """The mean over all the cases, weighted by the inverse of their inclusion probabilities.

    `expected` is what the baseline predicts for every case. Estimating only the change from it (a
    difference estimator) makes a small sample far more precise.
    """
    seen = now.n > 0
    cases = int(seen.sum())
    if not cases:
        return None
    scores, chance = now.mean[seen], inclusion[seen]
    weight = 1 / chance / (1 / chance).sum()
    mean = float(weight @ scores)
    effective_n = 1 / float(weight @ weight)
    if not bounded:
        variance = float(weight**2 @ (scores - mean) ** 2) * cases / max(cases - 1, 1)
        mean = float(np.clip(mean, scores.min(), scores.max()))  # a constant stays exact
        skew = float(weight**3 @ (scores - mean) ** 3) / max(variance, TINY)
        return Mean(mean, math.sqrt(variance), cases, skew)
    if chance.min() == 1:
        mean = float(scores.mean())  # exact, where the weights would leave rounding error
    mean = min(max(mean, 0.0), 1.0)
    dispersion = _dispersion(scores, weight, mean)
    if expected is None or chance.min() == 1:
        return Rate(mean, effective_n / dispersion, cases)
    change = scores - expected[seen]
    assisted = min(max(float(expected.mean() + weight @ change), 0.0), 1.0)
    unsampled = weight**2 * (1 - chance)
    sampling = float(unsampled @ change**2) + _UNSEEN_CASES * float(np.median(unsampled))
    bernoulli = assisted * (1 - assisted)
    assisted_n = bernoulli / (bernoulli * dispersion / len(expected) + sampling + TINY)
    unobserved = unobserved_gain(1 - expected, inclusion)
    return Rate(assisted, max(assisted_n, effective_n / max(dispersion, 1)), cases, unobserved)


def unobserved_gain(max_gain: Floats, inclusion: Floats) -> float:
    """A 95% upper bound on a rise that no sample showed (the rule of three)."""
    unsampled = max_gain * (inclusion < 1)
    exposure = float(unsampled @ inclusion)
    return float(unsampled.mean()) * min(-math.log(0.05) / max(exposure, TINY), 1.0)


def _dispersion(scores: Floats, weight: Floats, mean: float) -> float:
    """The variance between cases relative to Bernoulli's. Only corrected scores exceed 1."""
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


def cases_to_prove(threshold: float, rate: float = 1.0, tail: float = 0.025) -> float:
    """How many cases it takes for the interval around `rate` to exclude the threshold."""
    gap = abs(rate - threshold)
    return z_for(tail) ** 2 * threshold * (1 - threshold) / gap**2 if gap else math.inf
