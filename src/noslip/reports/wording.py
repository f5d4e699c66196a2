"""Figures in words, the same in every report."""

from noslip.records import Metric
from noslip.results import Estimate, GateResult, Move, SuiteResult
from noslip.text import plural

_ORDER = ("fail", "error", "inconclusive", "pass", "skipped")


def by_urgency(gates: tuple[GateResult, ...]) -> list[GateResult]:
    return sorted(gates, key=lambda gate: (not gate.blocking, _ORDER.index(gate.verdict)))


def gate_figures(gate: GateResult, metric: Metric | None) -> str:
    """The estimate and its interval, such as "-4.1 pts [-6.0, -2.2]"."""
    if gate.estimate is None or metric is None:
        return ""
    if gate.type == "regression":
        estimate = f"{gate.estimate * 100:+.1f}{' pts' if metric.bounds else '%'}"
        ends = [None if end is None else f"{end * 100:+.1f}" for end in (gate.low, gate.high)]
    else:
        estimate = metric.show(gate.estimate)
        ends = [None if end is None else metric.show(end) for end in (gate.low, gate.high)]
    return f"{estimate} [{ends[0] or '?'}, {ends[1] or '?'}]"


def interval(estimate: Estimate, metric: Metric) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"[{metric.show(estimate.low)}, {metric.show(estimate.high)}]"


def denominator(estimate: Estimate) -> str:
    parts = [plural(estimate.cases, "case"), plural(estimate.samples, "sample")]
    left_out = {"unmeasured": estimate.unmeasured, "not applicable": estimate.not_applicable}
    return ", ".join(parts + [f"{count:,} {why}" for why, count in left_out.items() if count])


def movement(move: Move, metric: Metric) -> str:
    now = metric.show(move.now)
    return now if move.before is None else f"{metric.show(move.before)} -> {now}"


def effort(suite: SuiteResult) -> str:
    """What the suite ran, and what that cost."""
    counts = suite.samples
    cases = plural(suite.cases, "case")
    covered = cases if suite.cases_run == suite.cases else f"{suite.cases_run:,} of {cases}"
    parts = [covered, plural(counts.total, "sample")]
    if counts.cached:
        parts.append(f"{counts.cached:,} cached, {counts.total - counts.cached:,} live")
    trouble = {"crashed": counts.crashed, "unmeasured": counts.unmeasured}
    parts += [f"{count:,} {what}" for what, count in trouble.items() if count]
    if suite.cost_usd:
        parts.append(
            f"${suite.cost_usd:,.2f}" if suite.cost_usd >= 0.1 else f"${suite.cost_usd:.4f}"
        )
    return ", ".join(parts)
