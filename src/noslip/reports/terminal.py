"""Lays a result's outline out in a terminal."""

from collections.abc import Sequence

from noslip.core.results import Notice, RunResult
from noslip.core.text import clip
from noslip.reports.layout import Cell, Page
from noslip.reports.outline import Column, OutlineOptions, ReportSection, SuiteOutline, outline_of

_COLOURS = {
    "pass": "green",
    "fail": "red",
    "error": "magenta",
    "inconclusive": "yellow",
    "skipped": "dim",
    None: "",
}
_CELL_STYLES = {"label": "dim", "aside": "dim", "number": "bold right"}
_CELL_WIDTHS = {"name": 36, "label": 24}


def print_report(result: RunResult) -> None:
    outline = outline_of(result, OutlineOptions(rows=8, background_rows=5, arrow="->"))
    page, colour, headline = Page(), _COLOURS[outline.verdict], outline.headline
    badge = Cell(f" {outline.verdict.upper()} ", f"bold reverse {colour}")
    first, *rest = (f"{headline.finding}." if headline.finding else headline.reason).split("\n")
    rows = [[badge, Cell(first, "bold")], *([Cell(""), Cell(line)] for line in rest)]
    if headline.consequence:
        rows.append([Cell(""), Cell(headline.consequence, colour)])
    page.blank()
    page.table(0, rows)
    if outline.notices:
        page.blank()
        _notices(page, 0, outline.notices)
    for suite in outline.suites:
        _suite(page, suite)
    page.blank()
    page.row(0, Cell(outline.footer, "dim"))
    page.print()


def _notices(page: Page, indent: int, notices: Sequence[Notice]) -> None:
    warnings = [[Cell("!", "bold yellow"), Cell(n.message, "yellow")] for n in notices if n.warning]
    facts = [[Cell("-", "dim"), Cell(n.message)] for n in notices if not n.warning]
    page.table(indent, warnings + facts)


def _heading(page: Page, title: str, style: str = "") -> None:
    page.blank()
    page.row(2, Cell(title, f"bold {style}"))


def _suite(page: Page, suite: SuiteOutline) -> None:
    verdict = Cell(suite.verdict or "", _COLOURS[suite.verdict])
    page.blank()
    page.row(0, Cell(suite.name, "bold"), verdict, Cell(suite.effort, "dim"))
    if suite.reason:
        page.row(2, Cell(suite.reason))
    for section in suite.sections:
        if section.prominence != "extra":
            _section(page, section)
    if suite.notices:
        _heading(page, "Notes")
        _notices(page, 4, suite.notices)
    if suite.rerun:
        _heading(page, "To run one case again")
        page.block(4, suite.rerun)


def _section(page: Page, section: ReportSection) -> None:
    _heading(page, section.title, _COLOURS[section.colour])
    if not section.traceback.rstrip().endswith(section.text):  # a traceback ends with it
        page.row(4, Cell(section.text))
    page.block(4, section.traceback)
    gates: list[list[Cell]] = []
    for gate, title, figures, reason in section.gates:
        verdict = Cell(gate.verdict, f"{_COLOURS[gate.verdict]} {'bold' * gate.blocking}")
        gates += [verdict, Cell(f"{clip(title, 100)}  {figures}")], [Cell(""), Cell(reason, "dim")]
    page.table(4, gates)
    page.table(4, [[_cell(*cell) for cell in row.items()] for row in section.table(narrow=True)])
    if section.footnote:
        page.row(4, Cell(section.footnote, "dim"))


def _cell(column: Column, text: str) -> Cell:
    text = clip(text, _CELL_WIDTHS.get(column.kind, 600))
    return Cell(text and column.prefix + text, _CELL_STYLES.get(column.kind, ""))
