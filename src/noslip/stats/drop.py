"""How far a score fell from the baseline, paired by case, and the evidence for and against.

A regression is a number of slips: samples that score less than their case's history predicts.
Few slips follow a Poisson curve and many a normal one, so the estimate is modelled as a shifted
Poisson count, which is right at both ends.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from noslip.stats.basics import TINY, Z95, Floats, Moments, ratio, upper_tail, z_for
from noslip.stats.forecast import Forecast
from noslip.stats.level import hidden_gain

# The drops that the running test bets on, as multiples of `detect`, and the stake on each.
_ALTERNATIVES = {1.0: 0.8, 2.0: 0.15, 6.0: 0.05}
# Each wave adds this share of the samples so far, so about 6% come after the gates could decide.
WAVE_GROWTH = 0.12
# At the 1% level, t squared is about z squared times (1 + 8 / freedom) for five or so runs.
_CAUTION = 4
_QUIET_GAINS = 0.002  # the weight of possible gains before any fall: small, but every case may run


@dataclass(frozen=True)
class Drop:
    estimate: float
    steady: float  # the estimate's variance if no case had changed
    observed: float  # its variance with the changes that were seen, up and down
    common: float  # the part of that which is the drop itself, not doubt about its size
    lasting: float  # the part of either variance that more samples of these cases cannot remove
    night: float  # the part of that which more cases cannot remove either
    night_error: float  # the standard error of `night`, which rests on a handful of runs
    slip: float  # what one sample falling all the way would add to the estimate
    seen_slip: float  # what the falls that were seen added, each
    gain: float  # what one sample rising all the way would take off it
    hidden_gain: float  # how far cases that were hardly sampled may have risen unseen
    baseline: float
    cases: int
    samples: int

    def less(self, allowance: float) -> "Drop":
        return replace(self, estimate=self.estimate - allowance)

    def over(self, scale: float) -> "Drop":
        """The same drop as a share of `scale`."""
        lengths = {
            name: getattr(self, name) / scale
            for name in ("estimate", "slip", "seen_slip", "gain", "hidden_gain")
        }
        variances = ("steady", "observed", "common", "lasting", "night", "night_error")
        return replace(self, **lengths, **{n: getattr(self, n) / scale**2 for n in variances})

    def audited(
        self, corrections: Floats, inclusion: Floats, rate: float, before: float, audits: float
    ) -> "Drop":
        """With the change in a cascade's error, which audits of `rate` of the samples measure.

        `corrections` is NaN where there is no sample. `before` is the baseline's mean correction,
        from that many `audits`.
        """
        now = Moments.of(corrections)
        seen = now.n > 0
        weight = 1 / (len(seen) * inclusion[seen] * now.n[seen])  # of one sample
        parts = np.nan_to_num(corrections[seen]) * weight[:, None]
        worth = rate / float(weight**2 @ now.n[seen])  # in audits of equal weight
        squared_error = rate * float((parts**2 / weight[:, None]).sum())
        pooled = (squared_error * worth + abs(before) * audits) / (worth + audits)
        falls = -parts[parts < 0]
        return replace(
            self,
            estimate=self.estimate + before - float(parts.sum()),
            steady=self.steady + pooled * (1 / worth + 1 / audits),
            observed=self.observed + float((parts**2).sum()) + abs(before) / audits,
            lasting=self.lasting + pooled / audits,
            slip=self.slip / rate,
            seen_slip=max(
                self.seen_slip, float((falls**3).sum()) / max(float(falls @ falls), TINY)
            ),
            gain=self.gain + self.slip / rate - self.slip,
            baseline=min(max(self.baseline + before, 0.0), 1.0),
        )

    def cautious(self) -> "Drop":
        """Widened as Student's t would be, with Satterthwaite's degrees of freedom."""
        extra = _CAUTION * self.night_error**2 / max(self.steady, TINY)
        extra = min(extra, _CAUTION / 2 * self.night_error)
        return replace(self, steady=self.steady + extra, observed=self.observed + extra)

    def _unexplained(self, slip: float) -> float:
        """The variance that is left when the drop itself is put down to slips."""
        return max(self.steady, self.observed - max(self.estimate, 0) * slip, TINY)

    def _log_ratio(self, size: float, slip: float) -> float:
        return log_ratio(self.estimate, size, self._unexplained(slip), slip)

    def _overshoot(self, boundary: float) -> float:
        """Siegmund's correction for looking only after each wave: 0.583 of a step's deviation."""
        improvable = max(1 - self.lasting / max(self.steady, self.observed, TINY), 0)
        return 0.583 * math.sqrt(2 * WAVE_GROWTH * improvable * boundary)

    def rules_out(self, size: float, miss_rate: float) -> bool:
        """Wald's sequential test of a drop of this size against none."""
        slip, needed = max(self.slip, self.seen_slip), -math.log(miss_rate)
        noise = self._unexplained(slip)
        # Without noise the odds climb evenly, and so overshoot nothing.
        overshoot = self._overshoot(needed * noise / (noise + size * slip))
        return -self._log_ratio(size, slip) + overshoot >= needed

    def running_p(self, detect: float) -> float:
        """A p-value against an unchanged agent that stays valid however often it is taken."""
        bets = [
            math.log(stake) + self._log_ratio(detect * multiple, self.seen_slip)
            for multiple, stake in _ALTERNATIVES.items()
        ]
        odds = float(np.logaddexp.reduce(bets)) + self._overshoot(math.log(100))
        return math.exp(-max(odds, 0.0))

    def fixed_p(self) -> float:
        """A p-value against an unchanged agent, for a sample size that was set beforehand."""
        if self.estimate <= 0:
            return 1.0
        usual = max(self.steady, TINY) / max(self.seen_slip**2, TINY)
        if usual > 1e8 or not self.seen_slip:
            return upper_tail(self.estimate / math.sqrt(max(self.steady, TINY)))
        from scipy.special import gammainc

        return float(gammainc(usual + self.estimate / self.seen_slip, usual))

    def reshuffle_p(self) -> float:
        """A p-value against cases that only traded places, of which the falls were sampled."""
        # Gains to match the falls may hide where sampling is thin, so the variance allows for them.
        variance = self.observed + self.estimate * (self.gain - self.slip)
        return upper_tail(self.estimate / math.sqrt(max(variance, self.steady, TINY)))

    @property
    def error(self) -> float:
        return math.sqrt(max(self.steady, self.observed) - self.common)

    def at_most(self, z: float = Z95) -> float:
        """Poisson's upper bound, which is well above zero even when no slip was seen."""
        # The skew fades as the drop nears half of what there was to lose.
        rare = max(1 - 2 * max(self.estimate, 0) / max(abs(self.baseline), TINY), 0)
        slip = max(self.slip, self.seen_slip) * (rare if self.baseline > 0 else 1)
        return self.estimate + z * math.hypot(self.error, slip) + (z * z + 2) / 3 * slip

    def at_least(self, z: float = Z95) -> float:
        return self.estimate - max(z * self.error, self.hidden_gain)


def log_ratio(estimate: float, size: float, variance: float, slip: float) -> float:
    """The log likelihood ratio of a drop of `size` to none."""
    if slip * size < 1e-8 * variance:  # so many slips that the curve is normal
        return (estimate - size / 2) * size / variance
    usual = variance / slip**2
    return (usual + estimate / slip) * math.log1p(size / slip / usual) - size / slip


def paired_drop(past: Forecast, values: Floats, inclusion: Floats) -> Drop | None:
    """`values` holds each case's samples, and `inclusion` its chance of having been sampled.

    Every case must be known to `past`. The estimate is unbiased whichever cases fell.
    """
    now = Moments.of(values)
    seen = now.n > 0
    if not seen.any():
        return None
    cases = len(seen)
    exposure = np.where(inclusion < 1, inclusion, now.n)
    slip = _typical_slip(past.room, exposure * cases)
    gain = _typical_slip(past.headroom, exposure * cases)
    hidden = hidden_gain(past.headroom, inclusion) if past.bounded else 0.0
    both_runs = 1 + 1 / float(past.runs.mean())
    night = past.night * both_runs
    shared = night + past.wobble * float((1 + 1 / past.runs).mean()) / cases
    shrinkage = float((past.mean - past.expected).mean())
    baseline, baseline_variance = float(past.mean.mean()), float((past.noise / past.n).sum())

    past, now, chance = past.take(seen), now.take(seen), inclusion[seen]
    weight = 1 / (cases * chance)
    fall = past.expected - now.mean
    gap = (past.mean - now.mean) ** 2 * past.n * now.n / (past.n + now.n)
    pooled = (past.scatter + now.scatter + gap) / (past.n + now.n - 1)
    lasting = max(baseline_variance, float((pooled / past.n / chance).sum())) / cases**2

    predicted = weight**2 @ (past.noise / now.n + (1 - chance) * past.doubt)
    permuted = weight**2 @ (pooled * (1 / now.n + 1 / past.n))
    own = np.where(now.n > 1, ratio(now.scatter, now.n * (now.n - 1)), fall**2)
    # With one sample, its distance from the baseline already holds the baseline's own noise.
    twice = float((weight**2 * chance * np.where(now.n > 1, 0, pooled / past.n)).sum())
    observed = weight**2 @ ((1 - chance) * fall**2 + chance * own) + max(lasting - twice, 0)

    falls = np.nan_to_num(past.expected[:, None] - values[seen]) * (weight / now.n)[:, None]
    falls = falls[falls > 0]
    estimate = shrinkage + float(weight @ fall)
    steady = max(float(predicted) + baseline_variance / cases**2, float(permuted))
    common = estimate**2 * float(weight**2 @ (1 - chance))
    return Drop(
        estimate=estimate,
        steady=steady + shared,
        observed=float(observed) + shared,
        common=min(common, max(float(observed) - steady, 0.0)),
        lasting=lasting + shared,
        night=night,
        night_error=math.sqrt(past.night_doubt) * both_runs,
        slip=slip,
        seen_slip=float((falls**3).sum()) / max(float(falls @ falls), TINY),
        gain=gain,
        hidden_gain=hidden,
        baseline=baseline,
        cases=len(weight),
        samples=int(now.n.sum()),
    )


def without_rare_gains(past: Forecast, values: Floats, inclusion: Floats) -> Floats:
    """The values, less the gains of cases so seldom sampled that one would swamp the variance.

    That can only overstate a drop, so a drop that it rules out is ruled out.
    """
    rare = inclusion < _typical_rate(past.room, inclusion) / 2
    return np.where(rare[:, None], np.minimum(values, past.expected[:, None]), values)


def _typical_rate(room: Floats, inclusion: Floats) -> float:
    return float(room @ inclusion) / max(float(room.sum()), TINY)


def _typical_slip(room: Floats, sampled: Floats) -> float:
    """Averaged with most weight on the cases that have furthest to fall."""
    return float(room**2 @ (room / np.maximum(sampled, 1e-9))) / max(float(room @ room), TINY)


def sampling_rates(past: Forecast, detect: float, *, suspicious: bool) -> Floats:
    """Visits for each case, on average, that an unchanged agent needs for each unit of log odds.

    This is Neyman's allocation, on the variance halfway between no drop and `detect`. A case
    that always fails cannot fall, so it is hardly visited, until there are falls (`suspicious`)
    that its gains might make up for.
    """
    room, cases = past.room, len(past.n)
    noise = past.noise + past.doubt
    if (past.n < 2).all():  # single samples cannot show their noise
        noise = np.full(cases, 0.25 * float(past.mean.var()))
    falling = detect / 2 * room**2 / max(float(room.mean()), TINY)
    rising = detect / 2 * past.headroom**2 / max(float(past.headroom.mean()), detect, TINY)
    share = np.sqrt(noise + falling + rising * (0.5 if suspicious else _QUIET_GAINS)) + TINY
    share /= share.sum()
    variance = max(float((noise / share).sum()) / cases**2, TINY)
    gain = -log_ratio(0.0, detect, variance, _typical_slip(room, share * cases))
    return share / min(max(gain, 1e-9), 1.0)


def unpaired_drop(before: Floats, after: Floats, *, bounded: bool) -> Drop:
    """Welch's test on case means, for two runs that share no case."""
    from scipy.special import stdtr

    estimate = float(before.mean() - after.mean())
    first, second = (float(side.var(ddof=1)) / len(side) for side in (before, after))
    variance = first + second
    if not variance:  # all pass against all fail: each side borrows the spread of both
        variance = float(np.r_[before, after].var()) * (1 / len(before) + 1 / len(after))
    elif estimate:
        freedom = variance**2 / (first**2 / (len(before) - 1) + second**2 / (len(after) - 1))
        tail = float(stdtr(freedom, -abs(estimate) / math.sqrt(variance)))
        variance = max(variance, (estimate / max(z_for(tail), TINY)) ** 2)  # t, on the z scale
    slip = (1.0 if bounded else abs(float(before.mean()))) / len(after)
    return Drop(
        estimate=estimate,
        steady=variance,
        observed=variance,
        common=0.0,
        lasting=variance + slip**2,  # only more cases can help here
        night=0.0,
        night_error=0.0,
        slip=slip,
        seen_slip=0.0,
        gain=slip,
        hidden_gain=0.0,
        baseline=float(before.mean()),
        cases=len(after),
        samples=len(after),
    )
