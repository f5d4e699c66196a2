"""A run held against one reference, and that in a sentence."""

from typing import NamedTuple

from noslip.core.records import Metric
from noslip.core.results import ReferenceName, Verdict
from noslip.core.text import plural
from noslip.gates.score_matrix import natural
from noslip.stats.basics import z_for
from noslip.stats.drop import Drop

CLEARING_Z = z_for(0.05)  # rules a drop out when the number of samples is fixed
_SOURCES = {
    "window": "the baseline's",
    "anchor": "the anchor's",
    "latest": "the last promoted run's",
}


class ReferenceComparison(NamedTuple):
    reference: ReferenceName
    drop: Drop  # beyond what was accepted
    accepted: float
    p: float
    cleared: bool
    may_fail: bool = True  # False when the reference may be one lucky night
    by_load: bool = False  # a provider's load could explain it, however many samples showed it


def possible(metric: Metric, drop: Drop, size: float) -> float:
    """A weighted estimate may overshoot, but a score cannot leave its range."""
    if metric.bounds is None:
        return max(size, -1.0)
    return min(max(size, drop.baseline - 1), drop.baseline)


class Explanation(NamedTuple):
    metric: Metric
    min_effect: float
    detect: float

    def of(self, chosen: ReferenceComparison, verdict: Verdict, level: float) -> str:
        drop, size = chosen.drop, self.metric.show_change
        change = possible(self.metric, drop, drop.estimate + chosen.accepted)
        worse, better, noun = (
            ("Down", "Up", "drop") if self.metric.higher_is_better else ("Up", "Down", "rise")
        )
        start = (
            f"{_SOURCES[chosen.reference]} {self.metric.show(natural(self.metric, drop.baseline))}"
        )
        moved = f"{worse if change > 0 else better} {size(abs(change))} from {start}"
        if abs(change) < 0.0005:
            moved = f"Level with {start}"
        if chosen.accepted:
            moved += f", with {size(chosen.accepted)} accepted"
            noun = f"further {noun}"
        if verdict == "fail":
            odds = "p < 0.0001" if chosen.p < 1e-4 else f"p = {chosen.p:.2g}"
            return f"{moved}, which noise does not explain ({odds})."
        if verdict == "pass":
            return f"{moved}; a {noun} of {size(self.detect)} is ruled out."
        if not chosen.may_fail:
            return f"{moved}. That run stood far above the others, and may have been luck."
        if chosen.by_load and drop.estimate >= self.detect:
            return f"{moved}, which the provider's load may explain. More promoted runs would tell."
        most = drop.at_most(CLEARING_Z)
        bounded = (
            f"only a {noun} over {size(most)}"
            if most < (drop.baseline if self.metric.bounds else 1)
            else f"no {noun}"
        )
        return f"{moved}; {bounded} is ruled out. {self._remedy(drop, level)}"

    def _remedy(self, drop: Drop, level: float) -> str:
        """What would settle the gate if the estimate held."""
        to_pass = max(self.detect - drop.estimate, 0) / CLEARING_Z
        to_fail = drop.estimate / z_for(level) if drop.estimate >= self.min_effect else 0
        enough = max(to_pass, to_fail) ** 2
        now = drop.error**2 + (self.detect * drop.slip if to_pass > to_fail else 0)
        if enough > 1.5 * drop.lasting:
            calls = drop.samples * ((now - drop.lasting) / (enough - drop.lasting) - 1)
            return f"About {plural(_rounded(calls, drop.samples), 'more call')} would settle it."
        if enough > 1.5 * drop.night:
            cases = drop.cases * ((now - drop.night) / (enough - drop.night) - 1)
            return f"About {plural(_rounded(cases, drop.cases), 'more case')} would settle it."
        return "Whole runs vary by too much for more cases or calls to settle it."


def _rounded(more: float, so_far: int) -> int:
    return int(float(f"{max(more, so_far / 4, 1):.2g}") + 0.5)
