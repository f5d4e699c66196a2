"""Tests on a stream of scores that stay valid however often they are looked at.

Each is a bet that is fair, or worse, while nothing is wrong. By Ville's inequality the chance that
such a bet ever multiplies its stake by 1/alpha is at most alpha, so one over the wealth is a
p-value at every moment. Scores lie in 0..1, higher is better, and only their means matter. A stake
may depend on anything but the scores that it is placed on.

A score that is missing is given as None. It counts as 1 in a bet on a fall and as 0 in a bet
against one, so that it can bring about neither verdict.
"""

import math
import operator
from collections import deque
from collections.abc import Sequence

# One bet for each of these multiples of the gap that matters. The ends get little of the money:
# the smallest seldom pays within a rollout, and the largest pays fast whatever it starts with.
_GAPS = (0.5, 1.0, 2.0, 4.0)
_MONEY = (0.1, 0.4, 0.4, 0.1)
_MOST_AT_RISK = 0.8  # of a bet's wealth, on one score
_RICHEST = 1e100
_LEVEL_GAP = 0.05
_BLOCK = 16  # scores
_NEAR = 200  # scores apart, at most, in a block; an arm that is silent for longer has gone
_RESERVE = 5000  # unused scores kept for that event
_BOUND_STAKES = tuple((s, -math.log1p(-s) - s) for s in (0.8, 0.4, 0.2, 0.1, 0.05, 0.02))


class Running:
    """A mean and a variance. The guesses start from one imagined score, so they always exist."""

    def __init__(self) -> None:
        self.count, self.total, self.surprise = 0, 0.0, 0.0
        self.guess = 0.5

    def add(self, score: float) -> None:
        self.surprise += (score - self.guess) ** 2
        self.count += 1
        self.total += score
        self.guess = (self.total + 0.5) / (self.count + 1)

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else self.guess

    @property
    def variance(self) -> float:
        return (self.surprise + 0.25) / (self.count + 1)

    def lower_bound(self, alpha: float) -> float:
        """Under the true mean at every count at once (empirical Bernstein), but for `alpha`."""
        price = math.log(len(_BOUND_STAKES) / alpha)
        slack = min((price + cost * self.surprise) / stake for stake, cost in _BOUND_STAKES)
        return (self.total - slack) / max(self.count, 1)


def margin(variance: float, count: float) -> float:
    """Half the width of an approximate 95% interval that holds at every count: for display."""
    spread = count + 20  # makes the interval tightest at a few hundred scores
    return math.sqrt(variance * spread * math.log(spread / 20 / 0.05**2)) / count


class _Bets:
    """`later` is the share of the money that is held back and staked bit by bit.

    Without it, a month of good scores would leave nothing to bet on a fall that comes after.
    """

    def __init__(self, later: float = 0.0) -> None:
        self._wealths = [1.0 - later] * len(_GAPS)
        self._later = self._held = later
        self._rounds = 0

    def settle(self, factors: Sequence[float]) -> None:
        released = 0.0
        if self._later:
            self._rounds += 1
            released = self._held - self._later / math.sqrt(1 + self._rounds / 500)
            self._held -= released
        pairs = zip(self._wealths, factors, strict=True)
        self._wealths = [min((wealth + released) * factor, _RICHEST) for wealth, factor in pairs]

    def on_score(self, gain: float, worst_loss: float, variance: float, gap: float) -> None:
        limit = _MOST_AT_RISK / max(worst_loss, 1e-3)
        self.settle([1 + min(size * gap / variance, limit) * gain for size in _GAPS])

    @property
    def p(self) -> float:
        return 1 / max(sum(map(operator.mul, self._wealths, _MONEY)) + self._held, 1.0)


class _Stretch:
    """The scores since a fall under a bar most likely began (Page's rule)."""

    def __init__(self) -> None:
        self.count, self._total, self._shortfall = 0, 0.0, 0.0

    def add(self, score: float, bar: float) -> None:
        if self._shortfall <= 0:
            self.count, self._total, self._shortfall = 0, 0.0, 0.0
        self.count += 1
        self._total += score
        self._shortfall += bar - score

    @property
    def mean(self) -> float:
        return self._total / max(self.count, 1)


class Level:
    """Is the mean under a fixed bar, or over it? Single scores may be `overshoot` outside 0..1."""

    def __init__(self, bar: float, overshoot: float = 0.0) -> None:
        self.bar, self.scores, self.lately = bar, Running(), _Stretch()
        self._lowest, self._highest = -overshoot, 1 + overshoot
        self._under, self._over = _Bets(later=0.2), _Bets()

    def add(self, score: float | None) -> None:
        best, worst = (1.0, 0.0) if score is None else (score, score)
        variance = self.scores.variance + (self.scores.guess - self.bar) ** 2
        self._under.on_score(self.bar - best, self._highest - self.bar, variance, _LEVEL_GAP)
        self._over.on_score(worst - self.bar, self.bar - self._lowest, variance, _LEVEL_GAP)
        self.lately.add(best, self.bar)
        if score is not None:
            self.scores.add(score)

    @property
    def p_under(self) -> float:
        return self._under.p

    @property
    def p_over(self) -> float:
        return self._over.p


class Slide:
    """Has the mean fallen under the best level that it had convincingly held?

    That level is a lower bound, wrong at most half of `alpha` of the time; `p` allows for it.
    """

    def __init__(self, gap: float, alpha: float) -> None:
        self._gap, self._alpha = gap, alpha
        self._bar, self._bets = 0.0, _Bets(later=1.0)
        self.scores, self.lately = Running(), _Stretch()
        self.held = 0.0  # the mean when the bound was at its highest

    def add(self, score: float | None) -> None:
        best = 1.0 if score is None else score
        if self._bar > 0:
            self._bets.on_score(self._bar - best, 1 - self._bar, self.scores.variance, self._gap)
            self.lately.add(best, self._bar)
        if score is not None:
            self.scores.add(score)
            if self.scores.count % _BLOCK == 0:
                bound = self.scores.lower_bound(self._alpha / 2)
                if bound > self._bar:
                    self._bar, self.held = bound, self.scores.mean

    @property
    def p(self) -> float:
        return min(2 * self._bets.p, 1.0)

    @property
    def drop(self) -> float:
        return self.held - self.lately.mean if self.lately.count else 0.0


class _Arm:
    def __init__(self) -> None:
        self.unused: deque[tuple[int, float | None]] = deque(maxlen=_RESERVE)  # with their times
        self.streak = 0

    def has(self, count: int, since: float) -> bool:
        return len(self.unused) >= count and self.unused[-count][0] >= since

    def take(self, count: int, since: float) -> list[float | None]:
        """The latest, as they are nearest in time to the other arm's."""
        taken: list[float | None] = []
        while len(taken) < count and self.has(1, since):
            taken.append(self.unused.pop()[1])
        return taken


class Contest:
    """Is the new arm's mean under the old one's, or is a drop of `detect` ruled out?

    Scores are compared within short blocks of traffic. So the arms' shares may be anything and
    may drift, and an hour of hard questions, which hits both arms, is no evidence. With `relative`,
    `detect` is a share of the old arm's distance from 1.
    """

    def __init__(self, detect: float, *, relative: bool = False) -> None:
        self._detect, self._relative = detect, relative
        self._old, self._new = _Arm(), _Arm()
        self._worse, self._close = _Bets(), _Bets()
        self._pooled = Running()
        self._clock, self._usual_share, self._recent_share = 0, 0.5, 0.5
        self._weight = self._old_total = self._drop_total = 0.0

    def add(self, score: float | None, *, new: bool) -> None:
        if score is None and not new:
            return
        arm, other = (self._new, self._old) if new else (self._old, self._new)
        self._clock += 1
        arm.unused.append((self._clock, score))
        arm.streak, other.streak = arm.streak + 1, 0
        self._usual_share += (new - self._usual_share) / min(self._clock + 1, _NEAR)
        self._recent_share += (new - self._recent_share) / 12
        # Lopsided blocks suit a small canary, but would squander one arm on the other's burst.
        share = sorted((self._usual_share, self._recent_share, 0.5))[1]
        since = self._clock - _NEAR
        if arm.streak >= _NEAR:  # after a clean switch, an arm meets the other's past
            share, since = 0.5, 0
        news = min(max(round(_BLOCK * share), 1), _BLOCK - 1)
        while self._new.has(news, since) and self._old.has(_BLOCK - news, since):
            self._play(self._old.take(_BLOCK - news, since), self._new.take(news, since))

    def finish(self) -> None:
        """Use the scores that still wait for a block, since no more will come."""
        switched = max(self._old.streak, self._new.streak) >= _NEAR // 4
        since, half = 0 if switched else self._clock - _NEAR, _BLOCK // 2
        while self._old.has(1, since) and self._new.has(1, since):
            self._play(self._old.take(half, since), self._new.take(half, since))

    def _play(self, old_scores: Sequence[float | None], new: Sequence[float | None]) -> None:
        old = [score for score in old_scores if score is not None]
        seen = [score for score in new if score is not None]
        lost, gap = len(new) - len(seen), self._detect * self.unit
        self._worse.settle(self._factors(old, seen + [1.0] * lost, 0.0, gap))
        self._close.settle(self._factors(seen + [0.0] * lost, old, -gap, gap))
        for score in (*old, *seen):
            self._pooled.add(score)
        if seen:
            weight, level = len(old) * len(seen) / (len(old) + len(seen)), sum(old) / len(old)
            self._weight += weight
            self._old_total += weight * level
            self._drop_total += weight * (level - sum(seen) / len(seen))

    def _factors(
        self, high: Sequence[float], low: Sequence[float], lead: float, gap: float
    ) -> list[float]:
        """What bets pay that the mean of `high` exceeds that of `low` by more than `lead`.

        The same total is staked on each arm. As 1 + x <= exp(x), the expected pay is at most
        exp(total * (true difference - lead)), wherever the two pivots, `lead` apart, are put.
        """
        share = len(high) / (len(high) + len(low))
        low_pivot = self._pooled.guess - lead * share
        high_pivot = low_pivot + lead
        limit = _MOST_AT_RISK / max((1 - share) * high_pivot, share * (1 - low_pivot), 1e-3)
        gains = [(1 - share) * (score - high_pivot) for score in high]
        gains += [share * (low_pivot - score) for score in low]
        stakes = (min(size * gap / self._pooled.variance, limit) for size in _GAPS)
        return [math.prod([1 + stake * gain for gain in gains]) for stake in stakes]

    @property
    def compared(self) -> bool:
        return self._weight > 0

    @property
    def alone(self) -> bool:
        """Whether the old arm has fallen silent."""
        return self._new.streak >= _NEAR

    @property
    def baseline(self) -> float:
        return self._old_total / self._weight if self._weight else self._pooled.guess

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

    @property
    def p_worse(self) -> float:
        return self._worse.p

    @property
    def p_close(self) -> float:
        """Against a drop of `detect` or more."""
        return self._close.p
