"""The report in a terminal: the verdict first, then why, then where to look."""

import sys
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from noslip.reports import wording
from noslip.results import GateResult, Move, Result, SuiteResult
from noslip.text import clip, plural, printable, some

_COLOURS = {
    "pass": "green",
    "fail": "red",
    "error": "magenta",
    "inconclusive": "yellow",
    "skipped": "bright_black",
}
_ROWS = 8  # of any one list; the other reports have them all
_LOG_WIDTH = 120


def print_report(result: Result) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _LOG_WIDTH)
    with console:
        badge = _text(f" {result.verdict.upper()} ", f"bold reverse {_COLOURS[result.verdict]}")
        console.print()
        console.print(_grid([[badge, _text(result.reason, "bold")]]))
        if result.verdict == "inconclusive" and not result.exit_code:
            console.print(_text("This is not a pass, but it does not block (exit 0).", "yellow"))
        for notice in result.notices:
            console.print(_grid([[_text("!", "bold yellow"), _text(notice.message, "yellow")]]))
        for suite in result.suites:
            _print_suite(console, suite, alone=len(result.suites) == 1)
        footer = f"run {result.id}, tier {result.tier}, seed {result.seed}, {result.seconds:.1f} s"
        console.print(_text(f"\n{footer}", "dim"))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _grid(rows: Sequence[Sequence[Text]]) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in rows[0]:
        table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _print_suite(console: Console, suite: SuiteResult, *, alone: bool) -> None:
    def section(title: str, *parts: RenderableType, style: str = "bold") -> None:
        console.print(_text(f"\n  {title}", style))
        for part in parts:
            console.print(Padding(part, (0, 0, 0, 4), expand=False))

    if alone and not suite.samples.total and suite.verdict != "skipped":
        return
    detail = wording.effort(suite) if suite.samples.total else suite.reason
    name = _text(f"\n{suite.name}", "bold underline")
    console.print(
        name, _text(suite.verdict, _COLOURS[suite.verdict]), _text(detail, "dim"), sep="  "
    )
    if suite.broken:
        title = f"Broken: {plural(len(suite.broken), 'case')} that always passed now always fail"
        section(
            title.replace("fail", "fails") if len(suite.broken) == 1 else title,
            *_cases(suite, suite.broken),
            style="bold red",
        )
    if suite.gates:
        section("Gates", _gates(suite))
    if measured := _metrics(suite):
        section("Metrics", _grid(measured))
    if slices := _slices(suite):
        section("Slices that moved most" if suite.history else "Weakest slices", _grid(slices))
    if suite.moved and (suite.verdict != "pass" or not suite.history):
        title = "Cases that fell most" if suite.history else "Weakest cases"
        section(title, *_cases(suite, suite.moved[:5]))
    if suite.quarantined:
        section("Quarantined: reported, not gated", *_cases(suite, suite.quarantined))
    for group in suite.failures[:5]:
        lines = [_text(group.message)]
        lines += [_text(f"in {some(group.cases)}", "dim")] if group.cases else []
        lines += [_text(group.detail, "dim")] if group.detail else []
        section(f"{plural(group.count, 'sample')} {group.outcome}", *lines, style="bold magenta")
    if suite.notices:
        section("Notes", *(_text(notice.message, "yellow") for notice in suite.notices))


def _gates(suite: SuiteResult) -> Table:
    """Of a gate's many groups, each that needs attention gets a line, and the rest share one."""
    rows: list[list[Text]] = []

    def row(gate: GateResult, title: str, figures: str, reason: str) -> None:
        colour = _COLOURS[gate.verdict]
        verdict = _text(gate.verdict, f"bold {colour}" if gate.blocking else f"dim {colour}")
        body = Text("  ").join([_text(title, "bold"), _text(figures)])
        rows.append([verdict, Text("\n").join([body, _text(reason, "dim")]) if reason else body])

    def family(gate: GateResult) -> tuple[object, ...]:
        return gate.type, gate.metric, gate.measure, gate.by, gate.verdict, gate.blocking

    for _, members in groupby(wording.by_urgency(suite.gates), family):
        gates = list(members)
        urgent = gates[0].verdict == "fail" or (gates[0].verdict != "pass" and gates[0].blocking)
        alike = gates[0].verdict == "skipped" or not urgent
        shown = gates if len(gates) == 1 or not gates[0].by else [] if alike else gates[:_ROWS]
        for gate in shown:
            figures = wording.gate_figures(gate, suite.scales.get(gate.metric))
            row(gate, gate.title, figures, gate.reason)
        if rest := gates[len(shown) :]:
            first = rest[0]
            title = f"{first.type} {first.metric} by {first.by}"
            names = some((gate.slice or "" for gate in rest), 6)
            row(first, title, names, "" if first.blocking else "Too few cases to block.")
    return _grid(rows)


def _metrics(suite: SuiteResult) -> list[list[Text]]:
    rows = []
    held_out = [(f"{name}, held out", name, found) for name, found in suite.holdout.items()]
    for title, name, found in [*((n, n, e) for n, e in suite.metrics.items()), *held_out]:
        metric = suite.scales[name]
        if not metric.bounds and not found.mean:
            continue
        mean = "no score" if found.mean is None else metric.show(found.mean)
        before = "" if found.baseline is None else f"was {metric.show(found.baseline)}"
        asides = wording.interval(found, metric), before, wording.denominator(found)
        rows.append([_text(title), _text(mean, "bold"), *(_text(a, "dim") for a in asides)])
    return rows


def _slices(suite: SuiteResult) -> list[list[Text]]:
    def notable(move: Move) -> bool:
        return move.now < 1 if move.before is None else abs(move.now - move.before) >= 0.005

    moves = sorted(filter(notable, suite.slices), key=lambda m: -abs(m.now - (m.before or m.now)))
    return [
        [
            _text(clip(move.name, 40)),
            _text(move.metric, "dim"),
            _text(wording.movement(move, suite.scales[move.metric])),
            _text(plural(move.cases, "case"), "dim"),
        ]
        for move in moves[:5]
    ]


def _cases(suite: SuiteResult, moves: Sequence[Move]) -> list[RenderableType]:
    rows = [
        [
            _text(clip(move.name, 40)),
            _text(f"{move.metric} {wording.movement(move, suite.scales[move.metric])}", "dim"),
            _text(clip(move.reason, 110)),
        ]
        for move in moves[:_ROWS]
    ]
    rest = len(moves) - _ROWS
    return [_grid(rows), *([_text(f"and {rest:,} more", "dim")] if rest > 0 else [])]
