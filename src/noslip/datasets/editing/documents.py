"""Edits to JSON, JSON Lines and YAML, which keep layout and comments."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from noslip.config.yaml_file import compose_yaml, dump_yaml
from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.datasets.documents import has_case_per_line, list_name, list_start, members, parts
from noslip.datasets.editing import (
    Edit,
    Splice,
    Values,
    appended,
    line_starts,
    newline_of,
    spliced,
)
from noslip.datasets.row import Row, column_key


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def edit_json(path: Path, text: str, rows: Sequence[Row], edit: Edit) -> str:
    if not text.strip() and path.suffix.lower() == ".json":
        return _json(edit.additions, indent=2) + "\n"
    if not text.strip() or has_case_per_line(path):
        lines = line_starts(text)
        starts = [text.index("{", lines[row.line - 1]) for row in rows]
        ending = appended(text, map(_json, edit.additions))
    elif (opening := list_start(text, shown(path))) is not None:
        spans = list(parts(text, opening))
        starts = [start for start, _ in spans]
        ending = _more_items(text, opening, spans, edit.additions)
    else:
        raise _not_a_list(path)
    changes = (s for i, new in edit.changes.items() for s in _set_members(text, starts[i], new))
    return spliced(text, [*changes, ending])


def _space_before(text: str, at: int) -> str:
    before = text[max(at - 200, 0) : at]
    return before[len(before.rstrip()) :]


def _set_members(text: str, start: int, values: Values) -> Iterator[Splice]:
    spans = {column_key(key): span for key, span in members(text, start).items()}
    *_, (last_key, _), (_, end) = parts(text, start)
    gap = _space_before(text, last_key) or " "
    for name, value in values.items():
        if span := spans.get(column_key(name)):
            yield *span, _json(value)
        else:
            yield end, end, f",{gap}{_json(name)}: {_json(value)}"


def _more_items(
    text: str, opening: int, spans: Sequence[tuple[int, int]], additions: Sequence[Values]
) -> Splice:
    """Laid out as the last item is."""
    start, end = spans[-1] if spans else (opening + 1, opening + 1)
    gap = _space_before(text, start) if spans else newline_of(text) + "  "
    indent = None
    if "\n" in text[start:end]:
        indent = max(len(_space_before(text, next(parts(text, start))[0])) - len(gap), 1)
    items = [gap + _json(values, indent).replace("\n", gap) for values in additions]
    return end, end, ",".join(["", *items] if spans else items)


def edit_yaml(path: Path, text: str, edit: Edit) -> str:
    if text and not text.endswith(("\n", "\r")):
        text += newline_of(text)
    cases = compose_yaml(text, shown(path))
    if isinstance(cases, yaml.MappingNode):
        entries = {key.value: value for key, value in cases.value}
        cases = entries.get(list_name(entries, yaml.SequenceNode), cases)
    if cases is None:
        return spliced(text, [appended(text, _block(edit.additions, 0))])
    if not isinstance(cases, yaml.SequenceNode):
        raise _not_a_list(path)
    layout = _YamlLayout(text)
    items = [item for item in cases.value if isinstance(item, yaml.MappingNode)]
    splices = [s for i, new in edit.changes.items() for s in layout.set_keys(items[i], new)]
    return spliced(text, [*splices, layout.more_items(cases, edit.additions)])


@cache
def _entry(name: str, json_text: str) -> str:
    """Cached, as a split writes the same few entries into every case."""
    return dump_yaml({name: json.loads(json_text)}, flow=True).strip()[1:-1]


def _block(additions: Sequence[Values], indent: int) -> list[str]:
    written = dump_yaml(list(additions)) if additions else ""
    return textwrap.indent(written, " " * indent).split("\n")[:-1]


class _YamlLayout:
    def __init__(self, text: str) -> None:
        self._text, self._newline = text, newline_of(text)
        self._lines = [*line_starts(text, "\x85\u2028\u2029"), len(text)]

    def _at(self, mark: Any) -> int:
        return min(int(self._lines[mark.line] + mark.column), len(self._text))

    def set_keys(self, item: Any, values: Values) -> Iterator[Splice]:
        nodes = {column_key(key.value): value for key, value in item.value}
        first = item.value[0][0].start_mark
        for name, value in values.items():
            written = _entry(name, _json(value))
            if node := nodes.get(column_key(name)):
                gap = "" if node.value else " "
                yield self._at(node.start_mark), self._at(node.end_mark), gap + _json(value)
            elif item.flow_style:
                end = self._inside_end(item)
                yield end, end, f", {written}"
            else:
                yield self._insert_lines(self._end_of(item), [" " * first.column + written])

    def more_items(self, cases: Any, additions: Sequence[Values]) -> Splice:
        if not cases.flow_style:
            lines = _block(additions, cases.start_mark.column)
            return self._insert_lines(self._end_of(cases), lines)
        end = self._inside_end(cases)
        items = [dump_yaml(values, flow=True).strip() for values in additions]
        return end, end, ", ".join(["", *items] if cases.value else items)

    def _inside_end(self, flow: Any) -> int:
        end = self._at(flow.end_mark) - 1
        while self._text[end - 1] in ", \t\r\n":
            end -= 1
        return end

    def _end_of(self, block: Any) -> int:
        """The line after a block's content. Its `end_mark` is later, past any comments."""
        mark = block.end_mark
        if self._at(mark) == len(self._text):
            return len(self._text)
        last = block
        while not isinstance(last, yaml.ScalarNode) and not last.flow_style:
            last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
        line, content_end = mark.line, last.end_mark.line + bool(last.end_mark.column)
        while line > content_end and self._is_blank_or_comment(line - 1):
            line -= 1
        return self._lines[int(line)]

    def _is_blank_or_comment(self, line: int) -> bool:
        return self._text[self._lines[line] : self._lines[line + 1]].strip()[:1] in ("", "#")

    def _insert_lines(self, at: int, lines: Sequence[str]) -> Splice:
        return at, at, "".join(line + self._newline for line in lines)


def _not_a_list(path: Path) -> NoslipError:
    return NoslipError(f"{shown(path)} holds one case and no list. Put the case in a list.")
