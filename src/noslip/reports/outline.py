"""What a report says of a result, picked and worded as plain data for the renderers to lay out.

To add a section, write a function that returns a `ReportSection` and name it in `_sections`. The
terminal, Markdown and notebooks then all show it. Nothing here is escaped: renderers do that.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from noslip.core.records import Metric
from noslip.core.results import Estimate, GateResult, Move, Notice, RunResult, SuiteResult, Verdict
from noslip.core.text import clip, plural, some
from noslip.reports import wording

# Where a report can fold a section it folds the last two. The terminal leaves out the last.
Prominence = Literal["main", "background", "extra"]


class OutlineOptions(NamedTuple):
    """How much a renderer can show."""

    rows: int  # of any one list
    background_rows: int
    arrow: str = "→"


class Column(NamedTuple):
    title: str
    kind: Literal["text", "name", "label", "number", "aside"] = "text"
    prefix: str = ""  # stands in for the title where a table has no heading
    optional: bool = False  # left out where width is short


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


class ReportSection(NamedTuple):
    """Its parts are shown in this order. A section with none of them is left out."""

    title: str
    prominence: Prominence = "main"
    colour: Verdict | None = None
    text: str = ""
    traceback: str = ""
    gates: Sequence[GateLine] = ()
    rows: Sequence[dict[Column, str]] = ()
    footnote: str = ""

    def table(self, *, narrow: bool = False) -> list[dict[Column, str]]:
        """The rows without columns that are all empty, nor the optional ones if `narrow`."""
        filled = {column for row in self.rows for column, text in row.items() if text}
        shown = {column for column in filled if not (narrow and column.optional)}
        return [{column: row[column] for column in row if column in shown} for row in self.rows]


class SuiteOutline(NamedTuple):
    name: str
    verdict: Verdict | None  # None for the only suite, whose verdict is the run's
    effort: str
    reason: str  # empty where the headline or a gate gives it
    notices: Sequence[Notice]
    sections: list[ReportSection]
    rerun: str  # the command that runs its worst case again


class Outline(NamedTuple):
    verdict: Verdict
    headline: wording.Headline
    notices: Sequence[Notice]
    suites: list[SuiteOutline]
    footer: str


def outline_of(result: RunResult, options: OutlineOptions) -> Outline:
    # A run that could not start gives every suite the same error, which the headline has.
    unstarted = result.cause == "stopped" and not any(s.samples.total for s in result.suites)
    suites = [
        _suite(result, suite, options, in_headline=unstarted or wording.decides(result, suite))
        for suite in wording.deciding_first(result)
    ]
    suites = [s for s in suites if s.effort or s.reason or s.notices or s.sections]
    headline, footer = wording.headline(result), wording.provenance(result)
    return Outline(result.verdict, headline, result.notices, suites, footer)


def _suite(
    result: RunResult, suite: SuiteResult, options: OutlineOptions, in_headline: bool
) -> SuiteOutline:
    unsaid = suite.verdict == "skipped" or (suite.has_own_verdict and not in_headline)
    worst = [case for gate in suite.gates for case in gate.violations]
    worst += [move.name for move in (*suite.broken, *suite.moved)]
    worth_rerunning = worst and suite.verdict == "fail" and suite.cases > 1
    return SuiteOutline(
        name=suite.name,
        verdict=suite.verdict if len(result.suites) > 1 else None,
        effort=wording.effort(suite) if suite.samples.total else "",
        reason=suite.reason if unsaid else "",
        notices=suite.notices,
        sections=[
            s for s in _sections(suite, options) if s.text or s.gates or s.rows or s.footnote
        ],
        rerun=wording.rerun(result, suite, worst[0]) if worth_rerunning else "",
    )


def _sections(suite: SuiteResult, options: OutlineOptions) -> Iterator[ReportSection]:
    broken = ReportSection(f"Broken: {wording.broken(suite)}", colour="fail")
    yield _with_cases(broken, suite, suite.broken, options)
    yield ReportSection("Gates", gates=list(_gate_lines(suite, options.rows)))
    yield from _failures(suite, options.background_rows)
    if suite.samples.total:
        yield _metrics(suite)
    yield _slices(suite, options)
    yield _worst_cases(suite, options)
    quarantined = ReportSection("Quarantined as flaky, so not gated", "background")
    yield _with_cases(quarantined, suite, suite.quarantined, options)
    changed = changes(suite, options.arrow).items()
    rows = [{Column("What", "aside"): what, Column("Change"): change} for what, change in changed]
    prominence: Prominence = "extra" if suite.verdict == "pass" else "main"
    yield ReportSection("Changed since the baseline", prominence, rows=rows)


def _gate_lines(suite: SuiteResult, most: int) -> Iterator[GateLine]:
    """Of a gate's many groups, up to `most` that need attention get a line; the rest share one."""
    families: dict[tuple[object, ...], list[GateResult]] = {}
    for gate in wording.by_urgency(suite.gates):
        family = gate.type, gate.metric, gate.measure, gate.by, gate.verdict, gate.blocking
        families.setdefault(family, []).append(gate)
    for gates in families.values():
        first, metric = gates[0], suite.scales.get(gates[0].metric)
        urgent = first.verdict == "fail" or (first.verdict == "inconclusive" and first.blocking)
        if first.by:
            gates = wording.worst_first(gates, metric)
        shown = gates if len(gates) == 1 or not first.by else gates[: most * urgent]
        for gate in shown:
            yield GateLine(gate, gate.title, wording.gate_figures(gate, metric), gate.reason)
        if rest := gates[len(shown) :]:
            count = plural(len(rest), "more group" if shown else "group")
            names = some((gate.slice or "" for gate in rest), 6)
            why = " Too few cases to block." if not first.blocking else ""
            why = f" {first.reason}" if first.verdict == "skipped" else why
            title = f"{first.type} {first.measured} by {first.by}"
            yield GateLine(first, title, count, f"{names}.{why}")


def _failures(suite: SuiteResult, most: int) -> Iterator[ReportSection]:
    for group in suite.failures[:most]:
        yield ReportSection(
            wording.failure_count(group),
            colour="error",
            text=group.message,
            traceback=group.detail,
            footnote=f"in {some(group.cases)}" if group.cases else "",
        )
    if rest := suite.failures[most:]:
        yield ReportSection("Other failures", footnote=plural(len(rest), "more cause"))


def _metrics(suite: SuiteResult) -> ReportSection:
    lines = list(metric_lines(suite))
    usual = lines[0].denominator if lines else ""
    # Gates leave the quarantined cases out, so their figures differ from these.
    title = f"Metrics, over {usual}{', the quarantined included' * bool(suite.quarantined)}"
    rows = [
        {
            Column("Metric"): line.title,
            Column("Mean", "number"): line.mean,
            Column("95% interval", "aside"): line.interval,
            Column("Baseline", "aside", prefix="was "): line.baseline,
            Column("Over", "aside"): "" if line.denominator == usual else line.denominator,
        }
        for line in lines
    ]
    return ReportSection(title, "background", rows=rows)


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
    """The graders, and the built-in metrics that are not zero for this agent."""
    return [
        name
        for name, found in suite.metrics.items()
        if suite.scales[name].bounds or found.mean or found.baseline
    ]


def _slices(suite: SuiteResult, options: OutlineOptions) -> ReportSection:
    """The largest moves either way; without a baseline, the weakest slices."""

    def size(move: Move) -> float:
        low, high = suite.scales[move.metric].bounds or (0.0, 1.0)
        return abs(move.now - (high if move.before is None else move.before)) / (high - low)

    compared = [move for move in suite.slices if move.before is not None] or suite.slices
    several = len({move.name for move in suite.slices}) > 1
    notable = [move for move in compared if several and size(move) >= wording.LEAST_MOVE]
    rows = [
        {
            Column("Slice", "name"): move.name,
            Column("Metric", "label"): move.metric,
            Column("Score", "number"): wording.movement(move, suite, options.arrow),
            Column("Over", "aside"): plural(move.cases, "case"),
        }
        for move in sorted(notable, key=size, reverse=True)[: options.background_rows]
    ]
    title = "Slices that moved most" if suite.history else "Weakest slices"
    return ReportSection(title, "background", rows=rows)


def _worst_cases(suite: SuiteResult, options: OutlineOptions) -> ReportSection:
    # In a run that passed, or that has broken cases, the largest falls are mostly noise.
    noise = suite.broken or (suite.verdict == "pass" and suite.history)
    title = "Cases that fell most" if suite.history else "Weakest cases"
    section = ReportSection(title, "extra" if noise else "background")
    return _with_cases(section, suite, suite.moved, options)._replace(footnote="")


def _with_cases(
    section: ReportSection, suite: SuiteResult, moves: Sequence[Move], options: OutlineOptions
) -> ReportSection:
    most = options.rows if section.prominence == "main" else options.background_rows
    cases = first_per_case(moves)
    # A broken case always went from the best score to the worst.
    score = Column("Score", "number", optional=section.colour == "fail")
    rows = [
        {
            Column("Case", "name"): move.name,
            Column("Slice", "label", optional=True): move.slice or "",
            Column("Metric", "label"): move.metric,
            score: wording.movement(move, suite, options.arrow),
            Column("Why"): clip(move.reason, 200),
        }
        for move in cases[:most]
    ]
    more = f"and {len(cases) - most:,} more" if len(cases) > most else ""
    return section._replace(rows=rows, footnote=more)


def first_per_case(moves: Sequence[Move]) -> list[Move]:
    """A case that fell on several graders is named once, by the first."""
    first: dict[str, Move] = {}
    for move in moves:
        first.setdefault(move.name, move)
    return list(first.values())


def changes(suite: SuiteResult, arrow: str = "→") -> dict[str, str]:
    """What differs from the baseline's latest run, by its name."""
    if not suite.history or not suite.record:
        return {}
    before, now = suite.history[-1], suite.record
    found = {}
    if before.commit and now.commit and before.commit != now.commit:
        found["commit"] = f"{before.commit[:7]} {arrow} {now.commit[:7]}"
    if before.models and now.models and before.models != now.models:
        found["model"] = clip(f"{', '.join(before.models)} {arrow} {', '.join(now.models)}", 300)
    if suite.changed_files:
        found["files"] = some(suite.changed_files)
    return found
