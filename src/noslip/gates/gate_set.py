"""All of a suite's gates at one look: their verdicts, and the samples that they ask for."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from noslip.core.records import Metric
from noslip.core.results import Cause, Coverage, GateResult, Policy, Verdict
from noslip.core.text import plural
from noslip.gates import KINDS
from noslip.gates.base import (
    SMALLEST_GROUP,
    Assessment,
    Gate,
    GateContext,
    GateOptions,
    Group,
    Shortfall,
    Stage,
)
from noslip.gates.coverage import (
    MOST_LOST,
    coverage_of,
    lost_scores,
    lost_shortfall,
    mostly_crashed,
    too_many_quarantined,
    too_many_ungated,
    too_many_unreported,
    unseen_trace,
)
from noslip.gates.outages import Affected, affected_samples
from noslip.gates.score_matrix import ScoreMatrix
from noslip.stats.basics import Floats, Indices, Mask, benjamini_hochberg

_OUTAGE_SAMPLES = 5  # lost, and over half of those taken: more calls would be lost too
_UNGROUPED, _OTHERS = "(none)", "(others)"


def alpha_share(alpha: float, gates: Collection[GateOptions]) -> float:
    """One false-red budget, split evenly over the gates that noise can trip."""
    return alpha / max(sum(KINDS[gate.type][1].statistical for gate in gates), 1)


@dataclass(frozen=True)
class Demand:
    visits: Floats  # for each case, in proportion to what they would tell
    limit: Indices  # the most visits of a case that any open gate has a use for


@dataclass(frozen=True)
class _Ruling:
    group: Group
    finding: Assessment
    level: float  # that the finding's p is held to

    @property
    def verdict(self) -> Verdict:
        if self.finding.skipped:
            return "skipped"
        if self.finding.p <= self.level:
            return "fail"
        return "pass" if self.finding.cleared else "inconclusive"


class _Rulings(NamedTuple):
    """On the samples as seen, and with the missing ones at their best and at their worst."""

    seen: _Ruling
    at_best: _Ruling
    at_worst: _Ruling

    @property
    def agree(self) -> bool:
        """Whether no values for the missing samples could overturn the verdict."""
        return {
            "pass": self.at_worst.verdict == "pass",
            "fail": self.at_best.verdict == "fail",
            "inconclusive": self.at_worst.verdict != "fail"
            and "cases" in self.seen.finding.figures,
        }.get(self.seen.verdict, True)


class GateSet:
    def __init__(
        self,
        gates: Sequence[GateOptions],
        metrics: Mapping[str, Metric],
        setting: GateContext,
        quarantined: Mask,
    ) -> None:
        regressions = (g for g in gates if g.type == "regression" and not g.tries(setting.repeats))
        guarded = frozenset((gate.metric, gate.by) for gate in regressions)
        self._setting = setting = replace(setting, guarded=guarded)
        self.quarantined = quarantined
        self.gates = [KINDS[g.type][1](g, metrics[g.metric], setting) for g in gates]
        self._groups = [self._groups_of(gate, quarantined) for gate in self.gates]
        self.tries = max((gate.tries.k for gate in self.gates if gate.tries), default=1)

    def _groups_of(self, gate: Gate, quarantined: Mask) -> list[Group]:
        dataset, by = self._setting.dataset, gate.options.by
        members: Mapping[Any, Any] = dataset.groups(by) if by else {None: np.arange(len(dataset))}
        if not gate.statistical:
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
                not by or len(cases) >= SMALLEST_GROUP,
                int(quarantined[cases].sum()),
            )
            for label, cases in members.items()
        ]

    def demand(self, matrix: ScoreMatrix, stage: Stage) -> Demand | None:
        """What the gates that are still open would like next, or None when none has a wish."""
        visits = np.zeros(len(matrix.inclusion))
        limit = np.zeros(len(visits), int)
        for gate, groups in zip(self.gates, self._groups, strict=True):
            if not gate.statistical:
                continue
            blocking = [group for group in groups if group.blocking]
            lost = self._lost(gate, matrix)
            missing = _missing(gate, matrix, lost)
            for seen, at_best, at_worst in self._rule_all_ways(gate, blocking, matrix, stage, lost):
                # A verdict that missing samples could overturn is still open.
                ruling = {"pass": at_worst, "fail": at_best}.get(seen.verdict, seen)
                cases, wish = ruling.group.cases, ruling.finding.wish
                gaps = missing[cases].sum()
                outage = gaps >= _OUTAGE_SAMPLES and 2 * gaps > matrix.taken[cases].sum()
                if ruling.verdict == "inconclusive" and wish and not outage:
                    visits[cases] = np.maximum(visits[cases], wish.visits)
                    useful = (wish.limit or matrix.taken.shape[1]) * (wish.visits > 0)
                    limit[cases] = np.maximum(limit[cases], useful)
        if stage.sequential and mostly_crashed(matrix, self.quarantined) is False:
            visits, limit = np.maximum(visits, 1.0), np.maximum(limit, 1)
        return Demand(visits, limit) if visits.any() else None

    def results(
        self, matrix: ScoreMatrix, stage: Stage, on_inconclusive: Policy = "warn"
    ) -> list[GateResult]:
        results = []
        for gate, groups in zip(self.gates, self._groups, strict=True):
            lost, unseen = self._lost(gate, matrix), unseen_trace(gate.metric, matrix)
            outage = self.outage(matrix, gate)
            for rulings in self._rule_all_ways(gate, groups, matrix, stage, lost):
                group, past = rulings.seen.group, self._setting.past
                coverage = coverage_of(gate.metric, gate.due(group), matrix, past, lost)
                found = unseen or _earned(gate, rulings, coverage, matrix, outage)
                small = not group.blocking and found.verdict != "skipped"
                note = f" Under {SMALLEST_GROUP} cases, so it does not block." * small
                results.append(
                    GateResult(
                        type=gate.options.type,
                        metric=gate.metric.name,
                        by=gate.options.by,
                        slice=group.label,
                        verdict=found.verdict,
                        cause=found.cause,
                        reason=found.reason + note,
                        blocking=group.blocking and found.cause != "not_applicable",
                        on_inconclusive=gate.options.on_inconclusive or on_inconclusive,
                        coverage=coverage,
                        measure=gate.measure,
                        **({} if unseen else rulings.seen.finding.figures),
                    )
                )
            if gate.options.by and groups:
                results += self._outside_groups(gate, groups, matrix, results[-1])
        return results

    def _outside_groups(
        self, gate: Gate, groups: Sequence[Group], matrix: ScoreMatrix, like: GateResult
    ) -> list[GateResult]:
        """A gate with `by` says nothing of cases that lack the field, or whose group is small."""
        rest = ~self.quarantined
        for other, its_groups in zip(self.gates, self._groups, strict=True):
            for group in its_groups if other.metric == gate.metric else ():
                rest[group.cases] &= not group.blocking
        if not any(group.blocking for group in groups) or not rest.any():
            return []
        group, past = Group(_OTHERS, np.flatnonzero(rest)), self._setting.past
        coverage = coverage_of(gate.metric, group, matrix, past, None)
        if not (short := too_many_ungated(coverage, len(rest), gate.options.by, past)):
            return []
        return [
            GateResult(
                type=like.type,
                metric=like.metric,
                by=like.by,
                slice=_OTHERS,
                verdict=short.verdict,
                cause=short.cause,
                reason=short.reason,
                on_inconclusive=like.on_inconclusive,
                coverage=coverage,
            )
        ]

    def outage(self, matrix: ScoreMatrix, gate: Gate | None = None) -> Affected | None:
        timed = gate is not None and gate.metric.name == "latency"
        return affected_samples(matrix, self._setting.past, delayed_too=timed)

    def _lost(self, gate: Gate, matrix: ScoreMatrix) -> Mask | None:
        return lost_scores(gate.metric, matrix, self._setting.past)

    def _rule_all_ways(
        self,
        gate: Gate,
        groups: Sequence[Group],
        matrix: ScoreMatrix,
        stage: Stage,
        lost: Mask | None,
    ) -> Iterator[_Rulings]:
        name = gate.metric.name
        seen = self._rule(gate, groups, matrix.values[name], matrix, stage)

        def assuming(unknown: Mask, *, best: bool) -> list[_Ruling]:
            values = matrix.assuming(name, unknown, best=best, bar=gate.bar)
            return self._rule(gate, groups, values, matrix, stage)

        missing = doubtful = _missing(gate, matrix, lost)
        fails = gate.statistical and any(ruling.verdict == "fail" for ruling in seen)
        if fails and (outage := self.outage(matrix, gate)):
            doubtful = missing | (outage.samples & ~np.isnan(matrix.values[name]))
        best = assuming(doubtful, best=True) if doubtful.any() else seen
        worst = assuming(missing, best=False) if missing.any() else seen
        return map(_Rulings, seen, best, worst)

    def _rule(
        self,
        gate: Gate,
        groups: Sequence[Group],
        values: Floats,
        matrix: ScoreMatrix,
        stage: Stage,
    ) -> list[_Ruling]:
        findings = [gate.assess(group, values[group.cases], matrix, stage) for group in groups]
        pairs = list(zip(groups, findings, strict=True))
        # Groups that cannot block are a family of their own, so they cost the others no power.
        levels = {
            blocking: benjamini_hochberg(
                [finding.p for group, finding in pairs if group.blocking == blocking],
                self._setting.alpha,
            )
            for blocking in (True, False)
        }
        return [_Ruling(group, finding, levels[group.blocking]) for group, finding in pairs]


def _missing(gate: Gate, matrix: ScoreMatrix, lost: Mask | None) -> Mask:
    """A lost score may be as low as any. It is no violation, so `never` counts it as no answer."""
    missing = matrix.missing[gate.metric.name]
    return missing | lost if lost is not None and gate.statistical else missing


def _earned(
    gate: Gate,
    rulings: _Rulings,
    coverage: Coverage,
    matrix: ScoreMatrix,
    outage: Affected | None,
) -> Shortfall:
    """The verdict on the samples as seen, unless too little was seen for it to stand."""
    metric, seen = gate.metric, rulings.seen
    verdict, group = seen.verdict, seen.group
    lost = gate.statistical and coverage.lost
    if not rulings.agree:
        if verdict == "fail" and outage and outage.samples[group.cases].any():
            reason = f"{outage.describe(group.cases)}, which may be why it did worse."
            return Shortfall("error", "outage", reason)
        unmeasured = int(matrix.missing[metric.name][group.cases].sum())
        if lost and (not unmeasured or coverage.lost > MOST_LOST * coverage.known):
            return lost_shortfall(metric, coverage)
        if unmeasured:
            reason = (
                f"{plural(unmeasured, 'sample')} went unmeasured, enough to change the verdict."
            )
            return Shortfall("error", "unmeasured", reason)
    outside = not (coverage.known or coverage.new) and coverage.not_applicable == coverage.sampled
    subgroup = group.label is not None and len(group.cases)
    if outside and subgroup and metric.bounds and verdict in ("inconclusive", "skipped"):
        return Shortfall("skipped", "not_applicable", f"{metric.name} applies to none of them.")
    if verdict != "fail" and (short := gate.shortfall(coverage) or too_many_quarantined(coverage)):
        return short
    if verdict == "pass" and (short := too_many_unreported(metric, group, matrix)):
        return short
    causes: dict[Verdict, Cause] = {"pass": "cleared", "fail": gate.failure}
    cause = causes.get(verdict, seen.finding.cause)
    return Shortfall(verdict, cause, seen.finding.explain(verdict, seen.level))
