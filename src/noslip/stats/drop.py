"""How far a score fell from the baseline, paired by case, and the tests of that drop.

A regression is a number of losses: samples that score less than their case's history predicts.
A few losses follow a Poisson distribution and many a normal one, so the estimate is modelled as a
shifted and scaled Poisson count, which is right at both extremes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from noslip.core.results import Audit
from noslip.stats.basics import TINY, Z95, Floats, Moments, ratio, upper_tail, z_for
from noslip.stats.forecast import Forecast
from noslip.stats.level import unobserved_gain

# The sequential test's alternatives, as multiples of `detect`, and their mixture weights.
_ALTERNATIVES = {1.0: 0.8, 2.0: 0.15, 6.0: 0.05}
# Each wave adds this share of the samples so far, so about 6% come after the gates could decide.
WAVE_GROWTH = 0.12
# At the 1% level, t squared is about z squared times (1 + 8 / dof) for five or so runs.
_T_INFLATION = 4
_GAIN_WEIGHT = 0.002  # in the allocation, before any drop is seen: small, but every case may run

# A provider's load: standard deviations of the log of a run's mean latency (2% to 32% were seen).
_USUAL_LOAD_SD, _MAX_LOAD_SD = 0.16, 0.32
_PRIOR_RUNS = 0.5  # at the usual deviation, so that a few runs that agree by chance prove little
_MIN_RUNS, _RUNS_FOR_TREND = 3, 5
_BOUND_SHARE = 0.25  # of alpha, for the bound from `_MAX_LOAD_SD` when Student's t is used too


@dataclass(frozen=True)
class Drop:
    estimate: float
    null_variance: float  # of the estimate, if no case had changed
    observed_variance: float  # of the estimate, with the changes that were seen, up and down
    irreducible_variance: float  # the part that more samples of these cases cannot remove
    loss_size: float  # what one sample falling to the worst score would add to the estimate
    gain_size: float  # what one sample rising to the best score would take off it
    baseline: float
    cases: int
    samples: int
    # Only a paired comparison has the rest.
    effect_variance: float = 0.0  # the part of the observed that is the drop itself, not noise
    between_run_variance: float = 0.0  # the part that more cases cannot remove either
    between_run_error: float = 0.0  # the standard error of that variance, from a few runs
    observed_loss_size: float = 0.0  # what a typical observed loss added
    unobserved_gain: float = 0.0  # how far cases that were hardly sampled may have risen

    def minus(self, allowance: float) -> "Drop":
        return replace(self, estimate=self.estimate - allowance)

    def relative_to(self, scale: float) -> "Drop":
        """The same drop as a share of `scale`."""
        sizes = ("estimate", "loss_size", "observed_loss_size", "gain_size", "unobserved_gain")
        variances = [name for name in vars(self) if name.endswith(("_variance", "_error"))]
        divisors = dict.fromkeys(sizes, scale) | dict.fromkeys(variances, scale**2)
        return replace(self, **{name: getattr(self, name) / by for name, by in divisors.items()})

    def audited(self, corrections: Floats, inclusion: Floats, rate: float, old: Audit) -> "Drop":
        """With the change in a cascade's error, which audits of `rate` of the samples measure.

        `corrections` is NaN where there is no sample. `old` is what the baseline's audits showed.
        """
        before, audits = old.correction, old.samples
        now = Moments.of(corrections)
        seen = now.n > 0
        weight = 1 / (len(seen) * inclusion[seen] * now.n[seen])  # of one sample
        terms = np.nan_to_num(corrections[seen]) * weight[:, None]
        effective = rate / float(weight**2 @ now.n[seen])  # Kish's effective number of audits
        squared_error = rate * float((terms**2 / weight[:, None]).sum())
        pooled = (squared_error * effective + abs(before) * audits) / (effective + audits)
        observed = self.observed_variance + float((terms**2).sum())
        return replace(
            self,
            estimate=self.estimate + before - float(terms.sum()),
            null_variance=self.null_variance + pooled * (1 / effective + 1 / audits),
            observed_variance=observed + abs(before) / audits,
            irreducible_variance=self.irreducible_variance + pooled / audits,
            loss_size=self.loss_size / rate,
            observed_loss_size=max(self.observed_loss_size, _typical_loss(-terms)),
            gain_size=self.gain_size + self.loss_size / rate - self.loss_size,
            baseline=min(max(self.baseline + before, 0.0), 1.0),
        )

    def t_widened(self) -> "Drop":
        """Widened as Student's t would be, with Satterthwaite's degrees of freedom."""
        null, observed, error = self.null_variance, self.observed_variance, self.between_run_error
        extra = min(_T_INFLATION * error**2 / max(null, TINY), _T_INFLATION / 2 * error)
        return replace(self, null_variance=null + extra, observed_variance=observed + extra)

    def _residual_variance(self, loss_size: float) -> float:
        """What is left after the Poisson variance of the drop itself."""
        left = self.observed_variance - max(self.estimate, 0) * loss_size
        return max(self.null_variance, left, TINY)

    def _log_ratio(self, size: float, loss_size: float) -> float:
        return log_ratio(self.estimate, size, self._residual_variance(loss_size), loss_size)

    def _overshoot(self, boundary: float) -> float:
        """Siegmund's correction for looking only after each wave: 0.583 of a step's deviation."""
        total = max(self.null_variance, self.observed_variance, TINY)
        reducible = max(1 - self.irreducible_variance / total, 0)
        return 0.583 * math.sqrt(2 * WAVE_GROWTH * reducible * boundary)

    def rules_out(self, size: float, miss_rate: float) -> bool:
        """Wald's sequential test of a drop of this size against none."""
        loss_size, boundary = max(self.loss_size, self.observed_loss_size), -math.log(miss_rate)
        noise = self._residual_variance(loss_size)
        # Without noise the likelihood ratio grows smoothly, so there is no overshoot.
        overshoot = self._overshoot(boundary * noise / (noise + size * loss_size))
        return -self._log_ratio(size, loss_size) + overshoot >= boundary

    def sequential_p(self, detect: float) -> float:
        """A p-value against an unchanged agent that stays valid however often it is taken."""
        mixture = [
            math.log(weight) + self._log_ratio(detect * multiple, self.observed_loss_size)
            for multiple, weight in _ALTERNATIVES.items()
        ]
        log_odds = float(np.logaddexp.reduce(mixture)) + self._overshoot(math.log(100))
        return math.exp(-max(log_odds, 0.0))

    def fixed_p(self) -> float:
        """A p-value against an unchanged agent, for a sample size that was set beforehand."""
        if self.estimate <= 0:
            return 1.0
        variance, loss_size = max(self.null_variance, TINY), self.observed_loss_size
        null_count = variance / max(loss_size**2, TINY)
        if null_count > 1e8 or not loss_size:
            return upper_tail(self.estimate / math.sqrt(variance))
        from scipy.special import gammainc

        return float(gammainc(null_count + self.estimate / loss_size, null_count))

    def zero_mean_p(self) -> float:
        """A p-value against the weaker null that cases changed, but gains balance the losses."""
        # The balancing gains may lie where sampling is thin, so the variance allows for them.
        variance = self.observed_variance + self.estimate * (self.gain_size - self.loss_size)
        return upper_tail(self.estimate / math.sqrt(max(variance, self.null_variance, TINY)))

    @property
    def error(self) -> float:
        """The estimate's standard error."""
        return math.sqrt(max(self.null_variance, self.observed_variance) - self.effect_variance)

    @property
    def reducible_variance(self) -> float:
        return max(self.error**2 - self.irreducible_variance, 0.0)

    def upper_bound(self, z: float = Z95) -> float:
        """Poisson's, which is well above zero even when no loss was seen."""
        # The skew fades as the drop nears half of the baseline.
        skew = max(1 - 2 * max(self.estimate, 0) / max(abs(self.baseline), TINY), 0)
        size = max(self.loss_size, self.observed_loss_size) * (skew if self.baseline > 0 else 1)
        return self.estimate + z * math.hypot(self.error, size) + (z * z + 2) / 3 * size

    def lower_bound(self) -> float:
        return self.estimate - max(Z95 * self.error, self.unobserved_gain)


def log_ratio(estimate: float, size: float, variance: float, loss_size: float) -> float:
    """The log likelihood ratio of a drop of `size` to none."""
    if loss_size * size < 1e-8 * variance:  # so many losses that the distribution is normal
        return (estimate - size / 2) * size / variance
    null_count, extra_count = variance / loss_size**2, size / loss_size
    return (null_count + estimate / loss_size) * math.log1p(extra_count / null_count) - extra_count


def paired_drop(forecast: Forecast, values: Floats, inclusion: Floats) -> Drop | None:
    """The Horvitz-Thompson estimate, which is unbiased whichever cases fell.

    `values` holds each case's samples, and `inclusion` its probability of having been sampled.
    Every case must be known to the forecast.
    """
    now = Moments.of(values)
    seen = now.n > 0
    if not seen.any():
        return None
    cases = len(seen)
    exposure = np.where(inclusion < 1, inclusion, now.n) * cases
    two_sides = 1 + 1 / float(forecast.runs.mean())  # this run varies, and so did the baseline's
    between_runs = forecast.between_run_variance * two_sides
    interaction = forecast.interaction_variance * float((1 + 1 / forecast.runs).mean()) / cases
    run_variance = between_runs + interaction
    baseline_variance = float((forecast.sample_variance / forecast.n).sum())

    old, now, chance = forecast.take(seen), now.take(seen), inclusion[seen]
    weight = 1 / (cases * chance)
    fall = old.expected - now.mean
    gap = (old.mean - now.mean) ** 2 * old.n * now.n / (old.n + now.n)
    pooled = (old.sum_squares + now.sum_squares + gap) / (old.n + now.n - 1)
    irreducible = max(baseline_variance, float((pooled / old.n / chance).sum())) / cases**2

    predicted = weight**2 @ (old.sample_variance / now.n + (1 - chance) * old.posterior_variance)
    permuted = weight**2 @ (pooled * (1 / now.n + 1 / old.n))
    within = np.where(now.n > 1, ratio(now.sum_squares, now.n * (now.n - 1)), fall**2)
    # With one sample, its distance from the baseline already includes the baseline's variance.
    overlap = float((weight**2 * chance * np.where(now.n > 1, 0, pooled / old.n)).sum())
    sampling = float(weight**2 @ ((1 - chance) * fall**2 + chance * within))
    observed = sampling + max(irreducible - overlap, 0)

    losses = np.nan_to_num(old.expected[:, None] - values[seen]) * (weight / now.n)[:, None]
    estimate = float((forecast.mean - forecast.expected).mean()) + float(weight @ fall)
    null = max(float(predicted) + baseline_variance / cases**2, float(permuted))
    effect = estimate**2 * float(weight**2 @ (1 - chance))
    return Drop(
        estimate=estimate,
        null_variance=null + run_variance,
        observed_variance=observed + run_variance,
        effect_variance=min(effect, max(observed - null, 0.0)),
        irreducible_variance=irreducible + run_variance,
        between_run_variance=between_runs,
        between_run_error=forecast.between_run_error * two_sides,
        loss_size=_jump_size(forecast.max_loss, exposure),
        observed_loss_size=_typical_loss(losses),
        gain_size=_jump_size(forecast.max_gain, exposure),
        unobserved_gain=unobserved_gain(forecast.max_gain, inclusion) if forecast.bounded else 0.0,
        baseline=float(forecast.mean.mean()),
        cases=len(weight),
        samples=int(now.n.sum()),
    )


def without_rare_gains(forecast: Forecast, values: Floats, inclusion: Floats) -> Floats:
    """The values, less the gains of cases so seldom sampled that one would swamp the variance.

    That can only overstate a drop, so it is safe to use for ruling one out.
    """
    max_loss = forecast.max_loss
    rare = inclusion < float(max_loss @ inclusion) / max(float(max_loss.sum()), TINY) / 2
    return np.where(rare[:, None], np.minimum(values, forecast.expected[:, None]), values)


def _typical_loss(terms: Floats) -> float:
    """The Poisson jump size that matches the skew of the positive terms."""
    losses = terms[terms > 0]
    return float((losses**3).sum()) / max(float(losses @ losses), TINY)


def _jump_size(limit: Floats, exposure: Floats) -> float:
    """What a sample that moves by its `limit` adds to the estimate. Large limits weigh most."""
    return float(limit**2 @ (limit / np.maximum(exposure, 1e-9))) / max(float(limit @ limit), TINY)


def sampling_rates(forecast: Forecast, detect: float, *, suspicious: bool) -> Floats:
    """Observations of each case that an unchanged agent needs for each unit of log likelihood.

    This is Neyman's allocation, on the variance halfway between no drop and `detect`. A case
    that always fails cannot fall, so it is hardly sampled until a drop appears (`suspicious`)
    that its gains might offset.
    """
    max_loss, max_gain, cases = forecast.max_loss, forecast.max_gain, len(forecast.n)
    noise = forecast.sample_variance + forecast.posterior_variance
    if (forecast.n < 2).all():  # single samples cannot show their variance
        noise = np.full(cases, 0.25 * float(forecast.mean.var()))
    falling = detect / 2 * max_loss**2 / max(float(max_loss.mean()), TINY)
    rising = detect / 2 * max_gain**2 / max(float(max_gain.mean()), detect, TINY)
    share = np.sqrt(noise + falling + rising * (0.5 if suspicious else _GAIN_WEIGHT)) + TINY
    share /= share.sum()
    variance = max(float((noise / share).sum()) / cases**2, TINY)
    information = -log_ratio(0.0, detect, variance, _jump_size(max_loss, share * cases))
    return share / min(max(information, 1e-9), 1.0)


def unpaired_drop(before: Floats, after: Floats, *, bounded: bool) -> Drop:
    """Welch's test on case means, for two runs that share no case."""
    from scipy.special import stdtr

    estimate = float(before.mean() - after.mean())
    first, second = (float(side.var(ddof=1)) / len(side) for side in (before, after))
    variance = first + second
    if not variance:  # all pass against all fail: use the variance of both sides together
        variance = float(np.r_[before, after].var()) * (1 / len(before) + 1 / len(after))
    elif estimate:
        dof = variance**2 / (first**2 / (len(before) - 1) + second**2 / (len(after) - 1))
        tail = float(stdtr(dof, -abs(estimate) / math.sqrt(variance)))
        variance = max(variance, (estimate / max(z_for(tail), TINY)) ** 2)  # t, on the z scale
    loss_size = (1.0 if bounded else abs(float(before.mean()))) / len(after)
    return Drop(
        estimate=estimate,
        null_variance=variance,
        observed_variance=variance,
        irreducible_variance=variance + loss_size**2,  # only more cases can help here
        loss_size=loss_size,
        gain_size=loss_size,
        baseline=float(before.mean()),
        cases=len(after),
        samples=len(after),
    )


def p_of_load(slowdown: float, reference: Forecast, run_means: Sequence[float]) -> float:
    """The probability that load alone makes a run `slowdown` times as slow as the reference.

    Student's t on the runs' own variance is always valid, but has little power on few runs. A
    normal test with the largest variance seen in real agents then bounds the p-value.
    """
    if slowdown <= 1:
        return 1.0
    distance = math.log(slowdown) / math.sqrt(1 + 1 / float(reference.runs.max()))
    # Load that moves whole runs also shows between the samples of one case, if it has several.
    means, noise = reference.mean[reference.known], reference.sample_variance[reference.known]
    variance = noise.mean() if (reference.n > 1).any() else means.var()
    relative = math.sqrt(variance) / (abs(float(means.mean())) + TINY)
    p = upper_tail(distance / min(max(2 * relative, _USUAL_LOAD_SD), _MAX_LOAD_SD))
    if len(logs := np.log([abs(mean) for mean in run_means if mean])) < _MIN_RUNS:
        return p
    from scipy.special import stdtr

    degree = int(len(logs) >= _RUNS_FOR_TREND)  # detrended, so that a ramp is not taken for load
    time = np.arange(len(logs))
    residuals = logs - np.polyval(np.polyfit(time, logs, degree), time)
    dof = len(logs) - 1 - degree + _PRIOR_RUNS
    sd = math.sqrt((residuals @ residuals + _PRIOR_RUNS * _USUAL_LOAD_SD**2) / dof)
    return min(float(stdtr(dof, -distance / sd)), p / _BOUND_SHARE)
