"""Combines gates into a suite's verdict, and suites into a run's. It reads and writes nothing.

`pass` means that every blocking gate passed on enough of its cases.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from noslip.core.results import (
    CURED_BY_PROMOTION,
    Cause,
    FailureGroup,
    GateResult,
    Policy,
    SuiteResult,
    Verdict,
    blocks,
    worst,
)
from noslip.core.text import plural
from noslip.gates.base import GateOptions, Stage
from noslip.gates.coverage import mostly_crashed
from noslip.gates.gate_set import GateSet
from noslip.gates.score_matrix import ScoreMatrix

EXIT_CODES: dict[Verdict, int] = {"fail": 1, "error": 3, "inconclusive": 4}  # when it blocks


class Conclusion(NamedTuple):
    verdict: Verdict
    cause: Cause | None
    reason: str
    blocks: bool = False
    deciding: int | None = None  # the index of the gate, or of the suite, that decided

    @classmethod
    def of(
        cls, verdict: Verdict, cause: Cause | None, reason: str, on_inconclusive: Policy
    ) -> "Conclusion":
        return cls(verdict, cause, reason, blocks(verdict, on_inconclusive))

    @classmethod
    def error(cls, cause: Cause, reason: str) -> "Conclusion":
        return cls("error", cause, reason, blocks=True)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict] if self.blocks else 0

    def of_suite(self, name: str) -> SuiteResult:
        return SuiteResult(
            name=name,
            verdict=self.verdict,
            cause=self.cause,
            reason=self.reason,
            blocks=self.blocks,
            deciding_gate=self.deciding,
        )


class SuiteContext(NamedTuple):
    """What a suite's verdict depends on beside its scores."""

    on_inconclusive: Policy = "warn"
    failures: Sequence[FailureGroup] = ()  # the commonest first
    incomplete: Conclusion | None = None  # the verdict for missing evidence, unless a gate fails
    left_out: Sequence[GateResult] = ()  # the gates that this tier does not apply
    awaits_promotion: bool = False  # the run may be the first baseline, so lacking one only warns
    gated_elsewhere: bool = False  # as a shard is, and the baseline's side of a comparison


def left_out(gate: GateOptions, reason: str) -> GateResult:
    """A gate that does not belong to this kind of run, and so does not affect its verdict."""
    return GateResult(
        type=gate.type,
        metric=gate.metric,
        verdict="skipped",
        cause="left_out",
        reason=reason,
        blocking=False,
    )


def evaluate(
    gate_set: GateSet, matrix: ScoreMatrix, stage: Stage, context: SuiteContext | None = None
) -> tuple[Conclusion, list[GateResult]]:
    context = context or SuiteContext()
    gates = [*gate_set.results(matrix, stage, context.on_inconclusive), *context.left_out]
    if context.awaits_promotion:
        gates = [
            replace(gate, on_inconclusive="warn") if gate.cause in CURED_BY_PROMOTION else gate
            for gate in gates
        ]
    if matrix.taken.any() and matrix.timed_out[matrix.taken].all():
        reason = "Every sample timed out"
        gates = [replace(g, verdict="error", cause="timed_out", reason=f"{reason}.") for g in gates]
        return Conclusion.error("timed_out", f"{reason}: {_commonest_cause(context)}."), gates
    return _conclude_suite(gates, matrix, gate_set, context), gates


def _conclude_suite(
    gates: Sequence[GateResult], matrix: ScoreMatrix, gate_set: GateSet, context: SuiteContext
) -> Conclusion:
    by_gates = roll_up(gates, context.on_inconclusive)
    crashes = None if context.gated_elsewhere else _crashes(matrix, gate_set, context)
    if crashes and crashes.verdict == "fail" and by_gates.cause != "violation":
        return crashes
    if by_gates.verdict == "fail":
        return by_gates
    if context.incomplete:
        return context.incomplete
    if crashes and crashes.verdict == "error":
        return crashes
    unmeasured = int((matrix.any_missing() & matrix.taken).sum())
    total = int(matrix.taken.sum())
    if by_gates.cause == "unmeasured" or unmeasured == total or _has_gaps(gates, matrix):
        why = _commonest_cause(context, "unmeasured")
        reason = f"{unmeasured:,} of {total:,} samples went unmeasured: {why}"
        return Conclusion.error("unmeasured", reason)
    return crashes if crashes and by_gates.verdict == "pass" else by_gates


def _commonest_cause(context: SuiteContext, outcome: str = "crashed") -> str:
    return next((f.message for f in context.failures if f.outcome == outcome), "no cause is known")


def _crashes(matrix: ScoreMatrix, gate_set: GateSet, context: SuiteContext) -> Conclusion | None:
    """The verdict if most samples crash, which gates miss when the baseline crashes as often."""
    if (significant := mostly_crashed(matrix, gate_set.quarantined)) is None:
        return None
    crashed, total = int(matrix.crashed.sum()), int(matrix.taken.sum())
    count = "Every sample" if crashed == total else f"{crashed:,} of {plural(total, 'sample')}"
    reason = f"{count} crashed: {_commonest_cause(context)}"
    outage = gate_set.outage(matrix) if significant else None
    if outage and not mostly_crashed(matrix, gate_set.quarantined, outage.samples):
        return Conclusion.error("outage", f"{outage.describe()}. {reason}")
    return Conclusion.of(
        "fail" if significant else "inconclusive", "crashed", reason, context.on_inconclusive
    )


def _has_gaps(gates: Sequence[GateResult], matrix: ScoreMatrix) -> bool:
    """Whether a case has no score at all on a metric that no gate has checked."""
    checked = {gate.metric for gate in gates if gate.blocking and gate.verdict != "skipped"}
    return any(
        (matrix.missing[name].any(1) & np.isnan(matrix.values[name]).all(1)).any()
        for name in ({gate.metric for gate in gates} - checked) & matrix.values.keys()
    )


def roll_up(gates: Sequence[GateResult], on_inconclusive: Policy = "warn") -> Conclusion:
    """The verdict of gates alone. `on_inconclusive` holds where there is none that can block."""
    blocking = [place for place, gate in enumerate(gates) if gate.blocking]
    if not blocking:
        why = gates[0].reason if gates else "This tier has none."
        reason = f"No gate could be evaluated. {why}"
        return Conclusion.of("inconclusive", "no_gate", reason, on_inconclusive)
    verdict = worst(gates[place].counts_as for place in blocking)
    if verdict == "pass":
        unused = sum(gate.cause == "left_out" for gate in gates)
        others = f" {plural(unused, 'other gate')} did not apply here." if unused else ""
        return Conclusion(verdict, "cleared", f"{plural(len(blocking), 'gate')} passed.{others}")
    tied = [place for place in blocking if gates[place].counts_as == verdict]
    deciding = min(tied, key=lambda place: _rank(gates[place]))
    gate = gates[deciding]
    if all(gates[place].verdict == "skipped" for place in blocking):
        reason = f"No gate could be evaluated. {gate.reason}"
    else:
        more = f" (And {plural(len(tied) - 1, 'more gate')}.)" if len(tied) > 1 else ""
        reason = f"{gate.title}: {gate.reason}{more}"
    return Conclusion(verdict, gate.cause, reason, gate.blocks, deciding)


def conclude_gates(suite: SuiteResult, gates: Sequence[GateResult]) -> Conclusion:
    """The verdict of some of a suite's gates. The suite's own verdict applies to all of them."""
    if suite.has_own_verdict and (suite.blocks or suite.cause != "no_gate"):
        return Conclusion(suite.verdict, suite.cause, suite.reason, suite.blocks)
    found = roll_up(gates)
    if not gates:
        return found._replace(reason="This tier does not evaluate it.")
    if found.verdict == "pass":
        return found
    gate = gates[found.deciding or 0]
    return found._replace(verdict=gate.verdict if gate.blocking else "skipped", reason=gate.reason)


def _rank(gate: GateResult) -> tuple[float, ...]:
    """Which gate to report: one that blocks, a violation, a gap in coverage, the worst slice."""
    return (
        not gate.blocks,
        gate.cause != "violation",
        gate.cause == "undecided",
        (gate.slice is None) == (gate.verdict == "fail"),
        gate.type != "regression",
        -abs(gate.estimate or 0) if gate.type == "regression" else 0,
    )


def conclude_run(suites: Sequence[SuiteResult]) -> Conclusion:
    verdict = worst(suite.verdict for suite in suites)
    if verdict == "skipped":
        return Conclusion(verdict, "untouched", "The change touches no suite, so nothing was run.")
    tied = [place for place, suite in enumerate(suites) if suite.verdict == verdict]
    deciding = min(tied, key=lambda place: not suites[place].blocks)
    suite, skipped = suites[deciding], sum(suite.verdict == "skipped" for suite in suites)
    if verdict == "pass" and len(suites) > 1:
        reason = f"All {len(suites)} suites passed."
        if skipped:
            reason = f"{plural(len(tied), 'suite')} passed, and {skipped} skipped as untouched."
        new_cases = "".join(
            f" {each.name}: {note}" for each in suites if (note := each.new_cases_note)
        )
        return Conclusion(verdict, suite.cause, reason + new_cases)
    reason = suite.reason if len(suites) - skipped == 1 else f"{suite.name}: {suite.reason}"
    return Conclusion(verdict, suite.cause, reason, suite.blocks, deciding)
