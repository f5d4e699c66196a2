"""The message of a test that did not pass, for pytest and `Suite.assert_passes`."""

from collections.abc import Iterable

from noslip.core.results import GateResult, RunResult, SuiteResult
from noslip.core.text import clip, plural, printable
from noslip.reports import wording

_MOST_LINES = 10  # of gates, and of cases


def explain(result: RunResult, suite: SuiteResult, gates: Iterable[GateResult]) -> str:
    """Those of the gates that did not pass, and the cases behind them."""
    open_gates = wording.by_urgency(
        gate for gate in gates if gate.blocking and gate.verdict not in ("pass", "skipped")
    )
    lines = []
    if suite.has_own_verdict or suite.verdict == "error" or not open_gates:
        lines.append(f"{suite.verdict}: {suite.reason}")
    for gate in open_gates[:_MOST_LINES]:
        lines.append(f"{gate.verdict}: {gate.title}: {wording.reason_with_cases(gate)}")
    if len(open_gates) > _MOST_LINES:
        lines.append(f"and {plural(len(open_gates) - _MOST_LINES, 'more gate')}")
    failed = {gate.metric for gate in open_gates if gate.verdict == "fail"}
    moves = {m.name: m for m in (*suite.broken, *suite.moved) if m.metric in failed}
    for move in list(moves.values())[:_MOST_LINES]:
        score = wording.movement(move, suite)
        lines.append(f"  {clip(move.name, 60)}: {move.metric} {score}, {clip(move.reason)}")
    lines.append(f"({wording.provenance(result)})")
    return printable("\n".join(lines))
