"""Anytime-valid tests on a stream of scores: they hold however often they are looked at.

Each is a test supermartingale (an e-process), built by betting: under the null hypothesis its
wealth cannot grow in expectation. By Ville's inequality it ever reaches 1/alpha with probability
at most alpha, so one over the wealth is a p-value at every moment. Scores lie in 0..1, higher is
better, and only their means matter. A stake may depend on anything but the scores it is placed on.

A score that is missing is given as None. It counts as 1 in a test for a fall and as 0 in a test
against one, so that it can bring about neither verdict.
"""

import math
import operator
from collections import deque
from collections.abc import Sequence

# A mixture of bets, tuned to these multiples of the effect that matters. The ends get little
# weight: the smallest seldom pays within a rollout, and the largest pays fast with any weight.
_EFFECTS = (0.5, 1.0, 2.0, 4.0)
_WEIGHTS = (0.1, 0.4, 0.4, 0.1)
_MAX_AT_RISK = 0.8  # of a bet's wealth, on one score
_MAX_WEALTH = 1e100
_THRESHOLD_EFFECT = 0.05
_BLOCK = 16  # scores
_MAX_LAG = 200  # scores between those of one block; an arm that is idle for longer has ended
_MAX_UNUSED = 5000  # scores of an arm that are kept in case it ends
_BERNSTEIN_STAKES = tuple((s, -math.log1p(-s) - s) for s in (0.8, 0.4, 0.2, 0.1, 0.05, 0.02))


class RunningMoments:
    """A mean and a variance. Both start from one pseudo-observation, so they always exist."""

    def __init__(self) -> None:
        self.count, self.total, self.squared_errors = 0, 0.0, 0.0
        self.prediction = 0.5  # of the next score

    def add(self, score: float) -> None:
        self.squared_errors += (score - self.prediction) ** 2
        self.count += 1
        self.total += score
        self.prediction = (self.total + 0.5) / (self.count + 1)

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else self.prediction

    @property
    def variance(self) -> float:
        return (self.squared_errors + 0.25) / (self.count + 1)

    def lower_bound(self, alpha: float) -> float:
        """An empirical Bernstein confidence sequence for the mean."""
        log_odds = math.log(len(_BERNSTEIN_STAKES) / alpha)
        slack = min((log_odds + psi * self.squared_errors) / s for s, psi in _BERNSTEIN_STAKES)
        return (self.total - slack) / max(self.count, 1)


def margin(variance: float, count: float) -> float:
    """Half the width of an approximate 95% confidence sequence: for display."""
    padded = count + 20  # makes the interval tightest at a few hundred scores
    return math.sqrt(variance * padded * math.log(padded / 20 / 0.05**2)) / count


class EProcess:
    """`deferred` is the share of the initial wealth that is released gradually.

    Without it, a month of good scores would leave no wealth to detect a fall that comes after.
    """

    def __init__(self, deferred: float = 0.0) -> None:
        self._wealths = [1.0 - deferred] * len(_EFFECTS)
        self._deferred = self._reserve = deferred
        self._rounds = 0

    def multiply(self, factors: Sequence[float]) -> None:
        released = 0.0
        if self._deferred:
            self._rounds += 1
            released = self._reserve - self._deferred / math.sqrt(1 + self._rounds / 500)
            self._reserve -= released
        pairs = zip(self._wealths, factors, strict=True)
        self._wealths = [min((wealth + released) * factor, _MAX_WEALTH) for wealth, factor in pairs]

    def bet(self, gain: float, worst_loss: float, variance: float, effect: float) -> None:
        limit = _MAX_AT_RISK / max(worst_loss, 1e-3)
        self.multiply([1 + min(size * effect / variance, limit) * gain for size in _EFFECTS])

    @property
    def p(self) -> float:
        return 1 / max(sum(map(operator.mul, self._wealths, _WEIGHTS)) + self._reserve, 1.0)


class _Cusum:
    """The scores since a fall under a threshold most likely began (Page's rule)."""

    def __init__(self) -> None:
        self.count, self._total, self._shortfall = 0, 0.0, 0.0

    def add(self, score: float, threshold: float) -> None:
        if self._shortfall <= 0:
            self.count, self._total, self._shortfall = 0, 0.0, 0.0
        self.count += 1
        self._total += score
        self._shortfall += threshold - score

    @property
    def mean(self) -> float:
        return self._total / max(self.count, 1)


class OneSampleTest:
    """Is the mean under a threshold, or over it? Single scores may be `overshoot` outside 0..1."""

    def __init__(self, threshold: float, overshoot: float = 0.0) -> None:
        self.threshold, self.scores, self.recent = threshold, RunningMoments(), _Cusum()
        self._lowest, self._highest = -overshoot, 1 + overshoot
        self.under, self.over = EProcess(deferred=0.2), EProcess()

    def add(self, score: float | None) -> None:
        best, worst = (1.0, 0.0) if score is None else (score, score)
        threshold = self.threshold
        variance = self.scores.variance + (self.scores.prediction - threshold) ** 2
        self.under.bet(threshold - best, self._highest - threshold, variance, _THRESHOLD_EFFECT)
        self.over.bet(worst - threshold, threshold - self._lowest, variance, _THRESHOLD_EFFECT)
        self.recent.add(best, threshold)
        if score is not None:
            self.scores.add(score)


class DeclineTest:
    """Has the mean fallen under the highest lower confidence bound that it ever had?

    That bound is wrong with probability at most half of `alpha`, and `p` allows for it.
    """

    def __init__(self, effect: float, alpha: float) -> None:
        self._effect, self._alpha = effect, alpha
        self._bound, self._fallen = 0.0, EProcess(deferred=1.0)
        self.scores, self.recent = RunningMoments(), _Cusum()
        self.peak = 0.0  # the mean when the bound was at its highest

    def add(self, score: float | None) -> None:
        best = 1.0 if score is None else score
        if self._bound > 0:
            self._fallen.bet(
                self._bound - best, 1 - self._bound, self.scores.variance, self._effect
            )
            self.recent.add(best, self._bound)
        if score is not None:
            self.scores.add(score)
            if self.scores.count % _BLOCK == 0:
                bound = self.scores.lower_bound(self._alpha / 2)
                if bound > self._bound:
                    self._bound, self.peak = bound, self.scores.mean

    @property
    def p(self) -> float:
        return min(2 * self._fallen.p, 1.0)

    @property
    def drop(self) -> float:
        return self.peak - self.recent.mean if self.recent.count else 0.0


class _Arm:
    def __init__(self) -> None:
        self.unused: deque[tuple[int, float | None]] = deque(maxlen=_MAX_UNUSED)  # with their times
        self.streak = 0  # scores since the other arm's last

    def has(self, count: int, since: float) -> bool:
        return len(self.unused) >= count and self.unused[-count][0] >= since

    def take(self, count: int, since: float) -> list[float | None]:
        """The latest, as they are nearest in time to the other arm's."""
        taken: list[float | None] = []
        while len(taken) < count and self.has(1, since):
            taken.append(self.unused.pop()[1])
        return taken


class TwoSampleTest:
    """Is the new arm's mean under the old one's (`worse`), or within `detect` (`non_inferior`)?

    Scores are compared within short blocks of traffic. So the arms' shares may be anything and
    may drift, and an hour of hard questions, which hits both arms, is no evidence. With `relative`,
    `detect` is a share of the old arm's distance from 1.
    """

    def __init__(self, detect: float, *, relative: bool = False) -> None:
        self._detect, self._relative = detect, relative
        self._old, self._new = _Arm(), _Arm()
        self.worse, self.non_inferior = EProcess(), EProcess()
        self._pooled = RunningMoments()
        self._clock, self._usual_share, self._recent_share = 0, 0.5, 0.5
        self._weight = self._old_total = self._drop_total = 0.0

    def add(self, score: float | None, *, new: bool) -> None:
        if score is None and not new:
            return
        arm, other = (self._new, self._old) if new else (self._old, self._new)
        self._clock += 1
        arm.unused.append((self._clock, score))
        arm.streak, other.streak = arm.streak + 1, 0
        self._usual_share += (new - self._usual_share) / min(self._clock + 1, _MAX_LAG)
        self._recent_share += (new - self._recent_share) / 12
        # Unbalanced blocks suit a small canary, but would use up one arm on the other's burst.
        share = sorted((self._usual_share, self._recent_share, 0.5))[1]
        since = self._clock - _MAX_LAG
        if arm.streak >= _MAX_LAG:  # after a full switch, use the other arm's older scores
            share, since = 0.5, 0
        n_new = min(max(round(_BLOCK * share), 1), _BLOCK - 1)
        while self._new.has(n_new, since) and self._old.has(_BLOCK - n_new, since):
            self._add_block(self._old.take(_BLOCK - n_new, since), self._new.take(n_new, since))

    def finish(self) -> None:
        """Use the scores that still wait for a block, since no more will come."""
        switched = max(self._old.streak, self._new.streak) >= _MAX_LAG // 4
        since, half = 0 if switched else self._clock - _MAX_LAG, _BLOCK // 2
        while self._old.has(1, since) and self._new.has(1, since):
            self._add_block(self._old.take(half, since), self._new.take(half, since))

    def _add_block(self, old_scores: Sequence[float | None], new: Sequence[float | None]) -> None:
        old = [score for score in old_scores if score is not None]
        seen = [score for score in new if score is not None]
        missing, effect = len(new) - len(seen), self._detect * self.unit
        self.worse.multiply(self._factors(old, seen + [1.0] * missing, 0.0, effect))
        self.non_inferior.multiply(self._factors(seen + [0.0] * missing, old, -effect, effect))
        for score in (*old, *seen):
            self._pooled.add(score)
        if seen:
            weight, level = len(old) * len(seen) / (len(old) + len(seen)), sum(old) / len(old)
            self._weight += weight
            self._old_total += weight * level
            self._drop_total += weight * (level - sum(seen) / len(seen))

    def _factors(
        self, high: Sequence[float], low: Sequence[float], null: float, effect: float
    ) -> list[float]:
        """Each bet's e-value against "the mean of `high` exceeds that of `low` by at most `null`".

        The same total is staked on each arm. As 1 + x <= exp(x), the expected value is at most
        exp(total * (true difference - null)), wherever the two pivots, `null` apart, are put.
        """
        share = len(high) / (len(high) + len(low))
        low_pivot = self._pooled.prediction - null * share
        high_pivot = low_pivot + null
        limit = _MAX_AT_RISK / max((1 - share) * high_pivot, share * (1 - low_pivot), 1e-3)
        gains = [(1 - share) * (score - high_pivot) for score in high]
        gains += [share * (low_pivot - score) for score in low]
        stakes = (min(size * effect / self._pooled.variance, limit) for size in _EFFECTS)
        return [math.prod([1 + stake * gain for gain in gains]) for stake in stakes]

    @property
    def compared(self) -> bool:
        return self._weight > 0

    @property
    def old_arm_ended(self) -> bool:
        return self._new.streak >= _MAX_LAG

    @property
    def baseline(self) -> float:
        return self._old_total / self._weight if self._weight else self._pooled.prediction

    @property
    def unit(self) -> float:
        """What `detect` is a share of."""
        return max(1 - self.baseline, 0.02) if self._relative else 1.0

    @property
    def drop(self) -> float:
        return self._drop_total / self._weight if self._weight else 0.0

    @property
    def drop_margin(self) -> float:
        return margin(2 * self._pooled.variance, 2 * self._weight) if self._weight else 1.0
