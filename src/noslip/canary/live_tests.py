"""Each kind of gate on one group of live conversations: what they show, and in what words."""

from typing import Any

from noslip.core.records import Metric
from noslip.core.results import Verdict
from noslip.core.text import plural
from noslip.gates.base import Assessment, GateOptions
from noslip.gates.level import FloorOptions, LevelOptions
from noslip.gates.regression import MISS_RATE, RegressionOptions
from noslip.stats.anytime import Contest, Level, Slide, margin

_PAST_SHARE = 0.1  # of a regression gate's alpha, for the time after the old deployment has gone
_LEVEL_MISS_RATE = 0.025  # one end of a 95% interval
# A quantity has no range, and a bet needs one: values count up to this many times the usual one.
_HEADROOM = 4
_WARM_UP = 20  # values that show what is usual, and are not tested


def _odds(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


class LiveTest:
    def __init__(self) -> None:
        self.count = self.missing = 0  # conversations of the new deployment

    def add(self, value: float | None, *, new: bool) -> None:
        """`value` is in the metric's own unit, or None when it could not be measured."""
        if new:
            self.count += value is not None
            self.missing += value is None

    def finish(self) -> None:
        """No more traffic will come."""

    def finding(self) -> Assessment:
        raise NotImplementedError


def start_trial(
    gate: GateOptions, metric: Metric, alpha: float, previous: str | None, overshoot: float = 0.0
) -> LiveTest:
    """`overshoot` is how far outside the metric's range a corrected score may lie, in ranges."""
    if isinstance(gate, RegressionOptions):
        return RegressionTrial(gate, metric, alpha, previous)
    return LevelTrial(gate, metric, overshoot) if isinstance(gate, LevelOptions) else NeverTrial()


class NeverTrial(LiveTest):
    """Counts what was checked. Violations do not wait for their conversation to end."""

    def finding(self) -> Assessment:
        reason = f"None in {plural(self.count, 'conversation')}."
        return Assessment(lambda *_: reason, cleared=self.count > 0, figures={"cases": self.count})


class LevelTrial(LiveTest):
    """Every form is tested as "the mean of a score in 0..1 is over a bar"."""

    def __init__(self, options: LevelOptions, metric: Metric, overshoot: float) -> None:
        super().__init__()
        self._options, self._metric, self._overshoot = options, metric, overshoot
        self._floor = isinstance(options, FloorOptions)
        low, high = metric.bounds or (0.0, _HEADROOM * abs(options.bar) or 1.0)
        self._worst, self._best = (low, high) if self._floor else (high, low)
        if share := options.quantile:
            self._test = Level(1 - share if self._floor else share)
        else:
            self._test = Level(self._score(options.bar), overshoot)

    def _score(self, value: float) -> float:
        if self._options.quantile:
            return float(value >= self._options.bar if self._floor else value <= self._options.bar)
        score = (value - self._worst) / (self._best - self._worst)
        return min(max(score, -self._overshoot), 1 + self._overshoot)

    def _natural(self, score: float) -> float:
        return self._worst + min(max(score, 0.0), 1.0) * (self._best - self._worst)

    def add(self, value: float | None, *, new: bool) -> None:
        super().add(value, new=new)
        if new:
            self._test.add(None if value is None else self._score(value))

    def finding(self) -> Assessment:
        test, options = self._test, self._options
        cleared = test.p_over <= _LEVEL_MISS_RATE
        figures: dict[str, Any] = {"bar": options.bar, "cases": self.count}
        if self.count and not options.quantile:
            mean, reach = test.scores.mean, margin(test.scores.variance, self.count)
            ends = max(mean - reach, test.bar if cleared else 0.0), mean + reach
            low, high = sorted(map(self._natural, ends))
            figures |= {"estimate": self._natural(mean), "low": low, "high": high}
        return Assessment(self._explain, test.p_under, cleared, figures=figures)

    def _explain(self, verdict: Verdict, level: float) -> str:
        test, options, show = self._test, self._options, self._metric.show
        bar = f"the {options.type} of {show(options.bar)}"
        mean, where = test.scores.mean, plural(self.count, "conversation")
        if verdict == "fail" and mean >= test.bar:
            mean, where = test.lately.mean, f"the last {plural(test.lately.count, 'conversation')}"
        start = f"{show(self._natural(mean))} on {where}"
        if options.quantile:
            start = f"{mean:.1%} of {where} kept to {show(options.bar)}"
            bar = f"the {test.bar:.0%} that the {options.type} asks for"
        if verdict == "fail":
            return f"{start}; noise does not explain missing {bar} ({_odds(test.p_under)})."
        if verdict == "pass":
            return f"{start}, which proves {bar}."
        return f"{start}, which neither proves nor refutes {bar}."


class RegressionTrial(LiveTest):
    """Against the previous deployment while there is one, and else against the new one's past."""

    def __init__(
        self, options: RegressionOptions, metric: Metric, alpha: float, previous: str | None
    ) -> None:
        super().__init__()
        self._options, self._metric, self._previous = options, metric, previous
        self._past_share = 1.0 if previous is None else _PAST_SHARE
        self._contest = Contest(options.to_detect, relative=metric.bounds is None)
        gap = options.to_detect / (1 if metric.bounds else _HEADROOM)
        self._slide = Slide(gap, alpha * self._past_share)
        self._worst, self._best = metric.bounds or (0.0, 0.0)
        self._first: list[float] = []

    def add(self, value: float | None, *, new: bool) -> None:
        super().add(value, new=new)
        if self._worst == self._best:
            self._first += [] if value is None else [value]
            if len(self._first) == _WARM_UP:
                self._worst = max(_HEADROOM * sum(self._first) / _WARM_UP, *self._first) or 1.0
            return
        score = None
        if value is not None:
            score = min(max((value - self._worst) / (self._best - self._worst), 0.0), 1.0)
        if self._previous is not None:
            self._contest.add(score, new=new)
        if new and (self._previous is None or self._contest.alone):
            self._slide.add(score)

    def finish(self) -> None:
        self._contest.finish()

    def finding(self) -> Assessment:
        contest, slide = self._contest, self._slide
        slid = slide.drop / (1.0 if self._metric.bounds else max(1 - slide.held, 1e-9))
        p_past = self._if_material(slide.p / self._past_share, slid)
        drop = contest.drop / contest.unit
        p = self._if_material(contest.p_worse / (1 - _PAST_SHARE), drop)
        if p_past < min(p, 0.05):
            return self._fallen_from_its_past(slid, p_past)
        if not contest.compared:
            return self._without_comparison()
        cleared, detect = contest.p_close <= MISS_RATE, self._options.to_detect
        reach = min(contest.drop_margin / contest.unit, 1.0)
        most = max(min(drop + reach, detect), drop) if cleared else drop + reach
        ends = [drop - reach, most]
        if self._metric.bounds:
            ends = [min(max(end, contest.baseline - 1), contest.baseline) for end in ends]
        low, high = sorted(self._sign * end for end in ends)
        moved = self._moved(drop, f"{self._previous}'s", contest.baseline)
        size = self._metric.show_change(detect)
        noun = "drop" if self._metric.higher_is_better else "rise"

        def explain(verdict: Verdict, level: float) -> str:
            if verdict == "fail":
                return f"{moved}, which noise does not explain ({_odds(p)})."
            return f"{moved}; a {noun} of {size} is {'' if cleared else 'not yet '}ruled out."

        figures = self._figures(drop, contest.baseline) | {"low": low, "high": high}
        return Assessment(explain, p, cleared, figures=figures)

    def _if_material(self, p: float, drop: float) -> float:
        return min(p, 1.0) if drop > 1e-9 and drop >= self._options.min_effect - 1e-9 else 1.0

    def _fallen_from_its_past(self, drop: float, p: float) -> Assessment:
        moved = self._moved(drop, "its own earlier", self._slide.held)
        start = f"{moved} over the last {plural(self._slide.lately.count, 'conversation')}"

        def explain(verdict: Verdict, level: float) -> str:
            noise = "does not explain" if verdict == "fail" else "may still explain"
            return f"{start}, which noise {noise} ({_odds(p)})."

        figures = self._figures(drop, self._slide.held) | {"reference": "anchor"}
        return Assessment(explain, p, figures=figures)

    def _without_comparison(self) -> Assessment:
        reason = f"Too little traffic so far to compare with {self._previous}."
        if self._previous is None:
            reason = (
                f"No fall from its own past in {plural(self.count, 'conversation')}, and there "
                "is no previous deployment to compare with."
            )
        return Assessment(lambda *_: reason, figures={"cases": self.count})

    @property
    def _sign(self) -> int:
        return -1 if self._metric.higher_is_better else 1

    def _natural(self, score: float) -> float:
        return self._worst + score * (self._best - self._worst)

    def _moved(self, drop: float, whose: str, level: float) -> str:
        start = f"{whose} {self._metric.show(self._natural(level))}"
        if abs(drop) < 0.0005:
            return f"Level with {start}"
        direction = "Up" if drop * self._sign > 0 else "Down"
        return f"{direction} {self._metric.show_change(abs(drop))} from {start}"

    def _figures(self, drop: float, level: float) -> dict[str, Any]:
        return {
            "estimate": self._sign * drop + 0.0,
            "bar": self._sign * self._options.to_detect,
            "min_effect": self._sign * self._options.min_effect,
            "baseline": self._natural(level),
            "cases": self.count,
        }
