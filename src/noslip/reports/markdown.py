"""Lays a result's outline out as Markdown, for a pull request's comment or a CI job's summary."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from noslip.core.files import write_text
from noslip.core.results import Notice, RunResult
from noslip.core.text import clip, printable, visible
from noslip.reports.outline import Column, OutlineOptions, ReportSection, SuiteOutline, outline_of
from noslip.reports.wording import COMMAND
from noslip.store.runs import Store

_MARKS = {"pass": "🟢", "fail": "🔴", "error": "🟣", "inconclusive": "🟡", "skipped": "⚪"}
_ROWS = (20, 5, 1)  # of any one list: the first that lets the report fit
_GATE_COLUMNS = [Column(title) for title in ("Verdict", "Gate", "Estimate [95%]", "Why")]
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


def render_unmeasured(title: str, paragraphs: Sequence[str], notices: Sequence[Notice]) -> str:
    """In place of a report, where nothing was run."""
    blocks = f"## {_MARKS['skipped']} noslip: {title}", *map(escape, paragraphs), *_notices(notices)
    return "".join(f"{block}\n\n" for block in blocks if block)


def escape(text: str, width: int = 600) -> str:
    """One line of other people's text that renders as itself, in a table's cell or outside."""
    parts = COMMAND.split(clip(visible(text), width))
    for index in range(0, len(parts), 2):
        parts[index] = _REFERENCE.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", parts[index]))
    return _BLOCK_START.sub(r"\1\\\2", "".join(parts))


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{html.escape(printable(title))}</summary>\n\n{body}\n\n</details>"


def _notices(notices: Sequence[Notice]) -> Iterator[str]:
    if warnings := [escape(notice.message, 2000) for notice in notices if notice.warning]:
        yield "> [!WARNING]\n> " + "\n>\n> ".join(warnings)
    yield "\n".join(f"- {escape(n.message, 2000)}" for n in notices if not n.warning)


def _blocks(result: RunResult, rows: int) -> Iterator[str]:
    outline = outline_of(result, OutlineOptions(rows, background_rows=rows))
    headline = outline.headline
    yield f"## {_MARKS[outline.verdict]} noslip: {outline.verdict}"
    yield f"**{escape(headline.finding)}**" if headline.finding else escape(headline.reason, 1000)
    yield headline.consequence and f"**{headline.consequence}**"
    yield from _notices(outline.notices)
    for suite in outline.suites:
        yield from _suite(suite, rows)
    yield f"<sub>{escape(outline.footer)}</sub>"


def _suite(suite: SuiteOutline, rows: int) -> Iterator[str]:
    name, verdict = escape(suite.name), suite.verdict
    yield f"### {_MARKS[verdict]} {name}: {verdict}" if verdict else f"### {name}"
    yield escape(suite.effort)
    yield escape(suite.reason, 1000)
    yield from _notices(suite.notices)
    for section in suite.sections:
        body = "\n\n".join(filter(None, _body(section, rows)))
        main = section.prominence == "main"
        yield f"**{escape(section.title)}**\n\n{body}" if main else _folded(section.title, body)
    yield suite.rerun and f"To run one case again:\n\n{_fenced(suite.rerun, 'sh')}"


def _body(section: ReportSection, rows: int) -> Iterator[str]:
    yield escape(section.text)
    yield section.traceback and _folded("Where", _fenced(section.traceback[-200 * rows :]))
    gates = [
        [f"{_MARKS[g.verdict if g.blocking else 'skipped']}&nbsp;{g.verdict}", *map(escape, words)]
        for g, *words in section.gates
    ]
    if gates:
        yield _table(_GATE_COLUMNS, gates)
    if table := section.table():
        yield _table(list(table[0]), [[_cell(*cell) for cell in row.items()] for row in table])
    yield section.footnote and f"<sub>{escape(section.footnote)}</sub>"


def _table(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> str:
    rule = ["--:" if column.kind == "number" else "---" for column in columns]
    lines = [[column.title for column in columns], rule, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(column: Column, text: str) -> str:
    if column.kind == "name" and re.fullmatch(r"[\w./-]{1,80}", text):
        return f"`{text}`"
    text = escape(text, 80 if column.kind in ("name", "label") else 600)
    return text.replace(" ", "&nbsp;") if column.kind == "number" else text
