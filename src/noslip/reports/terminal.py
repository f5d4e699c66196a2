"""The report in a terminal: the verdict first, then why, then where to look."""

from collections.abc import Sequence

from noslip.core.results import FailureGroup, Move, Notice, RunResult, SuiteResult
from noslip.core.text import clip, plural, some
from noslip.reports import outline as digest
from noslip.reports import wording
from noslip.reports.layout import Cell, Page

_COLOURS = {
    "pass": "green",
    "fail": "red",
    "error": "magenta",
    "inconclusive": "yellow",
    "skipped": "dim",
}
_ROWS = 8  # of any one list; the other reports have them all
_FEW = 5  # of a list that is only background


def print_report(result: RunResult) -> None:
    page, colour = Page(), _COLOURS[result.verdict]
    badge = Cell(f" {result.verdict.upper()} ", f"bold reverse {colour}")
    headline = wording.headline(result)
    first, *rest = (f"{headline}." if headline else result.reason).split("\n")
    rows = [[badge, Cell(first, "bold")], *([Cell(""), Cell(line)] for line in rest)]
    if result.verdict == "inconclusive" and not result.exit_code:
        rows.append([Cell(""), Cell(wording.NOT_A_PASS, colour)])
    page.blank()
    page.table(0, rows)
    if result.notices:
        page.blank()
        _notices(page, 0, result.notices)
    for suite in wording.deciding_first(result):
        if suite.samples.total or suite.notices or suite.reason != result.reason:
            _suite(page, result, suite)
    page.blank()
    page.row(0, Cell(wording.provenance(result), "dim"))
    page.print()


def _notices(page: Page, indent: int, notices: Sequence[Notice]) -> None:
    warnings = [[Cell("!", "bold yellow"), Cell(n.message, "yellow")] for n in notices if n.warning]
    facts = [[Cell("-", "dim"), Cell(n.message)] for n in notices if not n.warning]
    page.table(indent, warnings + facts)


def _heading(page: Page, title: str, style: str = "") -> None:
    page.blank()
    page.row(2, Cell(title, f"bold {style}"))


def _suite(page: Page, result: RunResult, suite: SuiteResult) -> None:
    several = len(result.suites) > 1
    page.blank()
    page.row(
        0,
        Cell(suite.name, "bold"),
        Cell(suite.verdict if several else "", _COLOURS[suite.verdict]),
        Cell(wording.effort(suite) if suite.samples.total else "", "dim"),
    )
    if suite.verdict == "skipped" or wording.needs_own_reason(result, suite):
        page.row(2, Cell(suite.reason))
    if suite.broken:
        _heading(page, f"Broken: {wording.broken(suite)}", "red")
        _cases(page, suite, suite.broken, _ROWS, scores=False)
    if suite.gates:
        _heading(page, "Gates")
        _gates(page, suite)
    for group in suite.failures[:_FEW]:
        _failure(page, group)
    if len(suite.failures) > _FEW:
        page.row(4, Cell(f"and {plural(len(suite.failures) - _FEW, 'more cause')}", "dim"))
    if suite.samples.total:
        _background(page, suite)
    if suite.notices:
        _heading(page, "Notes")
        _notices(page, 4, suite.notices)
    if command := digest.rerun_worst(result, suite):
        _heading(page, "To run one case again")
        page.block(4, command)


def _gates(page: Page, suite: SuiteResult) -> None:
    rows = []
    for gate, title, figures, reason in digest.gate_lines(suite, _ROWS):
        verdict = Cell(gate.verdict, f"{_COLOURS[gate.verdict]} {'bold' * gate.blocking}")
        rows.append([verdict, Cell(f"{clip(title, 100)}  {figures}")])
        rows.append([Cell(""), Cell(reason, "dim")])
    page.table(4, rows)


def _failure(page: Page, group: FailureGroup) -> None:
    _heading(page, f"{plural(group.count, 'sample')} {group.outcome}", "magenta")
    if not group.detail.rstrip().endswith(group.message):  # as a traceback does
        page.row(4, Cell(group.message))
    page.block(4, group.detail)
    if group.cases:
        page.row(4, Cell(f"in {some(group.cases)}", "dim"))


def _background(page: Page, suite: SuiteResult) -> None:
    """What is not the verdict, but helps to find its cause."""
    _metrics(page, suite)
    if slices := digest.notable_slices(suite)[:_FEW]:
        _heading(page, "Slices that moved most" if suite.history else "Weakest slices")
        page.table(4, [[*_move(suite, m), Cell(plural(m.cases, "case"), "dim")] for m in slices])
    # Beside a pass, or beside cases that broke outright, the largest falls are mostly noise.
    if suite.moved and not suite.broken and (suite.verdict != "pass" or not suite.history):
        _heading(page, "Cases that fell most" if suite.history else "Weakest cases")
        _cases(page, suite, digest.one_a_case(suite.moved)[:_FEW], _FEW)
    if suite.quarantined:
        _heading(page, "Quarantined as flaky, so not gated")
        page.row(4, Cell(some(move.name for move in digest.one_a_case(suite.quarantined)), "dim"))
    if suite.verdict != "pass" and (changes := digest.changes(suite)):
        _heading(page, "Changed since the baseline")
        page.table(4, [[Cell(what, "dim"), Cell(how)] for what, how in changes.items()])


def _metrics(page: Page, suite: SuiteResult) -> None:
    if not (lines := list(digest.metric_lines(suite))):
        return
    usual = lines[0].denominator
    # Gates leave those out, so their figures differ from these.
    _heading(page, f"Metrics, over {usual}{', the quarantined included' * bool(suite.quarantined)}")
    rows = [
        [
            Cell(line.title),
            Cell(line.mean, "bold right"),
            Cell(line.interval, "dim"),
            Cell(line.baseline and f"was {line.baseline}", "dim"),
            Cell("" if line.denominator == usual else line.denominator, "dim"),
        ]
        for line in lines
    ]
    page.table(4, rows)


def _move(suite: SuiteResult, move: Move) -> list[Cell]:
    score = wording.movement(move, suite.scales[move.metric])
    return [Cell(clip(move.name, 36)), Cell(clip(move.metric, 24), "dim"), Cell(score, "right")]


def _cases(
    page: Page, suite: SuiteResult, moves: Sequence[Move], most: int, *, scores: bool = True
) -> None:
    cases = digest.one_a_case(moves)
    rows = [
        [*_move(suite, move)[: 3 if scores else 2], Cell(clip(move.reason, 140))]
        for move in cases[:most]
    ]
    page.table(4, rows)
    if len(cases) > most:
        page.row(4, Cell(f"and {len(cases) - most:,} more", "dim"))
