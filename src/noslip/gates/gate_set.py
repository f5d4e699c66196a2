"""All of a suite's gates together: their verdicts, and the samples that they ask for."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from noslip.core.records import Metric
from noslip.core.results import Cause, Coverage, GateResult, Policy, Verdict
from noslip.core.text import plural
from noslip.gates import KINDS, coverage
from noslip.gates.base import (
    SMALLEST_GROUP,
    Assessment,
    Gate,
    GateContext,
    GateOptions,
    GateVerdict,
    Group,
    Stage,
)
from noslip.gates.outages import AffectedSamples, affected_samples
from noslip.gates.score_matrix import ScoreMatrix
from noslip.stats.basics import Floats, Indices, Mask, benjamini_hochberg

# With this many samples missing, and over half of those taken, further calls would be wasted.
_OUTAGE_SAMPLES = 5
_UNGROUPED, _OTHERS = "(none)", "(others)"


def alpha_share(alpha: float, gates: Collection[GateOptions]) -> float:
    """Bonferroni's split of the run's alpha over the gates that noise can fail."""
    return alpha / max(sum(not gate.zero_tolerance for gate in gates), 1)


@dataclass(frozen=True)
class Demand:
    """The `SampleRequest`s of all the undecided gates together, by case."""

    observations: Floats
    limit: Indices


class _Decision(NamedTuple):
    assessment: Assessment
    alpha: float  # the significance level, adjusted for the gate's other groups

    @property
    def verdict(self) -> Verdict:
        if self.assessment.skipped:
            return "skipped"
        if self.assessment.p <= self.alpha:
            return "fail"
        return "pass" if self.assessment.cleared else "inconclusive"


class _Sensitivity(NamedTuple):
    """One group's decision as observed, and with the missing scores at their best and worst."""

    gate: Gate
    observed: _Decision
    best_case: _Decision
    worst_case: _Decision
    outage: AffectedSamples | None  # looked for only when the gate fails

    @property
    def robust(self) -> bool:
        """Whether no values of the missing scores could overturn the verdict."""
        measured = "cases" in self.observed.assessment.figures
        return {
            "pass": self.worst_case.verdict == "pass",
            "fail": self.best_case.verdict == "fail",
            "inconclusive": self.worst_case.verdict != "fail" and measured,
        }.get(self.observed.verdict, True)


class GateSet:
    def __init__(
        self,
        gates: Sequence[GateOptions],
        metrics: Mapping[str, Metric],
        context: GateContext,
        quarantined: Mask,
    ) -> None:
        on_means = (gate for gate in gates if not gate.tries(context.repeats))
        compared = frozenset((gate.metric, gate.by) for gate in on_means if gate.needs_baseline)
        self._context = context = replace(context, compared=compared)
        self._reference, self.quarantined = context.reference, quarantined
        self.tries = max((t.k for gate in gates if (t := gate.tries(context.repeats))), default=1)
        self._gates: list[tuple[GateOptions, list[Gate]]] = []  # with a test for each group
        for options in gates:
            build = partial(KINDS[options.type].gate, options, metrics[options.metric], context)
            self._gates.append((options, [build(group) for group in self._groups_of(options)]))

    def _groups_of(self, gate: GateOptions) -> list[Group]:
        dataset, by, quarantined = self._context.dataset, gate.by, self.quarantined
        members: Mapping[Any, Any] = dataset.groups(by) if by else {None: np.arange(len(dataset))}
        if gate.zero_tolerance:
            groups = [Group(label, np.asarray(cases)) for label, cases in members.items()]
            rest = np.ones(len(dataset), bool)
            for group in groups:
                rest[group.cases] = False
            # A violation counts also where the case lacks the field.
            return groups + [Group(_UNGROUPED, np.flatnonzero(rest))] * bool(rest.any())
        # Sized before the quarantine, so that one flaky case cannot switch a slice's gate off.
        return [
            Group(
                label,
                np.asarray(cases)[~quarantined[cases]],
                blocking=not by or len(cases) >= SMALLEST_GROUP,
                quarantined=int(quarantined[cases].sum()),
            )
            for label, cases in members.items()
        ]

    def demand(self, matrix: ScoreMatrix, stage: Stage) -> Demand | None:
        """What the undecided gates ask for next, or None when they ask for nothing."""
        wanted, limit = np.zeros(len(matrix.inclusion)), np.zeros(len(matrix.inclusion), int)
        for options, gates in self._gates:
            if options.zero_tolerance:
                continue
            lost = coverage.lost_scores(matrix.metrics[options.metric], matrix, self._reference)
            missing = _missing(options, matrix, lost)
            blocking = [gate for gate in gates if gate.group.blocking]
            for each in self._analyse(options, blocking, matrix, stage, missing):
                # A verdict that missing samples could overturn is still undecided.
                against = {"pass": each.worst_case, "fail": each.best_case}
                decision = against.get(each.observed.verdict, each.observed)
                cases, request = each.gate.cases, decision.assessment.request
                absent = missing[cases].sum()
                outage = absent >= _OUTAGE_SAMPLES and 2 * absent > matrix.taken[cases].sum()
                if decision.verdict == "inconclusive" and request and not outage:
                    wanted[cases] = np.maximum(wanted[cases], request.observations)
                    useful = (request.limit or matrix.taken.shape[1]) * (request.observations > 0)
                    limit[cases] = np.maximum(limit[cases], useful)
        if stage.sequential and coverage.mostly_crashed(matrix, self.quarantined) is False:
            wanted, limit = np.maximum(wanted, 1.0), np.maximum(limit, 1)
        return Demand(wanted, limit) if wanted.any() else None

    def results(
        self, matrix: ScoreMatrix, stage: Stage, on_inconclusive: Policy = "warn"
    ) -> Iterator[GateResult]:
        for options, gates in self._gates:
            metric, by = matrix.metrics[options.metric], options.by
            policy = options.on_inconclusive or on_inconclusive
            result = partial(
                GateResult, type=options.type, metric=metric.name, by=by, on_inconclusive=policy
            )
            lost = coverage.lost_scores(metric, matrix, self._reference)
            unseen, missing = coverage.unseen_trace(metric, matrix), _missing(options, matrix, lost)
            for analysis in self._analyse(options, gates, matrix, stage, missing):
                group, required = analysis.gate.group, analysis.gate.required_cases()
                covered = coverage.coverage_of(metric, required, matrix, self._reference, lost)
                verdict, cause, reason = unseen or _verdict(analysis, covered, matrix)
                if not group.blocking and verdict != "skipped":
                    reason += f" Under {SMALLEST_GROUP} cases, so it does not block."
                yield result(
                    slice=group.label,
                    verdict=verdict,
                    cause=cause,
                    reason=reason,
                    blocking=group.blocking and cause != "not_applicable",
                    coverage=covered,
                    measure=options.measure(self._context.repeats),
                    **({} if unseen else analysis.observed.assessment.figures),
                )
            # A gate with `by` says nothing of cases that lack the field, or whose group is small.
            if by and any(gate.group.blocking for gate in gates):
                others, total = self._ungated(metric), len(self.quarantined)
                covered = coverage.coverage_of(metric, others, matrix, self._reference, None)
                if found := coverage.too_many_ungated(covered, total, by, self._reference):
                    yield result(slice=others.label, coverage=covered, **found._asdict())

    def _ungated(self, metric: Metric) -> Group:
        """The cases that are in no blocking group of any gate on the metric."""
        rest = ~self.quarantined
        for _, gates in self._gates:
            for gate in gates:
                if gate.metric == metric and gate.group.blocking:
                    rest[gate.cases] = False
        return Group(_OTHERS, np.flatnonzero(rest))

    def outage(self, matrix: ScoreMatrix) -> AffectedSamples | None:
        return affected_samples(matrix, self._reference)

    def _analyse(
        self, options: GateOptions, gates: list[Gate], matrix: ScoreMatrix, stage: Stage, gaps: Mask
    ) -> list[_Sensitivity]:
        """`gaps` are the samples whose scores are missing."""
        name = options.metric

        def decide(values: Floats) -> list[_Decision]:
            found = [(g.group.blocking, g.assess(values[g.cases], matrix, stage)) for g in gates]
            # Groups that cannot block are a family of their own, so they cost the others no power.
            families = {b: [a.p for blocking, a in found if blocking == b] for b in (True, False)}
            alphas = {b: benjamini_hochberg(ps, self._context.alpha) for b, ps in families.items()}
            return [_Decision(assessment, alphas[blocking]) for blocking, assessment in found]

        def impute(unknown: Mask, *, best: bool) -> list[_Decision]:
            if not unknown.any():
                return observed
            return decide(matrix.imputed(name, unknown, best=best, bar=options.bar))

        observed, outage = decide(matrix.values[name]), None
        if not options.zero_tolerance and any(each.verdict == "fail" for each in observed):
            outage = affected_samples(matrix, self._reference, include_retried=name == "latency")
        suspect = gaps | (outage.samples & ~np.isnan(matrix.values[name])) if outage else gaps
        best, worst = impute(suspect, best=True), impute(gaps, best=False)
        return list(map(_Sensitivity, gates, observed, best, worst, repeat(outage)))


def _missing(options: GateOptions, matrix: ScoreMatrix, lost: Mask | None) -> Mask:
    """A lost score may be as low as any. It is no violation, so `never` counts it as no answer."""
    missing = matrix.missing[options.metric]
    return missing if lost is None or options.zero_tolerance else missing | lost


def _verdict(analysis: _Sensitivity, covered: Coverage, matrix: ScoreMatrix) -> GateVerdict:
    """The verdict on the observed scores, unless too little was observed for it to stand."""
    gate, outage = analysis.gate, analysis.outage
    metric, group = gate.metric, gate.group
    (assessment, alpha), verdict = analysis.observed, analysis.observed.verdict
    if not analysis.robust:
        if verdict == "fail" and outage and outage.samples[group.cases].any():
            reason = f"{outage.describe(group.cases)}, which may be why it did worse."
            return GateVerdict("error", "outage", reason)
        unmeasured = int(matrix.missing[metric.name][group.cases].sum())
        lost = covered.lost and not gate.options.zero_tolerance
        if lost and (not unmeasured or covered.lost > coverage.MOST_LOST * covered.known):
            return coverage.lost_verdict(metric, covered)
        if unmeasured:
            reason = (
                f"{plural(unmeasured, 'sample')} went unmeasured, enough to change the verdict."
            )
            return GateVerdict("error", "unmeasured", reason)
    outside = not (covered.known or covered.new) and covered.not_applicable == covered.sampled
    subgroup = group.label is not None and len(group.cases)
    if outside and subgroup and metric.bounds and verdict in ("inconclusive", "skipped"):
        return GateVerdict("skipped", "not_applicable", f"{metric.name} applies to none of them.")
    problem = gate.check_coverage(covered) or coverage.too_many_quarantined(covered)
    if verdict == "pass":
        problem = problem or coverage.too_many_unreported(metric, group, matrix)
    if problem and verdict != "fail":
        return problem
    causes: dict[Verdict, Cause] = {"pass": "cleared", "fail": gate.failure}
    cause = causes.get(verdict, assessment.cause)
    return GateVerdict(verdict, cause, assessment.explain(verdict, alpha))
