"""`floor` and `ceiling`: is the true level past a bar, on inputs like these?"""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.records import Metric
from noslip.core.results import Verdict
from noslip.core.text import plural
from noslip.gates.base import (
    HOPELESS,
    AggregateOptions,
    Assessment,
    Gate,
    GateContext,
    Group,
    SampleRequest,
    Stage,
    undecided,
)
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
    quantile: Annotated[float, Meta(gt=0, lt=1)] | None = None

    @property
    def bar(self) -> float:
        raise NotImplementedError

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
    type: str = "floor"
    min: float

    @property
    def bar(self) -> float:
        return self.min


class CeilingOptions(LevelOptions, frozen=True, kw_only=True):
    type: str = "ceiling"
    max: float

    @property
    def bar(self) -> float:
        return self.max


def weighted_level(
    metric: Metric, values: Floats, inclusion: Floats, expected: Floats | None = None
) -> Rate | Mean | None:
    """The level of oriented values, helped by the baseline's forecast where there is one."""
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
    """Every form is tested as "the mean of `_scores` is above `_threshold`"."""

    options: LevelOptions

    def __init__(self, options: LevelOptions, metric: Metric, setting: GateContext) -> None:
        super().__init__(options, metric, setting)
        self.bar = options.bar
        self._floor = isinstance(options, FloorOptions)
        self._upright = self._floor == metric.higher_is_better
        self._plain = not (options.quantile or self.tries)
        # A floor near the agent's level can stay unproved for ever. It must not then wave a
        # real fall under the bar through, so the baseline backs it unless a gate of its own does.
        guarded = {(metric.name, None), (metric.name, options.by)} & setting.guarded
        backed = self._floor and metric.bounds and self._plain and not guarded
        backstop = RegressionOptions(metric=metric.name, by=options.by)
        self._backstop = RegressionGate(backstop, metric, setting) if backed else None

    @property
    def measure(self) -> str | None:
        return f"p{self.options.quantile * 100:g}" if self.options.quantile else super().measure

    def _flipped(self, value: float) -> float:
        return value if self._upright else 1 - value if self.metric.bounds else -value

    @property
    def _threshold(self) -> float:
        if share := self.options.quantile:
            return 1 - share if self._floor else share
        return self._flipped(float(oriented(self.metric, np.array(self.options.bar))))

    def _level(self, group: Group, values: Floats, inclusion: Floats) -> Rate | Mean | None:
        if self.options.quantile:
            within = values >= self.options.bar if self._floor else values <= self.options.bar
            shares = np.where(np.isnan(values), np.nan, within)
            return level(Moments.of(shares), inclusion, bounded=True)
        scores = oriented(self.metric, values)
        if self.tries:
            scores = self.tries.chance(scores)[:, None]
        if not self._upright:
            return weighted_level(self.metric, bool(self.metric.bounds) - scores, inclusion)
        expected = self.setting.past.expected(self.metric) if self._plain else None
        expected = None if expected is None else expected[group.cases]
        return weighted_level(self.metric, scores, inclusion, expected)

    def assess(self, group: Group, values: Floats, matrix: ScoreMatrix, stage: Stage) -> Assessment:
        inclusion, size = matrix.inclusion[group.cases], len(group.cases)
        unvisited = int((~matrix.taken[group.cases].any(1)).sum())
        spare = min(unvisited, stage.spare(matrix, group.cases)) if stage.sequential else 0
        late = 0
        if self.metric.name == "latency" and not self._floor:  # a timeout took longer than it shows
            late, over = (
                int(matrix.timed_out[group.cases].sum()),
                np.maximum(values, self.bar * 1.01),
            )
            values = np.where(matrix.timed_out[group.cases], over, values)
        scores = matrix.corrected(self.metric.name, values, group.cases) if self._plain else values
        found = self._level(group, scores, inclusion)
        drawn = matrix.taken[group.cases].any(1) & (inclusion < 1)
        if (inclusion < 1).any() and not drawn.any():  # pinned cases alone speak for no others
            found = None
        if found is None:
            wish = (
                SampleRequest(np.full(size, 2 * _FEWEST_CASES / size), limit=1) if spare else None
            )
            return undecided(f"No {self.metric.name} was measured.", wish)

        bar = self._threshold
        share = stage.share if not stage.sequential else _EARLY_SHARE if spare else _FINAL_SHARE
        too_early = bool(spare) and isinstance(found, Mean) and found.cases < _FEWEST_OF_QUANTITY
        cleared = not too_early and found.interval(_EARLY_Z if spare else Z95)[0] >= bar
        p = 1.0 if too_early else min(found.p_below(bar) / share, 1.0)
        wish = None
        if spare and (too_early or self._chance_to_settle(found, size, spare) >= HOPELESS):
            needed = found.cases * (_EARLY_Z * found.error / (abs(found.mean - bar) + TINY)) ** 2
            wish = SampleRequest(
                np.full(size, min(max(needed, _FEWEST_CASES) / size, 1.0)), limit=1
            )
        fall = None
        if self._backstop and found.mean < bar:
            fall = self._backstop.assess(group, values, matrix, stage)
            wish = wish or (None if fall.cleared else fall.wish)
        fall_p = 2 * fall.p if fall else 1.0

        def explain(verdict: Verdict, level: float) -> str:
            if verdict == "fail" and fall and p > level:
                shown = self.metric.show(self._figures(found, values, inclusion, Z95)[0])
                under = f"{shown} is under the floor of {self.metric.show(self.options.bar)}."
                return f"{under} {fall.explain(verdict, level)}"
            z = z_for(level * share) if verdict == "fail" else Z95
            reason = self._explain(found, self._figures(found, values, inclusion, z), verdict, z)
            return f"{reason} {plural(late, 'timeout')} counted as over it." if late else reason

        estimate, low, high = self._figures(found, values, inclusion, Z95)
        figures = {"estimate": estimate, "bar": self.options.bar, "cases": found.cases}
        figures |= {k: v for k, v in {"low": low, "high": high}.items() if math.isfinite(v)}
        return Assessment(explain, min(p, fall_p), cleared, wish=wish, figures=figures)

    def _chance_to_settle(self, found: Rate | Mean, size: int, spare: int) -> float:
        """That the estimate ends clear of the bar once the spare cases have run."""
        bar, cases = self._threshold, min(found.cases + spare, size)
        final = found.error * math.sqrt(found.cases / cases)
        if isinstance(found, Rate):
            final = min(math.sqrt(bar * (1 - bar) / cases), found.error)
        drift = math.sqrt(max(found.error**2 - final**2, (0.3 * found.error) ** 2)) + TINY
        ends = bar + Z95 * final - found.mean, found.mean - bar + z_for(self.setting.alpha) * final
        return sum(upper_tail(distance / drift) for distance in ends)

    def _figures(
        self, found: Rate | Mean, values: Floats, inclusion: Floats, z: float
    ) -> tuple[float, float, float]:
        """The estimate and its interval, in the metric's unit."""
        if (share := self.options.quantile) and isinstance(found, Rate):
            margin = z * math.sqrt(share * (1 - share) / found.worth)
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
        bar = f"the {self.options.type} of {self.metric.show(self.options.bar)}"
        if verdict == "pass":
            bound = (
                f"lower bound, {low}, clears" if self._floor else f"upper bound, {high}, is within"
            )
            return f"{start}; the {bound} {bar}."
        if verdict == "fail":
            bound = (
                f"upper bound, {high}, is under" if self._floor else f"lower bound, {low}, is over"
            )
            return f"{start}; even the {1 - upper_tail(z):.2%} {bound} {bar}."
        return f"{start}; {low} to {high} neither proves nor refutes {bar}. {self._remedy(found)}"

    def _remedy(self, found: Rate | Mean) -> str:
        bar = self._threshold
        tail = 0.025 if found.mean >= bar else self.setting.alpha
        if isinstance(found, Rate):
            if bar >= 1:
                return "No number of cases proves 100%: use a `never` gate."
            needed = cases_to_prove(bar, found.mean, tail) * found.cases / found.worth
        else:
            needed = found.cases * (z_for(tail) * found.error / (abs(found.mean - bar) + TINY)) ** 2
        if needed > 1e6:
            return "The level is too close to the bar for more cases to settle it."
        more = math.ceil(float(f"{max(needed - found.cases, found.cases / 10, 1):.2g}"))
        return f"About {plural(more, 'more case')} would settle it."
