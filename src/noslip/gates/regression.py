"""`regression`: did these cases get worse than the baseline's window, or than its anchor?"""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cache, cached_property
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Meta, structs

from noslip.core.errors import NoslipError
from noslip.core.records import Metric
from noslip.core.results import Cause, Coverage, ReferenceName, Verdict
from noslip.core.text import plural
from noslip.datasets.dataset import Dataset
from noslip.gates.base import (
    FUTILITY,
    SMALLEST_GROUP,
    AggregateOptions,
    Assessment,
    Gate,
    GateVerdict,
    SampleRequest,
    Stage,
)
from noslip.gates.explanation import MetricChange, round_count, within_range
from noslip.gates.score_matrix import ScoreMatrix, natural, outcomes
from noslip.stats.basics import TINY, Floats, Moments, upper_tail, z_for
from noslip.stats.drop import (
    Drop,
    p_of_load,
    paired_drop,
    sampling_rates,
    unpaired_drop,
    without_rare_gains,
)
from noslip.stats.forecast import Forecast

MISS_RATE = 0.09  # the most often that a drop of `detect` passes early
_PASS_Z = z_for(0.05)  # rules a drop out when the number of samples is fixed
# Of alpha. They add up to more than 1 because a run that reaches its final analysis undecided is
# one in which the sequential test had too few samples to spend its share.
_SEQUENTIAL_SHARE, _FINAL_SHARE = 0.9, 0.5
_FURTHER_SHARE = 0.3  # for each reference beside the window
_STEP_Z = 3.5  # this far above the window, the last promoted run is a reference of its own
_MAX_CHANCE_GAIN = 0.2  # the most that one run of unchanged code may gain by chance
_AUDITS_TO_RULE_OUT = 5  # over `detect`: as many as can clear a gate in spite of an error or two
_MOST_NEW = 0.2  # of the cases, which the baseline does not know
# A provider's load routinely causes smaller changes of latency than these.
LATENCY_DEFAULTS = {"min_effect": 0.2, "detect": 0.5}
_NAMES = {"anchor": "the anchor", "latest": "the last promoted run"}


class RegressionOptions(AggregateOptions, frozen=True, kw_only=True):
    needs_baseline: ClassVar[bool] = True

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

    def with_defaults(self, given: Collection[str]) -> Self:
        applies = self.metric == "latency" and LATENCY_DEFAULTS.keys().isdisjoint(given)
        return structs.replace(self, **LATENCY_DEFAULTS) if applies else self

    def check(self, metric: Metric) -> None:
        super().check(metric)
        if metric.bounds and max(self.min_effect, self.detect or 0) > 1:
            raise NoslipError("min_effect and detect are fractions: write 5 points as 0.05.")
        if self.to_detect < self.min_effect:
            raise NoslipError("detect cannot be less than min_effect, the least drop that fails.")


class _DropTest(NamedTuple):
    """The run against one of its references."""

    reference: ReferenceName
    drop: Drop  # beyond what was accepted
    p: float
    cleared: bool
    may_fail: bool  # False when the reference is one run that may have been high by chance
    by_load: bool  # a provider's load could explain it, however many samples showed it


class RegressionGate(Gate):
    failure: ClassVar[Cause] = "drop"
    options: RegressionOptions

    def __post_init__(self) -> None:
        super().__post_init__()
        self._varies_with_load = self.metric.name == "latency" and not self.reference.concurrent
        self._request = cache(self._allocate_samples)  # it depends on the baseline alone

    @cached_property
    def _references(self) -> dict[ReferenceName, Forecast]:
        """The window, and the anchor and last run where they are higher. Empty without history."""
        whole = self.reference.forecasts(self.metric, self.tries)
        found = {name: forecast.take(self.cases) for name, forecast in whole.items()}
        window, anchor = found.get("window"), found.get("anchor")
        if window is None or not window.known.any():
            return {}
        if anchor and not _worth_testing(anchor, window, self._absolute_detect(window) / 10):
            del found["anchor"]
        if self._stepped_up(window):
            found["latest"] = whole["window"].of_last_run().take(self.cases)
        return found

    def _stepped_up(self, window: Forecast) -> bool:
        """Whether the last promoted run is so far above the window that it is a reference too."""
        gain, error = window.last_run_gain()
        level = self._scale(window)
        if gain <= max(_STEP_Z * error, self.options.min_effect * level, 1e-9):
            return False
        if not self._varies_with_load:
            return True
        return p_of_load(level / max(level - gain, TINY), window, window.run_means[:-1]) < 0.001

    def assess(self, values: Floats, matrix: ScoreMatrix, stage: Stage) -> Assessment:
        values, detect = outcomes(self.metric, values, self.tries), self.options.to_detect
        if not self._references:
            return self._assess_unpaired(values, stage)
        spare = stage.spare(matrix, self.cases)
        found = (self._paired_test(name, values, matrix, stage) for name in self._references)
        if not (tests := list(filter(None, found))):
            request = self._request(suspicious=False) if spare else None
            return Assessment("No case that the baseline knows was scored.", request=request)
        # Report the one that is closest to failing, else one that is still undecided.
        test = min(tests, key=lambda each: (min(each.p, 0.05), each.cleared))
        assessment, cleared = self._assessment(test), all(each.cleared for each in tests)
        best = max(each.drop.baseline for each in tests)
        if cleared and self.metric.bounds and self.group.label is None and best < detect:
            level = self.metric.show(natural(self.metric, best))
            why = f"The baseline is at {level}, so it could not show a drop. Promote a sound run."
            return replace(assessment, reason=why, cleared=False, cause="empty_baseline")
        request, possible = None, test.may_fail or test.drop.lower_bound() <= detect
        if spare and possible and self._predictive_power(test.drop, spare) >= FUTILITY:
            request = self._request(suspicious=test.drop.estimate > detect / 2)
        return replace(assessment, cleared=cleared, request=request)

    def check_coverage(self, coverage: Coverage) -> GateVerdict | None:
        total = coverage.new + coverage.known
        if not coverage.known or coverage.new <= _MOST_NEW * total:
            return None
        reason = (
            f"{coverage.new:,} of {plural(total, 'case')} are unknown to the baseline, and have "
            "nothing to be compared with until a full run is promoted."
        )
        return GateVerdict("inconclusive", "new_cases", reason)

    def _paired_test(
        self, name: ReferenceName, values: Floats, matrix: ScoreMatrix, stage: Stage
    ) -> _DropTest | None:
        forecast, inclusion = self._references[name], matrix.inclusion[self.cases]
        # A case that ran and gave no score (it does not apply, say) is not among those compared.
        eligible = ~np.isnan(values).all(1) | (~matrix.taken[self.cases].any(1) & (inclusion < 1))
        paired = forecast.known & eligible
        known, scores, inclusion = forecast.take(paired), values[paired], inclusion[paired]
        final = not stage.sequential or not stage.spare(matrix, self.cases)

        def test(scores: Floats) -> _DropTest | None:
            if not (drop := paired_drop(known, scores, inclusion)):
                return None
            if self.metric.is_cascade:
                corrections = matrix.corrections_of(self.metric)[self.cases[paired]]
                if not np.isnan(corrections).all():
                    before = self.reference.audit(self.metric)
                    drop = drop.audited(corrections, inclusion, self.metric.audit, before)
            return self._test(name, drop, stage, final=final)

        found = test(scores)
        if found and stage.sequential and found.drop.estimate + self._accepted < 0:
            # An agent that improved must not cost more calls than one that did not.
            again = None if found.cleared else test(without_rare_gains(known, scores, inclusion))
            return found._replace(cleared=(again or found).cleared)
        return found

    def _assess_unpaired(self, values: Floats, stage: Stage) -> Assessment:
        now, comparable = Moments.of(values), self.group.label is None and not self.tries
        before = self.reference.unpaired(self.metric) if comparable else np.empty(0)
        if min(len(before), (now.n > 0).sum()) > 1:
            drop = unpaired_drop(before, now.mean[now.n > 0], bounded=bool(self.metric.bounds))
            test = self._test("window", drop, Stage(share=stage.share), final=True)
            return self._assessment(test)
        why = f"The baseline has no {self.metric.name} for these cases until the next promotion."
        if self.reference.exists:
            return Assessment(why, skipped=True, cause="no_history")
        why = "There is no baseline yet: `noslip promote` makes one from a full run."
        return Assessment(why, skipped=True, cause="no_baseline")

    def _test(self, name: ReferenceName, drop: Drop, stage: Stage, *, final: bool) -> _DropTest:
        further = len(self._references.keys() - {"window"})
        share = 1 - _FURTHER_SHARE * further if name == "window" else _FURTHER_SHARE  # of alpha
        if self.metric.bounds is None:
            drop = drop.relative_to(abs(drop.baseline) or abs(drop.estimate) or 1.0)
        drop, detect = drop.minus(self._accepted), self.options.to_detect
        cleared = (final and drop.upper_bound(_PASS_Z) < detect) or (
            stage.sequential and drop.rules_out(detect, MISS_RATE)
        )
        p, proved = 1.0, drop.minus(self._cascade_bias())
        may_fail = name != "latest" or self._gain_is_confirmed()
        if may_fail and proved.estimate > max(1e-9, self.options.min_effect - 1e-9):
            widened = proved.t_widened()
            if not stage.sequential:
                p = widened.fixed_p() / stage.share
            else:
                p = widened.sequential_p(detect) / _SEQUENTIAL_SHARE
                p = min(p, widened.fixed_p() / _FINAL_SHARE) if final else p
            slowdown = 1 + drop.estimate - math.sqrt(drop.reducible_variance)
            p = max(p, widened.zero_mean_p(), self._p_of_load(name, slowdown)) / share
        by_load = self._p_of_load(name, 1 + drop.estimate) > share * self.context.alpha
        return _DropTest(name, drop, min(p, 1.0), cleared, may_fail, by_load)

    def _gain_is_confirmed(self) -> bool:
        """One better run of unchanged code may be chance, and must not fail later runs."""
        window = self._references["window"]
        large = window.last_run_gain()[0] > (_MAX_CHANCE_GAIN + 1e-9) * self._scale(window)
        return large or self.reference.latest_follows_change

    def _cascade_bias(self) -> float:
        """The baseline knows a cascade's error only for the whole suite. It may all lie here."""
        if self.group.label is None or not self.metric.is_cascade:
            return 0.0
        correction = self.reference.audit(self.metric).correction
        return max(correction, -correction * (len(self.context.dataset) / len(self.cases) - 1))

    def _p_of_load(self, name: ReferenceName, slowdown: float) -> float:
        if not self._varies_with_load:
            return 0.0
        found = self._references or {"window": self.reference.whole(self.metric)}
        return p_of_load(slowdown, found[name], found["window"].run_means)

    @cached_property
    def _accepted(self) -> float:
        """The mean, over the group's cases, of the largest drop that was accepted for each."""
        dataset = self.context.dataset
        by_case = np.zeros(len(dataset))
        for each in self.reference.allowances:
            if each.metric == self.metric.name:
                members = dataset.groups(each.by).get(each.slice or "", []) if each.by else ...
                by_case[members] = np.maximum(by_case[members], each.drop)
        return float(by_case[self.cases].mean())

    def _scale(self, window: Forecast) -> float:
        """What `detect` and `min_effect` are shares of."""
        return 1.0 if self.metric.bounds else abs(float(window.mean[window.known].mean())) or 1.0

    def _absolute_detect(self, window: Forecast) -> float:
        return self.options.to_detect * self._scale(window)

    def _allocate_samples(self, *, suspicious: bool) -> SampleRequest:
        window = self._references["window"]
        known, observations = window.take(window.known), np.zeros(len(window.n))
        rates = sampling_rates(known, self._absolute_detect(window), suspicious=suspicious)
        observations[window.known] = rates * -math.log(MISS_RATE)
        return SampleRequest(observations)

    def _predictive_power(self, drop: Drop, spare: int) -> float:
        """The probability of a pass or a fail once every spare sample is in."""
        shrink, detect = drop.samples / (drop.samples + spare), self.options.to_detect
        final = drop.irreducible_variance + drop.reducible_variance * shrink
        passing = detect - _PASS_Z * math.sqrt(final + detect * drop.loss_size * shrink)
        failing = max(self.options.min_effect, z_for(self.context.alpha) * math.sqrt(final))
        drift = math.sqrt((drop.reducible_variance + drop.loss_size**2) * (1 - shrink)) + TINY
        distances = drop.estimate - passing, failing - drop.estimate
        return sum(upper_tail(distance / drift) for distance in distances)

    def _assessment(self, test: _DropTest) -> Assessment:
        metric, drop = self.metric, test.drop
        min_effect, detect = self.options.min_effect, self.options.to_detect
        # The sequential test rules `detect` out a little before the 95% bound passes it.
        upper = min(drop.upper_bound(), detect) if test.cleared else drop.upper_bound()
        estimate, *interval = (
            within_range(size, drop.baseline) if metric.bounds else max(size, -1.0)
            for size in (end + self._accepted for end in (drop.estimate, drop.lower_bound(), upper))
        )
        source = f"{_NAMES.get(test.reference, self.reference.name)}'s"
        level = natural(metric, drop.baseline)
        change = MetricChange(metric, estimate, source, level, min_effect, detect, self._accepted)

        def explain(verdict: Verdict, alpha: float) -> str:
            if verdict == "fail":
                return change.significance(test.p)
            if verdict == "pass":
                return change.ruled_out()
            return self._why_inconclusive(test, change, alpha)

        cause: Cause = "undecided" if test.may_fail else "unconfirmed_gain"
        figures = change.figures(drop.cases, interval) | {"reference": test.reference}
        return Assessment(explain, test.p, test.cleared, cause=cause, figures=figures)

    def _why_inconclusive(self, test: _DropTest, change: MetricChange, alpha: float) -> str:
        drop, upper = test.drop, test.drop.upper_bound(_PASS_Z)
        if not test.may_fail:
            return f"{change}. That run stood far above the others, and may have been luck."
        if test.by_load and drop.estimate >= self.options.to_detect:
            return (
                f"{change}, which the provider's load may explain. More promoted runs would tell."
            )
        excluded = f"no {change.noun}"
        if upper < (drop.baseline if self.metric.bounds else 1):
            excluded = f"only a {change.noun} over {self.metric.show_change(upper)}"
        return f"{change}; {excluded} is ruled out. {self._remedy(drop, alpha)}"

    def _remedy(self, drop: Drop, alpha: float) -> str:
        """How many more calls or cases would give a verdict, if the estimate held."""
        detect = self.options.to_detect
        to_pass = max(detect - drop.estimate, 0) / _PASS_Z
        to_fail = drop.estimate / z_for(alpha) if drop.estimate >= self.options.min_effect else 0
        target = max(to_pass, to_fail) ** 2
        variance = drop.error**2 + (detect * drop.loss_size if to_pass > to_fail else 0)
        for noun, count, floor in (
            ("more call", drop.samples, drop.irreducible_variance),
            ("more case", drop.cases, drop.between_run_variance),
        ):
            if target > 1.5 * floor:
                more = count * ((variance - floor) / (target - floor) - 1)
                return f"About {plural(round_count(max(more, count / 4)), noun)} would settle it."
        return "Whole runs vary by too much for more cases or calls to settle it."


def _worth_testing(anchor: Forecast, window: Forecast, negligible: float) -> bool:
    """An anchor that is level with the window, but for noise, would only cost a second test."""
    if (anchor.known & ~window.known).any():  # cases that no longer get scores
        return True
    if not (both := anchor.known & window.known).any():
        return False
    gap = float((anchor.mean - window.mean)[both].mean())
    variance = sum(float((f.sample_variance / f.n.clip(1))[both].sum()) for f in (anchor, window))
    return gap > min(math.sqrt(variance) / both.sum(), negligible) + 1e-9
