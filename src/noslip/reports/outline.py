"""What a short report picks out of a suite's result: the terminal's, and a pull request's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from noslip.core.records import Metric
from noslip.core.results import Estimate, GateResult, Move, RunResult, SuiteResult
from noslip.core.text import clip, plural, some
from noslip.reports import wording

_NOTABLE = 0.005  # the least move of a slice that is worth a line


class GateLine(NamedTuple):
    gate: GateResult  # the first, where the line stands for several
    title: str
    figures: str
    reason: str


class MetricLine(NamedTuple):
    title: str
    mean: str
    interval: str
    baseline: str
    denominator: str


def gate_lines(suite: SuiteResult, most: int) -> Iterator[GateLine]:
    """Of a gate's many groups, up to `most` that need attention get a line; the rest share one."""
    families: dict[tuple[object, ...], list[GateResult]] = {}
    for gate in wording.by_urgency(suite.gates):
        family = gate.type, gate.metric, gate.measure, gate.by, gate.verdict, gate.blocking
        families.setdefault(family, []).append(gate)
    for gates in families.values():
        first = gates[0]
        urgent = first.verdict == "fail" or (first.verdict == "inconclusive" and first.blocking)
        if first.by:
            gates.sort(key=lambda gate: standing(gate, suite.scales.get(gate.metric)))
        shown = gates if len(gates) == 1 or not first.by else gates[: most * urgent]
        for gate in shown:
            yield _own_line(gate, suite.scales.get(gate.metric))
        if rest := gates[len(shown) :]:
            measured = " ".join(filter(None, (first.type, first.metric, first.measure)))
            count = plural(len(rest), "more group" if shown else "group")
            names = some((gate.slice or "" for gate in rest), 6)
            why = " Too few cases to block." if not first.blocking else ""
            why = f" {first.reason}" if first.verdict == "skipped" else why
            yield GateLine(first, f"{measured} by {first.by}", count, f"{names}.{why}")


def _own_line(gate: GateResult, metric: Metric | None) -> GateLine:
    figures, reason = wording.gate_figures(gate, metric), gate.reason
    # A level's reason opens with its estimate, which the figures give already.
    cases = f" on {plural(gate.cases, 'case')}"
    if figures and (rest := reason.partition(f"{cases}; ")[2]):
        figures, reason = figures + cases, rest[0].upper() + rest[1:]
    return GateLine(gate, gate.title, figures, reason)


def standing(gate: GateResult, metric: Metric | None) -> float:
    """Lower is worse."""
    rising = gate.type == "ceiling" or (
        gate.type == "regression" and metric is not None and not metric.higher_is_better
    )
    return (gate.estimate or 0.0) * (-1 if rising else 1)


def metric_lines(suite: SuiteResult) -> Iterator[MetricLine]:
    def line(title: str, metric: Metric, found: Estimate) -> MetricLine:
        return MetricLine(
            title,
            "no score" if found.mean is None else wording.level(found.mean, metric),
            wording.interval(found, metric),
            "" if found.baseline is None else wording.level(found.baseline, metric),
            wording.denominator(found),
        )

    for name in measured(suite):
        whole = line(name, suite.scales[name], suite.metrics[name])
        if whole.baseline and name in suite.new and suite.new[name].cases:
            yield whole._replace(baseline=f"{whole.baseline} without the new cases")
            yield line(f"{name}, new cases", suite.scales[name], suite.new[name])
        else:
            yield whole
        if name in suite.holdout:
            yield line(f"{name}, held out", suite.scales[name], suite.holdout[name])


def measured(suite: SuiteResult) -> list[str]:
    """The graders, and those built-in metrics that this agent shows any of."""
    return [
        name
        for name, found in suite.metrics.items()
        if suite.scales[name].bounds or found.mean or found.baseline
    ]


def notable_slices(suite: SuiteResult) -> list[Move]:
    """The largest moves either way; without a baseline, the weakest slices."""

    def size(move: Move) -> float:
        low, high = suite.scales[move.metric].bounds or (0.0, 1.0)
        return abs(move.now - (high if move.before is None else move.before)) / (high - low)

    compared = [move for move in suite.slices if move.before is not None] or suite.slices
    if len({move.name for move in suite.slices}) < 2:
        return []
    return sorted((m for m in compared if size(m) >= _NOTABLE), key=size, reverse=True)


def one_a_case(moves: Sequence[Move]) -> list[Move]:
    """A case that fell on several graders is named once, by the first."""
    first: dict[str, Move] = {}
    for move in moves:
        first.setdefault(move.name, move)
    return list(first.values())


def changes(suite: SuiteResult) -> dict[str, str]:
    """What differs from the baseline's latest run, by its name."""
    if not suite.history or not suite.record:
        return {}
    before, now = suite.history[-1], suite.record
    found = {}
    if before.commit and now.commit and before.commit != now.commit:
        found["commit"] = f"{before.commit[:7]} -> {now.commit[:7]}"
    if before.models and now.models and before.models != now.models:
        found["model"] = clip(f"{', '.join(before.models)} -> {', '.join(now.models)}", 300)
    if suite.changed_files:
        found["files"] = some(suite.changed_files)
    return found


def rerun_worst(result: RunResult, suite: SuiteResult) -> str:
    """The command that runs a failed suite's worst case again, if there is one."""
    cases = [case for gate in suite.gates for case in gate.violations]
    cases += [move.name for move in (*suite.broken, *suite.moved)]
    useful = cases and suite.verdict == "fail" and suite.cases > 1
    return wording.rerun(result, suite, cases[0]) if useful else ""
