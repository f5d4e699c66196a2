"""The sentences and figures of a regression gate, which runs and the canary share."""

import math
from typing import Any, NamedTuple

from noslip.core.records import Metric


def show_p(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def round_count(count: float, *, up: bool = False) -> int:
    """To two significant digits, and at least 1."""
    rounded = float(f"{max(count, 1):.2g}")
    return math.ceil(rounded) if up else int(rounded + 0.5)


class MetricChange(NamedTuple):
    """Sizes are positive for the worse, as shares of a score's range or of a quantity's level."""

    metric: Metric
    drop: float
    source: str  # whose level it is measured from, as in "the anchor's"
    level: float  # in the metric's unit
    min_effect: float
    detect: float
    accepted: float = 0.0

    def __str__(self) -> str:
        size, start = self.metric.show_change, f"{self.source} {self.metric.show(self.level)}"
        direction = "Up" if self._signed(self.drop) > 0 else "Down"
        moved = (
            f"{direction} {size(abs(self.drop))} from" if abs(self.drop) >= 5e-4 else "Level with"
        )
        return f"{moved} {start}" + (
            f", with {size(self.accepted)} accepted" if self.accepted else ""
        )

    @property
    def noun(self) -> str:
        noun = "drop" if self.metric.higher_is_better else "rise"
        return f"further {noun}" if self.accepted else noun

    def significance(self, p: float, *, significant: bool = True, when: str = "") -> str:
        explains = "does not explain" if significant else "may still explain"
        return f"{self}{when}, which noise {explains} ({show_p(p)})."

    def ruled_out(self, *, cleared: bool = True) -> str:
        size = self.metric.show_change(self.detect)
        return f"{self}; a {self.noun} of {size} is {'' if cleared else 'not yet '}ruled out."

    def figures(self, cases: int, interval: list[float] | None = None) -> dict[str, Any]:
        """Fields of `GateResult`. `interval` holds the confidence bounds of the drop."""
        return {
            "estimate": self._signed(self.drop) + 0.0,
            "bar": self._signed(self.detect + self.accepted),
            "min_effect": self._signed(self.min_effect + self.accepted),
            "baseline": self.level,
            "cases": cases,
        } | dict(zip(("low", "high"), sorted(map(self._signed, interval or ())), strict=False))

    def _signed(self, drop: float) -> float:
        return -drop if self.metric.higher_is_better else drop


def within_range(drop: float, baseline: float) -> float:
    """An estimated drop may overshoot, but a score cannot leave 0..1."""
    return min(max(drop, baseline - 1), baseline)
