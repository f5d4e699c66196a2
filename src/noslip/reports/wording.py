"""The headline, figures in words and the order of gates, the same in every report and alert."""

import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple, get_args

from noslip.core.records import Metric
from noslip.core.results import (
    Estimate,
    FailureGroup,
    GateResult,
    Move,
    RunResult,
    SuiteResult,
    Verdict,
)
from noslip.core.text import clip, dollars, plural, some

LEAST_MOVE = 0.005  # of a score's range; less counts as no change
# Only the backticks in noslip's own messages are shown as code, not those in users' text.
COMMAND = re.compile(r"(`(?:noslip [\w -]+|never)`)")
_SUMMARIES = {
    "pass": "the agent passed its gates",
    "fail": "the agent failed",
    "error": "the agent could not be measured",
    "inconclusive": "nothing is proved either way",
    "skipped": "there was nothing to run",
}


class Headline(NamedTuple):
    finding: str  # the deciding gate's, in a few plain words; empty where only `reason` can say it
    title: str  # the finding, or else what the verdict means
    reason: str
    consequence: str  # of an inconclusive verdict


def by_urgency(gates: Iterable[GateResult]) -> list[GateResult]:
    order = get_args(Verdict)
    return sorted(gates, key=lambda gate: (not gate.blocking, order.index(gate.verdict)))


def worst_first(gates: Iterable[GateResult], metric: Metric | None) -> list[GateResult]:
    """Gates of one type on this metric, by their estimates."""

    def goodness(gate: GateResult) -> float:
        return (gate.estimate or 0.0) * (1 if higher_is_better(gate, metric) else -1)

    return sorted(gates, key=goodness)


def higher_is_better(gate: GateResult, metric: Metric | None) -> bool:
    if gate.type in ("floor", "ceiling") or metric is None:
        return gate.type != "ceiling"
    return metric.higher_is_better


def deciding_first(result: RunResult) -> list[SuiteResult]:
    return sorted(result.suites, key=lambda suite: suite.verdict != result.verdict)


def decides(result: RunResult, suite: SuiteResult) -> bool:
    """Whether the run's reason is this suite's."""
    place = result.deciding_suite
    return len(result.suites) == 1 or (place is not None and result.suites[place] is suite)


def headline(result: RunResult, quotes: str = '""') -> Headline:
    consequence = ""
    if result.verdict == "inconclusive":
        warned = "This is not a pass, but it does not block (exit 0)."
        consequence = "That blocks here." if result.exit_code else warned
    suite = None if result.deciding_suite is None else result.suites[result.deciding_suite]
    if suite and suite.deciding_gate is not None:
        gate = suite.gates[suite.deciding_gate]
        if finding := _finding(suite, gate, quotes):
            return Headline(finding, finding, gate.reason, consequence)
    summary = _SUMMARIES[result.verdict]
    alone = len(result.suites) == 1
    title = f"{result.suites[0].name}: {summary}" if alone else summary.capitalize()
    return Headline("", title, result.reason, consequence)


def _finding(suite: SuiteResult, gate: GateResult, quotes: str) -> str:
    metric, name = suite.scales.get(gate.metric, Metric(gate.metric)), gate.measured
    fell, drop = ("fell", "drop") if metric.higher_is_better else ("rose", "rise")
    bar = "" if gate.bar is None else f" of {level(gate.bar, metric)}"
    finding = {
        ("regression", "fail"): f"{name} {fell} {metric.show_change(abs(gate.estimate or 0))}",
        ("regression", "inconclusive"): f"a {drop} in {name} is not ruled out",
        ("floor", "fail"): f"{name} is under its floor{bar}",
        ("floor", "inconclusive"): f"{name} is not proved to clear its floor{bar}",
        ("ceiling", "fail"): f"{name} is over its ceiling{bar}",
        ("ceiling", "inconclusive"): f"{name} is not proved to keep under its ceiling{bar}",
        ("never", "fail"): f"{name} was violated",
    }.get((gate.type, gate.verdict))
    if not finding or gate.cause not in ("drop", "level", "violation", "undecided"):
        return ""
    group = "" if gate.slice is None else f" in {gate.by} {clip(gate.slice, 60).join(quotes)}"
    note = suite.new_case_scores if gate.verdict != "fail" else ""
    return f"{suite.name}: {finding}{group}{note and f'. {note}'}"


def level(value: float, metric: Metric) -> str:
    return metric.show(value + 0.0)  # never a negative zero


def signed(share: float) -> str:
    """In percent, with a sign unless it rounds to zero."""
    hundredths = round(share * 100, 1)
    return f"{hundredths:+.1f}" if hundredths else "0.0"


def change(share: float, metric: Metric) -> str:
    """Points of a score's range, or a share of a quantity's baseline."""
    return f"{signed(share)}{' pts' if metric.bounds else '%'}"


def gate_estimate(gate: GateResult, metric: Metric | None) -> str:
    if gate.estimate is None or metric is None:
        return ""
    return (change if gate.type == "regression" else level)(gate.estimate, metric)


def gate_interval(gate: GateResult, metric: Metric | None) -> str:
    if gate.estimate is None or metric is None or (gate.low is None and gate.high is None):
        return ""
    low, high = (
        "?" if end is None else signed(end) if gate.type == "regression" else level(end, metric)
        for end in (gate.low, gate.high)
    )
    return f"[{low}, {high}]"


def gate_figures(gate: GateResult, metric: Metric | None) -> str:
    """The estimate and its interval, such as "-4.1 pts [-6.0, -2.2]"."""
    return f"{gate_estimate(gate, metric)} {gate_interval(gate, metric)}".strip()


def reason_with_cases(gate: GateResult) -> str:
    return f"{gate.reason} Cases: {some(gate.violations)}." if gate.violations else gate.reason


def interval(estimate: Estimate, metric: Metric) -> str:
    """Empty where there is none, or where its ends read the same."""
    if estimate.low is None or estimate.high is None:
        return ""
    low, high = level(estimate.low, metric), level(estimate.high, metric)
    return "" if low == high else f"[{low}, {high}]"


def denominator(estimate: Estimate) -> str:
    parts = [plural(estimate.cases, "case"), plural(estimate.samples, "sample")]
    left_out = {"unmeasured": estimate.unmeasured, "not applicable": estimate.not_applicable}
    return ", ".join(parts + [f"{count:,} {why}" for why, count in left_out.items() if count])


def movement(move: Move, suite: SuiteResult, arrow: str = "->") -> str:
    metric = suite.scales[move.metric]
    now = level(move.now, metric)
    return now if move.before is None else f"{level(move.before, metric)} {arrow} {now}"


def broken(suite: SuiteResult) -> str:
    count = len({move.name for move in suite.broken})
    return f"{plural(count, 'case')} that always passed now always fail{'s' * (count == 1)}"


def failure_count(group: FailureGroup) -> str:
    return f"{plural(group.count, 'sample')} {group.outcome}"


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
        parts.append(dollars(suite.cost_usd))
    return ", ".join(parts)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def provenance(result: RunResult) -> str:
    commit = f", commit {result.commit[:7]}" if result.commit else ""
    took = duration(result.seconds)
    return f"run {result.id}, tier {result.tier}, seed {result.seed}{commit}, {took}"


def rerun(result: RunResult, suite: SuiteResult, case: str | None = None) -> str:
    """The command that runs one case again; without a case, all of it up to the id.

    Empty for a run that no config file describes, such as a comparison.
    """
    if not result.config.endswith((".yaml", ".yml")):
        return ""
    words = ["noslip", "run"]
    words += ["-c", result.config] if result.config != "noslip.yaml" else []
    words += ["--suite", suite.name] if len(result.suites) > 1 else []
    words += ["--seed", str(result.seed), "--case"]
    return shlex.join(words if case is None else [*words, case])
