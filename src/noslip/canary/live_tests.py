"""Each kind of gate as an anytime-valid test on one group of live conversations."""

from typing import Any

from noslip.core.records import Metric
from noslip.core.results import Verdict
from noslip.core.text import plural
from noslip.gates.base import Assessment, GateOptions
from noslip.gates.explanation import MetricChange, show_p, within_range
from noslip.gates.level import LevelOptions
from noslip.gates.never import NeverOptions
from noslip.gates.regression import MISS_RATE, RegressionOptions
from noslip.stats.anytime import DeclineTest, OneSampleTest, TwoSampleTest, margin

_DECLINE_SHARE = 0.1  # of a regression gate's alpha, for the time after the old deployment has gone
_LEVEL_MISS_RATE = 0.025  # one end of a 95% interval
# The tests need bounded scores, so a quantity is clipped at this many times its usual value.
_CLIP_AT = 4
_WARM_UP = 20  # values that show what is usual, and are not tested


class LiveTest:
    """Counts conversations. That is all for `never`, whose violations are stored as they occur."""

    def __init__(self) -> None:
        self.count = self.missing = 0  # conversations of the new deployment

    def add(self, value: float | None, *, new: bool) -> None:
        """`value` is in the metric's own unit, or None when it could not be measured."""
        if new:
            self.count += value is not None
            self.missing += value is None

    def finish(self) -> None:
        """No more traffic will come."""

    def assess(self) -> Assessment:
        reason = f"None in {plural(self.count, 'conversation')}."
        return Assessment(reason, cleared=self.count > 0, figures={"cases": self.count})


def has_live_test(gate: GateOptions) -> bool:
    return isinstance(gate, RegressionOptions | LevelOptions | NeverOptions)


def start_live_test(
    gate: GateOptions, metric: Metric, alpha: float, previous: str | None, overshoot: float = 0.0
) -> LiveTest:
    """`overshoot` is how far outside the metric's range a corrected score may lie, in ranges."""
    if isinstance(gate, RegressionOptions):
        return LiveRegressionTest(gate, metric, alpha, previous)
    return LiveLevelTest(gate, metric, overshoot) if isinstance(gate, LevelOptions) else LiveTest()


class LiveLevelTest(LiveTest):
    """Every form is tested as "the mean of a score in 0..1 is over a bar"."""

    def __init__(self, options: LevelOptions, metric: Metric, overshoot: float) -> None:
        super().__init__()
        self._options, self._metric, self._overshoot = options, metric, overshoot
        low, high = metric.bounds or (0.0, _CLIP_AT * abs(options.bar) or 1.0)
        self._worst, self._best = (low, high) if options.is_floor else (high, low)
        if share := options.share_within:
            self._test = OneSampleTest(share)
        else:
            self._test = OneSampleTest(self._score(options.bar), overshoot)

    def _score(self, value: float) -> float:
        if self._options.quantile:
            return float(self._options.is_within(value))
        score = (value - self._worst) / (self._best - self._worst)
        return min(max(score, -self._overshoot), 1 + self._overshoot)

    def _natural(self, score: float) -> float:
        return self._worst + min(max(score, 0.0), 1.0) * (self._best - self._worst)

    def add(self, value: float | None, *, new: bool) -> None:
        super().add(value, new=new)
        if new:
            self._test.add(None if value is None else self._score(value))

    def assess(self) -> Assessment:
        test, options = self._test, self._options
        cleared = test.over.p <= _LEVEL_MISS_RATE
        figures: dict[str, Any] = {"bar": options.bar, "cases": self.count}
        if self.count and not options.quantile:
            mean, half_width = test.scores.mean, margin(test.scores.variance, self.count)
            ends = max(mean - half_width, test.threshold if cleared else 0.0), mean + half_width
            low, high = sorted(map(self._natural, ends))
            figures |= {"estimate": self._natural(mean), "low": low, "high": high}
        return Assessment(self._explain, test.under.p, cleared, figures=figures)

    def _explain(self, verdict: Verdict, alpha: float) -> str:
        test, options, show = self._test, self._options, self._metric.show
        bar = options.describe(self._metric)
        mean, where = test.scores.mean, plural(self.count, "conversation")
        if verdict == "fail" and mean >= test.threshold:
            mean, where = test.recent.mean, f"the last {plural(test.recent.count, 'conversation')}"
        start = f"{show(self._natural(mean))} on {where}"
        if options.quantile:
            start = f"{mean:.1%} of {where} kept to {show(options.bar)}"
            bar = f"the {test.threshold:.0%} that the {options.type} asks for"
        if verdict == "fail":
            return f"{start}; noise does not explain missing {bar} ({show_p(test.under.p)})."
        if verdict == "pass":
            return f"{start}, which proves {bar}."
        return f"{start}, which neither proves nor refutes {bar}."


class LiveRegressionTest(LiveTest):
    """Against the previous deployment while there is one, else against its own earlier level."""

    def __init__(
        self, options: RegressionOptions, metric: Metric, alpha: float, previous: str | None
    ) -> None:
        super().__init__()
        self._options, self._metric, self._previous = options, metric, previous
        self._arms = TwoSampleTest(options.to_detect, relative=metric.bounds is None)
        self._decline_share = 1.0 if previous is None else _DECLINE_SHARE
        effect = options.to_detect / (1 if metric.bounds else _CLIP_AT)
        self._decline = DeclineTest(effect, alpha * self._decline_share)
        self._worst, self._best = metric.bounds or (0.0, 0.0)
        self._warm_up: list[float] = []

    def add(self, value: float | None, *, new: bool) -> None:
        super().add(value, new=new)
        if self._worst == self._best:
            self._warm_up += [] if value is None else [value]
            if len(self._warm_up) == _WARM_UP:
                self._worst = max(_CLIP_AT * sum(self._warm_up) / _WARM_UP, *self._warm_up) or 1.0
            return
        score = None
        if value is not None:
            score = min(max((value - self._worst) / (self._best - self._worst), 0.0), 1.0)
        if self._previous is not None:
            self._arms.add(score, new=new)
        if new and (self._previous is None or self._arms.old_arm_ended):
            self._decline.add(score)

    def finish(self) -> None:
        self._arms.finish()

    def assess(self) -> Assessment:
        arms, decline = self._arms, self._decline
        declined = decline.drop / (1.0 if self._metric.bounds else max(1 - decline.peak, 1e-9))
        p_decline = self._p_if_large_enough(decline.p / self._decline_share, declined)
        drop = arms.drop / arms.unit
        p = self._p_if_large_enough(arms.worse.p / (1 - _DECLINE_SHARE), drop)
        if p_decline < min(p, 0.05):
            return self._declined(declined, p_decline)
        if not arms.compared:
            return self._without_comparison()
        cleared, detect = arms.non_inferior.p <= MISS_RATE, self._options.to_detect
        half_width = min(arms.drop_margin / arms.unit, 1.0)
        high = drop + half_width
        interval = [drop - half_width, max(min(high, detect), drop) if cleared else high]
        if self._metric.bounds:
            interval = [within_range(end, arms.baseline) for end in interval]
        change = self._change(drop, f"{self._previous}'s", arms.baseline)

        def explain(verdict: Verdict, alpha: float) -> str:
            if verdict == "fail":
                return change.significance(p)
            return change.ruled_out(cleared=cleared)

        return Assessment(explain, p, cleared, figures=change.figures(self.count, interval))

    def _p_if_large_enough(self, p: float, drop: float) -> float:
        return min(p, 1.0) if drop > 1e-9 and drop >= self._options.min_effect - 1e-9 else 1.0

    def _declined(self, drop: float, p: float) -> Assessment:
        change = self._change(drop, "its own earlier", self._decline.peak)
        when = f" over the last {plural(self._decline.recent.count, 'conversation')}"

        def explain(verdict: Verdict, alpha: float) -> str:
            return change.significance(p, significant=verdict == "fail", when=when)

        return Assessment(explain, p, figures=change.figures(self.count) | {"reference": "anchor"})

    def _without_comparison(self) -> Assessment:
        reason = f"Too little traffic so far to compare with {self._previous}."
        if self._previous is None:
            reason = (
                f"No fall from its own past in {plural(self.count, 'conversation')}, and there "
                "is no previous deployment to compare with."
            )
        return Assessment(reason, figures={"cases": self.count})

    def _change(self, drop: float, source: str, score: float) -> MetricChange:
        options, level = self._options, self._worst + score * (self._best - self._worst)
        return MetricChange(
            self._metric, drop, source, level, options.min_effect, options.to_detect
        )
