"""All of a suite's gates at one look: their verdicts, and the samples that they ask for."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from noslip.gates import KINDS
from noslip.gates.base import SMALLEST_GROUP, Finding, Gate, GateOptions, Group, Setting, Stage
from noslip.gates.board import Board
from noslip.records import Metric
from noslip.results import GateResult, Verdict
from noslip.stats.basics import Floats, Indices, Mask, benjamini_hochberg
from noslip.text import plural

_OUTAGE_SAMPLES = 5  # lost, and over half of those taken: more calls would be lost too
_MOST_UNSEEN = 0.1  # of the answers; with more that lack a cost or the like, it is not proved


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
    finding: Finding
    level: float  # that the finding's p is held to

    @property
    def verdict(self) -> Verdict:
        if self.finding.skipped:
            return "skipped"
        if self.finding.p <= self.level:
            return "fail"
        return "pass" if self.finding.cleared else "inconclusive"


class Panel:
    def __init__(
        self,
        gates: Sequence[GateOptions],
        metrics: Mapping[str, Metric],
        setting: Setting,
        quarantined: Mask,
    ) -> None:
        regressions = (g for g in gates if g.type == "regression" and not g.tries(setting.repeats))
        guarded = frozenset((gate.metric, gate.by) for gate in regressions)
        self._setting = setting = replace(setting, guarded=guarded)
        self.gates = [KINDS[g.type][1](g, metrics[g.metric], setting) for g in gates]
        self._groups = [self._groups_of(gate, quarantined) for gate in self.gates]
        self.tries = max((gate.tries.k for gate in self.gates if gate.tries), default=1)

    def _groups_of(self, gate: Gate, quarantined: Mask) -> list[Group]:
        dataset, by = self._setting.dataset, gate.options.by
        members = dataset.groups(by) if by else {None: np.arange(len(dataset))}
        if not gate.statistical:
            return [Group(label, np.asarray(cases)) for label, cases in members.items()]
        # Sized before the quarantine, so that one flaky case cannot switch a slice's gate off.
        return [
            Group(
                label,
                np.asarray(cases)[~quarantined[cases]],
                not by or len(cases) >= SMALLEST_GROUP,
            )
            for label, cases in members.items()
        ]

    def demand(self, board: Board, stage: Stage) -> Demand | None:
        """What the gates that are still open would like next, or None when none has a wish."""
        visits = np.zeros(len(board.inclusion))
        limit = np.zeros(len(visits), int)
        for gate, groups in zip(self.gates, self._groups, strict=True):
            if not gate.statistical:
                continue
            blocking = [group for group in groups if group.blocking]
            for seen, at_best, at_worst in self._rule_all_ways(gate, blocking, board, stage):
                # A verdict that missing samples could overturn is still open.
                ruling = {"pass": at_worst, "fail": at_best}.get(seen.verdict, seen)
                cases, wish = ruling.group.cases, ruling.finding.wish
                lost = board.missing[gate.metric.name][cases].sum()
                outage = lost >= _OUTAGE_SAMPLES and 2 * lost > board.taken[cases].sum()
                if ruling.verdict == "inconclusive" and wish and not outage:
                    visits[cases] = np.maximum(visits[cases], wish.visits)
                    useful = (wish.limit or board.taken.shape[1]) * (wish.visits > 0)
                    limit[cases] = np.maximum(limit[cases], useful)
        return Demand(visits, limit) if visits.any() else None

    def results(
        self, board: Board, stage: Stage, on_inconclusive: Literal["warn", "block"] = "warn"
    ) -> list[GateResult]:
        results = []
        for gate, groups in zip(self.gates, self._groups, strict=True):
            name = gate.metric.name
            for ruling, at_best, at_worst in self._rule_all_ways(gate, groups, board, stage):
                missing = int(board.missing[name][ruling.group.cases].sum())
                verdict, reason = _surviving(ruling, at_best.verdict, at_worst.verdict, missing)
                if verdict == "pass" and (unseen := _unseen(gate.metric, board, ruling.group)):
                    verdict, reason = "inconclusive", unseen
                if not ruling.group.blocking and verdict != "skipped":
                    reason += f" Under {SMALLEST_GROUP} cases, so it does not block."
                results.append(
                    GateResult(
                        type=gate.options.type,
                        metric=name,
                        by=gate.options.by,
                        slice=ruling.group.label,
                        verdict=verdict,
                        reason=reason,
                        blocking=ruling.group.blocking,
                        on_inconclusive=gate.options.on_inconclusive or on_inconclusive,
                        measure=gate.measure,
                        **ruling.finding.figures,
                    )
                )
        return results

    def _rule_all_ways(
        self, gate: Gate, groups: Sequence[Group], board: Board, stage: Stage
    ) -> Iterator[tuple[_Ruling, _Ruling, _Ruling]]:
        """On the samples as seen, and with the missing ones at their best and at their worst."""
        name = gate.metric.name
        seen = best = worst = self._rule(gate, groups, board.values[name], board, stage)
        if board.missing[name].any():
            best = self._rule(
                gate, groups, board.assuming(name, best=True, bar=gate.bar), board, stage
            )
            worst = self._rule(
                gate, groups, board.assuming(name, best=False, bar=gate.bar), board, stage
            )
        return zip(seen, best, worst, strict=True)

    def _rule(
        self, gate: Gate, groups: Sequence[Group], values: Floats, board: Board, stage: Stage
    ) -> list[_Ruling]:
        findings = [gate.assess(group, values[group.cases], board, stage) for group in groups]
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


def _unseen(metric: Metric, board: Board, group: Group) -> str | None:
    """Why a quantity that many answers did not report cannot pass on the rest."""
    answered = (board.taken & ~board.crashed & ~board.missing[metric.name])[group.cases]
    unseen = int((answered & np.isnan(board.values[metric.name][group.cases])).sum())
    if metric.bounds or unseen <= _MOST_UNSEEN * answered.sum():
        return None
    return f"{unseen:,} of {plural(int(answered.sum()), 'answer')} came without a {metric.name}."


def _surviving(
    ruling: _Ruling, at_best: Verdict, at_worst: Verdict, missing: int
) -> tuple[Verdict, str]:
    """A verdict stands only if no values for the missing samples could overturn it."""
    verdict = ruling.verdict
    survives = {
        "pass": at_worst == "pass",
        "fail": at_best == "fail",
        "inconclusive": at_worst != "fail" and "cases" in ruling.finding.figures,
    }.get(verdict, True)
    if survives or not missing:
        return verdict, ruling.finding.explain(verdict, ruling.level)
    return "error", f"{plural(missing, 'sample')} went unmeasured, enough to change the verdict."
