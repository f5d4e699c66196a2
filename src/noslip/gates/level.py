"""`floor` and `ceiling`: is the population mean or quantile beyond a threshold?"""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.records import Metric
from noslip.core.results import Verdict
from noslip.core.text import plural
from noslip.gates.base import FUTILITY, AggregateOptions, Assessment, Gate, SampleRequest, Stage
from noslip.gates.explanation import round_count
from noslip.gates.regression import RegressionGate, RegressionOptions
from noslip.gates.score_matrix import ScoreMatrix, natural, oriented
from noslip.stats.basics import TINY, Z95, Floats, Moments, upper_tail, z_for
from noslip.stats.level import Mean, Rate, cases_to_prove, level, quantile

# Before every case has run, a bound must clear the bar by more, to allow for repeated looks.
# Pocock's boundary for six independent-sized looks at 5% is 2.45, a level 3.5 times smaller.
_EARLY_Z = 2.45
_EARLY_SHARE, _FINAL_SHARE = 0.125, 0.5  # of alpha, for each early look and the last
_FEWEST_CASES = 20
_FEWEST_OF_QUANTITY = 60  # to settle early: a skewed quantity looks too steady in fewer


class LevelOptions(AggregateOptions, frozen=True, kw_only=True):
    is_floor: ClassVar[bool]

    quantile: Annotated[float, Meta(gt=0, lt=1)] | None = None

    @property
    def share_within(self) -> float | None:
        """With `quantile`, the share of values that must be on the good side of the bar."""
        return self.quantile and (1 - self.quantile if self.is_floor else self.quantile)

    def is_within(self, values: Any) -> Any:
        return values >= self.bar if self.is_floor else values <= self.bar

    def describe(self, metric: Metric) -> str:
        return f"the {self.type} of {metric.show(self.bar)}"

    def measure(self, repeats: int) -> str | None:
        return f"p{self.quantile * 100:g}" if self.quantile else super().measure(repeats)

    def check(self, metric: Metric) -> None:
        super().check(metric)
        if self.quantile and self.aggregate != "mean":
            raise NoslipError("a gate takes quantile or aggregate, not both.")
        if metric.bounds and not metric.bounds[0] <= self.bar <= metric.bounds[1]:
            low, high = metric.bounds
            hint = " Write 90% as 0.9." if high == 1 else ""
            raise NoslipError(
                f"{metric.name} runs from {low:g} to {high:g}, not {self.bar:g}.{hint}"
            )


class FloorOptions(LevelOptions, frozen=True, kw_only=True):
    is_floor: ClassVar[bool] = True

    type: str = "floor"
    min: float

    @property
    def bar(self) -> float:
        return self.min


class CeilingOptions(LevelOptions, frozen=True, kw_only=True):
    is_floor: ClassVar[bool] = False

    type: str = "ceiling"
    max: float

    @property
    def bar(self) -> float:
        return self.max


def weighted_level(
    metric: Metric, values: Floats, inclusion: Floats, expected: Floats | None = None
) -> Rate | Mean | None:
    """The mean of oriented values. The baseline's forecast, if any, makes it more precise."""
    now = Moments.of(values)
    if expected is not None and not np.isnan(expected).all():
        # Cases without history count only if the grader turns out to apply to some of them.
        new = np.isnan(expected)
        counted = ~new | now.n[new].any()
        expected = np.where(new, np.nanmean(expected), expected)[counted]
        now, inclusion = now.take(counted), inclusion[counted]
    else:
        expected = None
    found = level(now, inclusion, bounded=metric.bounds is not None, expected=expected)
    if isinstance(found, Rate) and metric.audit < 1:
        return found.audited(float(now.n.sum()), metric.audit)
    return found


class LevelGate(Gate):
    """Every form is tested as: the mean of a transformed score is above `_threshold`."""

    options: LevelOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        options, metric, context, group = self.options, self.metric, self.context, self.group
        self._floor, self._on_mean = options.is_floor, not (options.quantile or self.tries)
        self._same_direction = self._floor == metric.higher_is_better
        bar = float(oriented(metric, np.array(options.bar)))
        self._threshold: float = options.share_within or self._flipped(bar)
        # A floor near the agent's level can stay inconclusive for ever. So that a real drop to
        # under it still fails, it falls back on a regression test, unless a gate has one already.
        compared = {(metric.name, None), (metric.name, options.by)} & context.compared
        needed = self._floor and metric.bounds and self._on_mean and not compared
        fallback = RegressionOptions(metric=metric.name)
        self._fallback = RegressionGate(fallback, metric, context, group) if needed else None

    def _flipped(self, value: float) -> float:
        """Mirrored for a gate that wants a worse score, such as a ceiling on a grader."""
        return value if self._same_direction else 1 - value if self.metric.bounds else -value

    def _level(self, values: Floats, inclusion: Floats) -> Rate | Mean | None:
        if self.options.quantile:
            within = np.where(np.isnan(values), np.nan, self.options.is_within(values))
            return level(Moments.of(within), inclusion, bounded=True)
        scores = oriented(self.metric, values)
        if self.tries:
            scores = self.tries.probability(scores)[:, None]
        if not self._same_direction:
            return weighted_level(self.metric, bool(self.metric.bounds) - scores, inclusion)
        expected = self.reference.expected(self.metric) if self._on_mean else None
        expected = None if expected is None else expected[self.cases]
        return weighted_level(self.metric, scores, inclusion, expected)

    def assess(self, values: Floats, matrix: ScoreMatrix, stage: Stage) -> Assessment:
        inclusion, size = matrix.inclusion[self.cases], len(self.cases)
        unsampled = int((~matrix.taken[self.cases].any(1)).sum())
        spare = min(unsampled, stage.spare(matrix, self.cases)) if stage.sequential else 0
        timeouts = 0
        if self.metric.name == "latency" and not self._floor:  # a timeout took longer than it shows
            timed_out = matrix.timed_out[self.cases]
            timeouts = int(timed_out.sum())
            values = np.where(timed_out, np.maximum(values, self.options.bar * 1.01), values)
        corrected = matrix.corrected(self.metric.name, values, self.cases)
        found = self._level(corrected if self._on_mean else values, inclusion)
        drawn = matrix.taken[self.cases].any(1) & (inclusion < 1)
        if (inclusion < 1).any() and not drawn.any():  # pinned cases are not a random sample
            found = None
        if found is None:
            first = SampleRequest(np.full(size, 2 * _FEWEST_CASES / size), 1) if spare else None
            return Assessment(f"No {self.metric.name} was measured.", request=first)

        bar = self._threshold
        share = stage.share if not stage.sequential else _EARLY_SHARE if spare else _FINAL_SHARE
        too_early = bool(spare) and isinstance(found, Mean) and found.cases < _FEWEST_OF_QUANTITY
        cleared = not too_early and found.interval(_EARLY_Z if spare else Z95)[0] >= bar
        p = 1.0 if too_early else min(found.p_below(bar) / share, 1.0)
        request = None
        if spare and (too_early or self._predictive_power(found, size, spare) >= FUTILITY):
            needed = max(self._cases_needed(found, _EARLY_Z), _FEWEST_CASES)
            request = SampleRequest(np.full(size, min(needed / size, 1.0)), limit=1)
        fallback = None
        if self._fallback and found.mean < bar:
            fallback = self._fallback.assess(values, matrix, stage)
            request = request or (None if fallback.cleared else fallback.request)
        fallback_p = 2 * fallback.p if fallback else 1.0

        estimate, low, high = self._figures(found, values, inclusion, Z95)

        def explain(verdict: Verdict, alpha: float) -> str:
            if verdict == "fail" and fallback and p > alpha:
                shown, floor = self.metric.show(estimate), self.options.describe(self.metric)
                return f"{shown} is under {floor}. {fallback.explain(verdict, alpha)}"
            z = z_for(alpha * share) if verdict == "fail" else Z95
            reason = self._explain(found, self._figures(found, values, inclusion, z), verdict, z)
            note = f" {plural(timeouts, 'timeout')} counted as over it." if timeouts else ""
            return reason + note

        figures = {"estimate": estimate, "bar": self.options.bar, "cases": found.cases}
        figures |= {k: v for k, v in {"low": low, "high": high}.items() if math.isfinite(v)}
        return Assessment(explain, min(p, fallback_p), cleared, request=request, figures=figures)

    def _cases_needed(self, found: Rate | Mean, z: float) -> float:
        return found.cases * (z * found.error / (abs(found.mean - self._threshold) + TINY)) ** 2

    def _predictive_power(self, found: Rate | Mean, size: int, spare: int) -> float:
        """The probability of a pass or a fail once the spare cases have run."""
        bar, cases = self._threshold, min(found.cases + spare, size)
        final = found.error * math.sqrt(found.cases / cases)
        if isinstance(found, Rate):
            final = min(math.sqrt(bar * (1 - bar) / cases), found.error)
        drift = math.sqrt(max(found.error**2 - final**2, (0.3 * found.error) ** 2)) + TINY
        ends = bar + Z95 * final - found.mean, found.mean - bar + z_for(self.context.alpha) * final
        return sum(upper_tail(distance / drift) for distance in ends)

    def _figures(
        self, found: Rate | Mean, values: Floats, inclusion: Floats, z: float
    ) -> tuple[float, float, float]:
        """The estimate and its interval, in the metric's unit."""
        if (share := self.options.quantile) and isinstance(found, Rate):
            margin = z * math.sqrt(share * (1 - share) / found.effective_n)
            middle, low, high = quantile(values, inclusion, [share, share - margin, share + margin])
            return middle, low, high
        ends = (natural(self.metric, self._flipped(end)) for end in found.interval(z))
        low, high = sorted(ends)
        least = low if self.metric.bounds else max(low, 0.0)
        return natural(self.metric, self._flipped(found.mean)), least, high

    def _explain(
        self, found: Rate | Mean, figures: tuple[float, float, float], verdict: Verdict, z: float
    ) -> str:
        estimate, low, high = (
            self.metric.show(value) if math.isfinite(value) else "any level" for value in figures
        )
        start = f"{estimate} on {plural(found.cases, 'case')}"
        bar = self.options.describe(self.metric)
        lower, upper = f"lower bound, {low},", f"upper bound, {high},"
        if verdict == "pass":
            bound = f"{lower} clears" if self._floor else f"{upper} is within"
            return f"{start}; the {bound} {bar}."
        if verdict == "fail":
            bound = f"{upper} is under" if self._floor else f"{lower} is over"
            return f"{start}; even the {1 - upper_tail(z):.2%} {bound} {bar}."
        return f"{start}; {low} to {high} neither proves nor refutes {bar}. {self._remedy(found)}"

    def _remedy(self, found: Rate | Mean) -> str:
        bar = self._threshold
        tail = 0.025 if found.mean >= bar else self.context.alpha
        if isinstance(found, Rate):
            if bar >= 1:
                return "No number of cases proves 100%: use a `never` gate."
            needed = cases_to_prove(bar, found.mean, tail) * found.cases / found.effective_n
        else:
            needed = self._cases_needed(found, z_for(tail))
        if needed > 1e6:
            return "The level is too close to the bar for more cases to settle it."
        more = round_count(max(needed - found.cases, found.cases / 10), up=True)
        return f"About {plural(more, 'more case')} would settle it."
