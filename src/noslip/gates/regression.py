"""`regression`: did these cases get worse than the baseline's window, or than its anchor?"""

import math
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.records import Metric
from noslip.core.results import Cause, Coverage, ReferenceName, Verdict
from noslip.datasets.dataset import Dataset
from noslip.gates.base import (
    HOPELESS,
    SMALLEST_GROUP,
    AggregateOptions,
    Assessment,
    Gate,
    GateContext,
    Group,
    SampleRequest,
    Shortfall,
    Stage,
    undecided,
)
from noslip.gates.coverage import too_many_new
from noslip.gates.explanation import CLEARING_Z, Explanation, ReferenceComparison, possible
from noslip.gates.score_matrix import ScoreMatrix, natural, oriented
from noslip.stats.basics import TINY, Floats, Mask, Moments, upper_tail, z_for
from noslip.stats.drop import Drop, paired_drop, sampling_rates, unpaired_drop, without_rare_gains
from noslip.stats.forecast import Forecast
from noslip.stats.load import p_of_load

MISS_RATE = 0.09  # the most often that a drop of `detect` passes early
CLEARING_ODDS = -math.log(MISS_RATE)
# Of alpha. They add up to more than 1 because a run that reaches its last look undecided is one
# in which the running test had too few samples to spend its share.
_RUNNING_SHARE, _LAST_LOOK_SHARE = 0.9, 0.5
_FURTHER_SHARE = 0.3  # for each reference beside the window
_STEP_Z = 3.5  # this far above the window, the last promoted run is a reference of its own
_MOST_LUCK = 0.2  # a gain that one night of unchanged code may owe to chance
_AUDITS_TO_RULE_OUT = 5  # over `detect`: as many as can clear a gate in spite of an error or two
# Smaller changes of latency than these are a provider's everyday ones.
LATENCY_DEFAULTS = {"min_effect": 0.2, "detect": 0.5}


class RegressionOptions(AggregateOptions, frozen=True, kw_only=True):
    type: str = "regression"
    min_effect: Annotated[float, Meta(ge=0)] = 0.02
    detect: Annotated[float, Meta(gt=0)] | None = None

    @property
    def to_detect(self) -> float:
        return self.detect or (0.05 if self.min_effect <= 0.05 else 2 * self.min_effect)

    def smallest_group(self, dataset: Dataset) -> int:
        """The size of the smallest group that can block."""
        sizes = [len(cases) for cases in dataset.groups(self.by).values()] if self.by else []
        return min((size for size in sizes if size >= SMALLEST_GROUP), default=len(dataset))

    def audits_needed(self, dataset: Dataset) -> float:
        """For each case, so that a drop which a cascade's stages miss can be ruled out."""
        return _AUDITS_TO_RULE_OUT / self.to_detect / self.smallest_group(dataset)

    def check(self, metric: Metric) -> None:
        super().check(metric)
        if metric.bounds and max(self.min_effect, self.detect or 0) > 1:
            raise NoslipError("min_effect and detect are fractions: write 5 points as 0.05.")
        if self.to_detect < self.min_effect:
            raise NoslipError("detect cannot be less than min_effect, the least drop that fails.")


class RegressionGate(Gate):
    failure: ClassVar[Cause] = "drop"
    options: RegressionOptions

    def __init__(self, options: RegressionOptions, metric: Metric, setting: GateContext) -> None:
        super().__init__(options, metric, setting)
        # By group. They rest on the baseline alone, so they serve every look.
        self._pasts: dict[str | None, dict[ReferenceName, Forecast]] = {}
        self._wishes: dict[tuple[str | None, bool], SampleRequest] = {}

    def _references(self, group: Group) -> dict[ReferenceName, Forecast]:
        """The window, and the anchor and last run where they are higher. Empty without history."""
        if group.label not in self._pasts:
            found = self.setting.past.forecasts(self.metric, self.tries)
            pasts = {reference: past.take(group.cases) for reference, past in found.items()}
            window, anchor = pasts.get("window"), pasts.get("anchor")
            if window is None or not window.known.any():
                pasts = {}
            elif anchor and not _adds_anything(anchor, window, self._absolute(window) / 10):
                del pasts["anchor"]
            if window and pasts and self._stepped_up(window):
                pasts["latest"] = found["window"].of_last_run().take(group.cases)
            self._pasts[group.label] = pasts
        return self._pasts[group.label]

    def _stepped_up(self, window: Forecast) -> bool:
        """A promoted gain is defended at once, long before the window or the anchor follows it."""
        gain, error = window.last_run_gain()
        level = self._scale(window)
        if gain <= max(_STEP_Z * error, self.options.min_effect * level, 1e-9):
            return False
        if not self._varies_with_load:
            return True
        return p_of_load(level / max(level - gain, TINY), window, window.run_means[:-1]) < 0.001

    @property
    def _varies_with_load(self) -> bool:
        return self.metric.name == "latency" and self.setting.past.allows_for_load

    def assess(self, group: Group, values: Floats, matrix: ScoreMatrix, stage: Stage) -> Assessment:
        values = oriented(self.metric, values)
        if self.tries:
            values = self.tries.blocks(values)
        if not (pasts := self._references(group)):
            return self._without_pairs(group, values, stage)
        spare = stage.spare(matrix, group.cases)
        found = (self._against(reference, group, values, matrix, stage) for reference in pasts)
        if not (comparisons := list(filter(None, found))):
            wish = self._wish(group, suspicious=False) if spare else None
            return undecided("No case that the baseline knows was scored.", wish)
        # The one that is closest to failing, else one that is still open.
        chosen = min(comparisons, key=lambda c: (min(c.p, 0.05), c.cleared))
        cleared = all(comparison.cleared for comparison in comparisons)
        wish = None
        if spare and self._chance_to_settle(chosen.drop, spare) >= HOPELESS:
            wish = self._wish(group, suspicious=chosen.drop.estimate > self.options.to_detect / 2)
        if not chosen.may_fail and chosen.drop.at_least() > self.options.to_detect:
            wish = None
        best = max(comparison.drop.baseline for comparison in comparisons)
        if cleared and self.metric.bounds and group.label is None and best < self.options.to_detect:
            level = self.metric.show(natural(self.metric, best))
            reason = (
                f"The baseline is at {level}, so it could not show a drop. Promote a sound run."
            )
            return replace(
                self._finding(chosen, False, None),
                explain=lambda *_: reason,
                cause="empty_baseline",
            )
        return self._finding(chosen, cleared, wish)

    def _against(
        self,
        reference: ReferenceName,
        group: Group,
        values: Floats,
        matrix: ScoreMatrix,
        stage: Stage,
    ) -> ReferenceComparison | None:
        pasts, inclusion = self._references(group), matrix.inclusion[group.cases]
        # A case that ran and gave no score (it does not apply, say) is not among those compared.
        eligible = ~np.isnan(values).all(1) | (~matrix.taken[group.cases].any(1) & (inclusion < 1))
        shared = pasts[reference].known & eligible
        known, scores, chances = pasts[reference].take(shared), values[shared], inclusion[shared]
        share = 1 - _FURTHER_SHARE * (len(pasts) - 1) if reference == "window" else _FURTHER_SHARE
        spare = stage.spare(matrix, group.cases)

        def compare(scores: Floats) -> ReferenceComparison | None:
            if not (drop := paired_drop(known, scores, chances)):
                return None
            drop = self._with_audits(drop, group, shared, matrix)
            return self._compare(reference, drop, group, stage, spare, share)

        found = compare(scores)
        if found and stage.sequential and found.drop.estimate + found.accepted < 0:
            # An agent that improved must not cost more calls than one that did not.
            again = None if found.cleared else compare(without_rare_gains(known, scores, chances))
            return found._replace(cleared=(again or found).cleared)
        return found

    def _with_audits(self, drop: Drop, group: Group, shared: Mask, matrix: ScoreMatrix) -> Drop:
        metric, cases = self.metric, group.cases[shared]
        if not metric.is_cascade:
            return drop
        corrections = matrix.corrections_of(metric)[cases]
        if np.isnan(corrections).all():
            return drop
        before = self.setting.past.audit(metric)
        return drop.audited(
            corrections,
            matrix.inclusion[cases],
            metric.audit,
            before.correction,
            before.samples,
        )

    def shortfall(self, coverage: Coverage) -> Shortfall | None:
        return too_many_new(coverage)

    def _without_pairs(self, group: Group, values: Floats, stage: Stage) -> Assessment:
        past, now = self.setting.past, Moments.of(values)
        before = (
            past.unpaired(self.metric) if group.label is None and not self.tries else np.empty(0)
        )
        if min(len(before), (now.n > 0).sum()) > 1:
            bounded = self.metric.bounds is not None
            drop = unpaired_drop(before, now.mean[now.n > 0], bounded=bounded)
            chosen = self._compare("window", drop, group, Stage(share=stage.share), 0, 1.0)
            return self._finding(chosen, chosen.cleared, None)
        if past.exists:
            reason = (
                f"The baseline has no {self.metric.name} for these cases until the next promotion."
            )
            return Assessment(lambda *_: reason, skipped=True, cause="no_history")
        reason = "There is no baseline yet: `noslip promote` makes one from a full run."
        return Assessment(lambda *_: reason, skipped=True, cause="no_baseline")

    def _compare(
        self,
        reference: ReferenceName,
        drop: Drop,
        group: Group,
        stage: Stage,
        spare: int,
        share: float,
    ) -> ReferenceComparison:
        if self.metric.bounds is None:
            drop = drop.over(abs(drop.baseline) or abs(drop.estimate) or 1.0)
        accepted = self._allowance(group)
        drop, detect = drop.less(accepted), self.options.to_detect
        last = not stage.sequential or not spare
        cleared = (last and drop.at_most(CLEARING_Z) < detect) or (
            stage.sequential and drop.rules_out(detect, MISS_RATE)
        )
        p, proved = 1.0, drop.less(self._unlocated_error(group))
        may_fail = reference != "latest" or self._gain_is_confirmed(group)
        if may_fail and proved.estimate > max(1e-9, self.options.min_effect - 1e-9):
            wary = proved.cautious()
            if not stage.sequential:
                p = wary.fixed_p() / stage.share
            else:
                p = wary.running_p(detect) / _RUNNING_SHARE
                p = min(p, wary.fixed_p() / _LAST_LOOK_SHARE) if last else p
            p = max(p, wary.reshuffle_p(), self._p_of_load(reference, drop, group)) / share
        by_load = self._p_of_load(reference, drop, group, exact=True) > share * self.setting.alpha
        return ReferenceComparison(
            reference, drop, accepted, min(p, 1.0), cleared, may_fail, by_load
        )

    def _gain_is_confirmed(self, group: Group) -> bool:
        """One better night of unchanged code may have been luck, and must not turn others red."""
        window = self._references(group)["window"]
        beyond_luck = window.last_run_gain()[0] > (_MOST_LUCK + 1e-9) * self._scale(window)
        return beyond_luck or self.setting.past.latest_follows_change

    def _unlocated_error(self, group: Group) -> float:
        """The baseline knows a cascade's error only for the whole suite. It may all lie here."""
        if group.label is None or not self.metric.is_cascade:
            return 0.0
        correction = self.setting.past.audit(self.metric).correction
        return max(correction, -correction * (len(self.setting.dataset) / len(group.cases) - 1))

    def _p_of_load(
        self, reference: ReferenceName, drop: Drop, group: Group, *, exact: bool = False
    ) -> float:
        """`exact` takes the estimate as it would be after any number of samples."""
        if not self._varies_with_load:
            return 0.0
        pasts = self._references(group) or {"window": self.setting.past.whole(self.metric)}
        sampling_error = math.sqrt(max(drop.error**2 - drop.lasting, 0.0))
        ratio = 1 + drop.estimate - (0.0 if exact else sampling_error)
        return p_of_load(ratio, pasts[reference], pasts["window"].run_means)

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

    def _scale(self, window: Forecast) -> float:
        """What `detect` and `min_effect` are shares of."""
        return 1.0 if self.metric.bounds else abs(float(window.mean[window.known].mean())) or 1.0

    def _absolute(self, window: Forecast) -> float:
        return self.options.to_detect * self._scale(window)

    def _wish(self, group: Group, *, suspicious: bool) -> SampleRequest:
        if (group.label, suspicious) not in self._wishes:
            window = self._references(group)["window"]
            known, visits = window.take(window.known), np.zeros(len(window.n))
            rates = sampling_rates(known, self._absolute(window), suspicious=suspicious)
            visits[window.known] = rates * CLEARING_ODDS
            self._wishes[group.label, suspicious] = SampleRequest(visits)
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

    def _finding(
        self, chosen: ReferenceComparison, cleared: bool, wish: SampleRequest | None
    ) -> Assessment:
        drop, detect = chosen.drop, self.options.to_detect
        sign = -1 if self.metric.higher_is_better else 1
        # A running test rules `detect` out a little before the 95% bound passes it.
        most = min(drop.at_most(), detect) if chosen.cleared else drop.at_most()
        ends = [drop.at_least() + chosen.accepted, most + chosen.accepted]
        low, high = sorted(sign * possible(self.metric, drop, end) for end in ends)
        figures = {
            "estimate": sign * possible(self.metric, drop, drop.estimate + chosen.accepted) + 0.0,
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

        cause: Cause = "undecided" if chosen.may_fail else "unconfirmed_gain"
        return Assessment(explain, chosen.p, cleared, cause=cause, wish=wish, figures=figures)


def _adds_anything(anchor: Forecast, window: Forecast, negligible: float) -> bool:
    """An anchor that is level with the window, but for noise, would only cost a second test."""
    if (anchor.known & ~window.known).any():  # cases whose scores have stopped
        return True
    shared = anchor.known & window.known
    if not shared.any():
        return False
    gap = float((anchor.mean - window.mean)[shared].mean())
    variance = sum(float((past.noise / past.n.clip(1))[shared].sum()) for past in (anchor, window))
    return gap > min(math.sqrt(variance) / shared.sum(), negligible) + 1e-9
