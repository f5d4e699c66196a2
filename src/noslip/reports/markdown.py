"""The report as Markdown, for a pull request's comment or a CI job's summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from noslip.core.files import write_text
from noslip.core.results import Move, Notice, RunResult, SuiteResult
from noslip.core.text import clip, plural, printable, some, visible
from noslip.reports import outline as digest
from noslip.reports import wording
from noslip.store.runs import Store

_MARKS = {"pass": "🟢", "fail": "🔴", "error": "🟣", "inconclusive": "🟡", "skipped": "⚪"}
_ROWS = (20, 5, 1)  # of any one list: the first that lets the report fit
_CUT = "_Cut to fit. The HTML report has the rest._\n"

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.I)
_BLOCK_START = re.compile(r"^(\d*)([-+#=.)])(?=\D|$)")
# GitHub finds mentions and issue numbers after it has undone escapes; a zero-width space stays.
_REFERENCE = re.compile(r"[@#](?=\w)")


def write_markdown(result: RunResult, store: Store, path: Path) -> None:
    write_text(path, render_markdown(result))


def render_markdown(result: RunResult, limit: int = 60_000) -> str:
    """At most `limit` bytes of UTF-8. Lists shrink first; the verdict is the last thing to go."""
    for rows in _ROWS:
        blocks = [f"{block}\n\n" for block in _blocks(result, rows) if block]
        if len((page := "".join(blocks)[:-1]).encode()) <= limit:
            return page
    room, kept = limit - len(_CUT), []
    for block in blocks:
        if (room := room - len(block.encode())) < 0:
            break
        kept.append(block)
    return "".join([*kept, _CUT])[:limit]


def escape(text: str, width: int = 600) -> str:
    """One line of other people's text that renders as itself, in a table's cell or outside."""
    parts = wording.COMMAND.split(clip(visible(text), width))
    for index in range(0, len(parts), 2):
        parts[index] = _REFERENCE.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", parts[index]))
    return _BLOCK_START.sub(r"\1\\\2", "".join(parts))


def _name(text: str) -> str:
    return f"`{text}`" if re.fullmatch(r"[\w./-]{1,80}", text) else escape(text, 80)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A heading that ends in ":" is set to the right."""
    rule = ["--:" if title.endswith(":") else "---" for title in head]
    lines = [[title.removesuffix(":") for title in head], rule, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(lines) > 2 else ""


def _folded(title: str, body: str) -> str:
    return body and f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _notices(notices: Sequence[Notice]) -> Iterator[str]:
    if warnings := [escape(notice.message, 2000) for notice in notices if notice.warning]:
        yield "> [!WARNING]\n> " + "\n>\n> ".join(warnings)
    yield "\n".join(f"- {escape(n.message, 2000)}" for n in notices if not n.warning)


def _blocks(result: RunResult, rows: int) -> Iterator[str]:
    yield f"## {_MARKS[result.verdict]} noslip: {result.verdict}"
    headline = wording.headline(result)
    yield f"**{escape(headline)}**" if headline else escape(result.reason, 1000)
    if result.verdict == "inconclusive" and not result.exit_code:
        yield f"**{wording.NOT_A_PASS}**"
    yield from _notices(result.notices)
    for suite in wording.deciding_first(result):
        yield from _suite(result, suite, rows)
    yield f"<sub>{escape(wording.provenance(result))}</sub>"


def _suite(result: RunResult, suite: SuiteResult, rows: int) -> Iterator[str]:
    alone = len(result.suites) == 1
    title = escape(suite.name)
    yield f"### {title}" if alone else f"### {_MARKS[suite.verdict]} {title}: {suite.verdict}"
    if suite.samples.total:
        yield escape(wording.effort(suite))
    if wording.needs_own_reason(result, suite):
        yield escape(suite.reason, 1000)
    yield from _notices(suite.notices)
    yield _table(
        ["Verdict", "Gate", "Estimate [95%]", "Why"],
        (
            [
                f"{_MARKS[gate.verdict if gate.blocking else 'skipped']}&nbsp;{gate.verdict}",
                *map(escape, words),
            ]
            for gate, *words in digest.gate_lines(suite, rows)
        ),
    )
    if suite.broken:
        yield f"**Broken: {wording.broken(suite)}**\n\n{_cases(suite, suite.broken, rows)}"
    if changes := digest.changes(suite):
        listed = "; ".join(f"{what} {escape(how)}" for what, how in changes.items())
        yield f"**Changed since the baseline:** {listed}"
    yield _folded("Metrics", _metrics(suite))
    slices = _table(
        ["Slice", "Metric", "Score:", "Cases:"],
        (
            [_name(m.name), escape(m.metric), _movement(suite, m), f"{m.cases:,}"]
            for m in digest.notable_slices(suite)[:rows]
        ),
    )
    yield _folded("Slices that moved most" if suite.history else "Weakest slices", slices)
    fallen = _cases(suite, suite.moved, rows)
    yield _folded("Cases that fell most" if suite.history else "Weakest cases", fallen)
    yield _folded("Quarantined: reported, not gated", _cases(suite, suite.quarantined, rows))
    for group in suite.failures[:rows]:
        where = f"In {escape(some(group.cases))}.\n\n" if group.cases else ""
        cause = _fenced(group.detail[-200 * rows :] or group.message)
        title = f"**{plural(group.count, 'sample')} {group.outcome}:** {escape(group.message)}"
        yield f"{title}\n\n{_folded('Where', where + cause)}"
    if command := digest.rerun_worst(result, suite):
        yield f"To run one case again:\n\n{_fenced(command, 'sh')}"


def _metrics(suite: SuiteResult) -> str:
    head = ["Metric", "Mean:", "95% interval", "Baseline:", "Over"]
    return _table(head, ([escape(cell) for cell in line] for line in digest.metric_lines(suite)))


def _movement(suite: SuiteResult, move: Move) -> str:
    return wording.movement(move, suite.scales[move.metric]).replace(" -> ", "&nbsp;→&nbsp;")


def _cases(suite: SuiteResult, moves: Sequence[Move], rows: int) -> str:
    cases = digest.one_a_case(moves)
    table = _table(
        ["Case", "Slice", "Metric", "Score:", "Why"],
        (
            [
                _name(move.name),
                escape(move.slice or "", 80),
                escape(move.metric),
                _movement(suite, move),
                escape(move.reason, 200),
            ]
            for move in cases[:rows]
        ),
    )
    return f"{table}\n\nAnd {len(cases) - rows:,} more." if len(cases) > rows else table
