"""`regression`: did these cases get worse than the baseline's window, or than its anchor?"""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from noslip.errors import NoslipError
from noslip.gates.base import (
    HOPELESS,
    AggregateOptions,
    Finding,
    Gate,
    Group,
    Setting,
    Stage,
    Wish,
    undecided,
)
from noslip.gates.board import Board, natural, oriented
from noslip.gates.comparison import CLEARING_Z, Comparison, Explanation
from noslip.gates.past import Reference
from noslip.records import Metric
from noslip.results import Verdict
from noslip.stats.basics import TINY, Floats, Moments, upper_tail, z_for
from noslip.stats.drop import Drop, paired_drop, sampling_rates, unpaired_drop, without_rare_gains
from noslip.stats.forecast import Forecast

MISS_RATE = 0.09  # the most often that a drop of `detect` passes early
CLEARING_ODDS = -math.log(MISS_RATE)
# Of alpha. They add up to more than 1 because a run that reaches its last look undecided is one
# in which the running test had too few samples to spend its share.
_RUNNING_SHARE, _LAST_LOOK_SHARE = 0.9, 0.5
_ANCHOR_SHARE = 0.3


class RegressionOptions(AggregateOptions, frozen=True, kw_only=True):
    type: str = "regression"
    min_effect: Annotated[float, Meta(ge=0)] = 0.02
    detect: Annotated[float, Meta(gt=0)] | None = None

    @property
    def to_detect(self) -> float:
        return self.detect or (0.05 if self.min_effect <= 0.05 else 2 * self.min_effect)

    def check(self, metric: Metric) -> None:
        super().check(metric)
        if metric.bounds and max(self.min_effect, self.detect or 0) > 1:
            raise NoslipError("min_effect and detect are fractions: write 5 points as 0.05.")
        if self.to_detect < self.min_effect:
            raise NoslipError("detect cannot be less than min_effect, the least drop that fails.")


class RegressionGate(Gate):
    options: RegressionOptions

    def __init__(self, options: RegressionOptions, metric: Metric, setting: Setting) -> None:
        super().__init__(options, metric, setting)
        # By group. They rest on the baseline alone, so they serve every look.
        self._pasts: dict[str | None, dict[Reference, Forecast]] = {}
        self._wishes: dict[tuple[str | None, bool], Wish] = {}

    def _references(self, group: Group) -> dict[Reference, Forecast]:
        """The window, and the anchor where it is higher. Empty if neither knows these cases."""
        if group.label not in self._pasts:
            found = self.setting.past.forecasts(self.metric, self.tries)
            pasts = {reference: past.take(group.cases) for reference, past in found.items()}
            window, anchor = pasts.get("window"), pasts.get("anchor")
            if window is None or not window.known.any():
                pasts = {}
            elif anchor and not _is_higher(anchor, window, self._absolute(window) / 10):
                del pasts["anchor"]
            self._pasts[group.label] = pasts
        return self._pasts[group.label]

    def assess(self, group: Group, values: Floats, board: Board, stage: Stage) -> Finding:
        values = oriented(self.metric, values)
        if self.tries:
            values = self.tries.blocks(values)
        if not (pasts := self._references(group)):
            return self._without_pairs(group, values, stage)
        inclusion, spare = board.inclusion[group.cases], stage.spare(board, group.cases)
        # A case that ran and gave no score (it does not apply, say) is not among those compared.
        eligible = ~np.isnan(values).all(1) | (~board.taken[group.cases].any(1) & (inclusion < 1))
        comparisons = []
        for reference, past in pasts.items():
            shared = past.known & eligible
            known, scores, chances = past.take(shared), values[shared], inclusion[shared]
            if drop := paired_drop(known, scores, chances):
                share = {"window": 1 - _ANCHOR_SHARE, "anchor": _ANCHOR_SHARE}[reference]
                share = share if len(pasts) > 1 else 1.0
                found = self._compare(reference, drop, group, stage, spare, share)
                if stage.sequential and drop.estimate < 0 and not found.cleared:
                    # An agent that improved must not cost more calls than one that did not.
                    modest = without_rare_gains(known, scores, chances)
                    again = paired_drop(known, modest, chances) or drop
                    cleared = self._compare(reference, again, group, stage, spare, share).cleared
                    found = found._replace(cleared=cleared)
                comparisons.append(found)
        if not comparisons:
            wish = self._wish(group, suspicious=False) if spare else None
            return undecided("No case that the baseline knows was scored.", wish)
        # The one that is closest to failing, else one that is still open.
        chosen = min(comparisons, key=lambda c: (min(c.p, 0.05), c.cleared))
        cleared = all(comparison.cleared for comparison in comparisons)
        wish = None
        if spare and self._chance_to_settle(chosen.drop, spare) >= HOPELESS:
            wish = self._wish(group, suspicious=chosen.drop.estimate > self.options.to_detect / 2)
        return self._finding(chosen, cleared, wish)

    def _without_pairs(self, group: Group, values: Floats, stage: Stage) -> Finding:
        past, now = self.setting.past, Moments.of(values)
        before = (
            past.unpaired(self.metric) if group.label is None and not self.tries else np.empty(0)
        )
        if min(len(before), (now.n > 0).sum()) > 1:
            bounded = self.metric.bounds is not None
            drop = unpaired_drop(before, now.mean[now.n > 0], bounded=bounded)
            chosen = self._compare("window", drop, group, Stage(share=stage.share), 0, 1.0)
            return self._finding(chosen, chosen.cleared, None)
        reason = (
            f"The baseline has no {self.metric.name} for these cases until the next promotion."
            if past.exists
            else "There is no baseline yet: `noslip promote` makes one from a full run."
        )
        return Finding(lambda *_: reason, skipped=True)

    def _compare(
        self, reference: Reference, drop: Drop, group: Group, stage: Stage, spare: int, share: float
    ) -> Comparison:
        if self.metric.bounds is None:
            drop = drop.over(abs(drop.baseline) or abs(drop.estimate) or 1.0)
        accepted = self._allowance(group)
        drop, detect = drop.less(accepted), self.options.to_detect
        last = not stage.sequential or not spare
        cleared = (last and drop.at_most(CLEARING_Z) < detect) or (
            stage.sequential and drop.rules_out(detect, MISS_RATE)
        )
        p = 1.0
        if drop.estimate > 1e-9 and drop.estimate >= self.options.min_effect - 1e-9:
            wary = drop.cautious()
            if not stage.sequential:
                p = wary.fixed_p() / stage.share
            else:
                p = wary.running_p(detect) / _RUNNING_SHARE
                p = min(p, wary.fixed_p() / _LAST_LOOK_SHARE) if last else p
            p = max(p, wary.reshuffle_p()) / share
        return Comparison(reference, drop, accepted, min(p, 1.0), cleared)

    def _allowance(self, group: Group) -> float:
        """The mean over its cases of the most that was accepted for each."""
        dataset = self.setting.dataset
        accepted = [a for a in self.setting.past.allowances if a.metric == self.metric.name]
        implied = np.zeros(len(dataset))
        for allowance in accepted:
            members = (
                dataset.groups(allowance.by).get(allowance.slice or "", []) if allowance.by else ...
            )
            implied[members] = np.maximum(implied[members], allowance.drop)
        return float(implied[group.cases].mean()) if accepted else 0.0

    def _absolute(self, window: Forecast) -> float:
        """`detect` on the metric's own scale."""
        scale = 1.0 if self.metric.bounds else abs(float(window.mean[window.known].mean()))
        return self.options.to_detect * (scale or 1.0)

    def _wish(self, group: Group, *, suspicious: bool) -> Wish:
        if (group.label, suspicious) not in self._wishes:
            window = self._references(group)["window"]
            known, visits = window.take(window.known), np.zeros(len(window.n))
            rates = sampling_rates(known, self._absolute(window), suspicious=suspicious)
            visits[window.known] = rates * CLEARING_ODDS
            self._wishes[group.label, suspicious] = Wish(visits)
        return self._wishes[group.label, suspicious]

    def _chance_to_settle(self, drop: Drop, spare: int) -> float:
        """That the estimate ends past either threshold once every spare sample is in."""
        shrink = drop.samples / (drop.samples + spare)
        open_now = max(drop.error**2 - drop.lasting, 0.0)
        final = drop.lasting + open_now * shrink
        detect = self.options.to_detect
        passing = detect - CLEARING_Z * math.sqrt(final + detect * drop.slip * shrink)
        failing = max(self.options.min_effect, z_for(self.setting.alpha) * math.sqrt(final))
        drift = math.sqrt((open_now + drop.slip**2) * (1 - shrink)) + TINY
        ends = drop.estimate - passing, failing - drop.estimate
        return sum(upper_tail(distance / drift) for distance in ends)

    def _finding(self, chosen: Comparison, cleared: bool, wish: Wish | None) -> Finding:
        drop, detect = chosen.drop, self.options.to_detect
        sign = -1 if self.metric.higher_is_better else 1
        # A running test rules `detect` out a little before the 95% bound passes it.
        most = min(drop.at_most(), detect) if chosen.cleared else drop.at_most()
        ends = [drop.at_least() + chosen.accepted, most + chosen.accepted]
        if self.metric.bounds:
            ends = [min(max(end, drop.baseline - 1), drop.baseline) for end in ends]
        low, high = sorted(sign * end for end in ends)
        figures = {
            "estimate": sign * (drop.estimate + chosen.accepted) + 0.0,
            "low": low,
            "high": high,
            "bar": sign * (detect + chosen.accepted),
            "min_effect": sign * (self.options.min_effect + chosen.accepted),
            "baseline": natural(self.metric, drop.baseline),
            "reference": chosen.reference,
            "cases": drop.cases,
        }

        def explain(verdict: Verdict, level: float) -> str:
            return Explanation(self.metric, self.options.min_effect, detect).of(
                chosen, verdict, level
            )

        return Finding(explain, chosen.p, cleared, wish=wish, figures=figures)


def _is_higher(anchor: Forecast, window: Forecast, negligible: float) -> bool:
    """An anchor that is level with the window, but for noise, would only cost a second test."""
    shared = anchor.known & window.known
    if not shared.any():
        return False
    gap = float((anchor.mean - window.mean)[shared].mean())
    variance = sum(float((past.noise / past.n.clip(1))[shared].sum()) for past in (anchor, window))
    return gap > min(math.sqrt(variance) / shared.sum(), negligible) + 1e-9
