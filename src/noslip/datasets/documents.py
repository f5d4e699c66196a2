"""JSON, JSON Lines and YAML. Whether a JSON file has a case on each line is read from the file."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from noslip.config.yaml_file import read_yaml
from noslip.core.files import reading, shown
from noslip.core.storable import read_integer
from noslip.core.text import encodable, map_text
from noslip.datasets import limits
from noslip.datasets.row import Row, bounded_lines, column_key, error_at

Span = tuple[int, int]

_LIST_NAMES = ("cases", "tests", "examples", "goldens", "samples", "events", "data", "rows")
_NOT_A_CASE = 'a case must be a mapping, such as {"input": "Hello", "expected": "Hi"}.'
_GAP = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
_decode = msgspec.json.Decoder().decode
# To pandas, NaN is an empty cell.
_lenient = json.JSONDecoder(parse_constant=lambda _: None, parse_int=read_integer)
_skimming = json.JSONDecoder(object_pairs_hook=len, parse_int=len)  # finds ends, keeps nothing


def parse_json(text: str, file: str, line: int = 1) -> Any:
    """`line` is where the text starts in its file."""
    try:
        try:
            return _decode(text)
        except ValueError:  # the standard reader takes NaN and lone surrogates, and gives the line
            return map_text(_lenient.decode(text), encodable)
    except json.JSONDecodeError as error:
        at = line + text.count("\n", 0, min(error.pos, len(text.rstrip())))
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise error_at(file, at, f"this is not valid JSON: {problem}.") from None
    except RecursionError:
        raise error_at(file, line, limits.TOO_DEEP) from None


def list_name(document: Mapping[str, Any], list_type: type = list) -> str | None:
    """The key of the list of cases, when this mapping wraps one and is not itself a case."""
    keys = {column_key(key): key for key in document}
    if "input" in keys or "case" in keys:
        return None
    named = (keys[name] for name in _LIST_NAMES if name in keys)
    candidates = [*named, *(document if len(document) == 1 else ())]
    return next((key for key in candidates if isinstance(document[key], list_type)), None)


def has_case_per_line(path: Path) -> bool:
    """Whether the first line is a whole object, and not the only one of a wrapped list."""
    with reading(path) as file:
        lines = iter(lambda: file.readline(limits.MAX_CASE_CHARACTERS + 1), "")
        filled = (line.strip() for line in lines if not line.isspace())
        first, second = next(filled, ""), next(filled, "")
    if not first.startswith("{") or first == "{":
        return not first
    if len(first) > limits.MAX_CASE_CHARACTERS - 2:
        return path.suffix.lower() != ".json"
    if second:
        return not first.endswith(("[", ",", ":")) and not second.startswith(("}", ",", '"'))
    document = parse_json(first, shown(path))
    return list_name(document) is None


def json_rows(path: Path) -> Iterator[Row]:
    name = shown(path)
    limits.check_size(path, limits.MAX_STREAMED_BYTES)
    if has_case_per_line(path):
        with reading(path) as file:
            for number, line in enumerate(bounded_lines(file, name), 1):
                if not line.isspace():
                    yield json_row(line.removeprefix("\ufeff"), name, number)
        return
    limits.check_size(
        path, limits.MAX_WHOLE_BYTES, "Write it as JSON Lines, one case on each line."
    )
    with reading(path) as file:
        text = file.read()
    number, counted = 1, 0
    try:
        opening = list_start(text, name)
        spans = [(_skip(text, 0), len(text.rstrip()))] if opening is None else parts(text, opening)
        for start, end in spans:
            number, counted = number + text.count("\n", counted, start), start
            yield json_row(text[start:end], name, number)
    except RecursionError:
        raise error_at(name, number, limits.TOO_DEEP) from None


def json_row(text: str, file: str, line: int, unit: str = "line") -> Row:
    if len(text) > limits.MAX_CASE_CHARACTERS:
        raise Row(file, line, {}, unit).error(limits.TOO_LARGE)
    row = Row(file, line, parse_json(text, file, line), unit)
    if not isinstance(row.values, dict):
        raise row.error(_NOT_A_CASE)
    if limits.may_be_deep(text) and (problem := limits.exceeded_limit(row.values)):
        raise row.error(problem)
    return row


def list_start(text: str, file: str) -> int | None:
    """Where the list of cases opens in a JSON document, or None when that is a single case."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)  # checks the syntax, and builds nothing
    except (ValueError, RecursionError):
        parse_json(text, file)
    start = _skip(text, 0)
    if text[start] != "{":
        return start if text[start] == "[" else None
    starts = {key: value[0] for key, value in members(text, start).items()}
    name = list_name({key: [] if text[at] == "[" else None for key, at in starts.items()})
    return None if name is None else starts[name]


def parts(text: str, start: int) -> Iterator[Span]:
    """The items of the valid JSON array at `start`, or the keys and values of the object there."""
    at = _skip(text, start + 1)
    while text[at] not in "]}":
        end = _skimming.raw_decode(text, at)[1]
        yield at, end
        at = _skip(text, end)


def members(text: str, start: int) -> dict[str, Span]:
    spans = list(parts(text, start))
    keys = (json.loads(text[begin:end]) for begin, end in spans[::2])
    return dict(zip(keys, spans[1::2], strict=True))


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def yaml_rows(path: Path) -> Iterator[Row]:
    section = read_yaml(path, marked_depth=2)
    if isinstance(section.data, dict) and (name := list_name(section.data)):
        section = section[name]
    if section.data is None:
        return
    for item in section.items() if isinstance(section.data, list) else [section]:
        if item.data is None:
            continue
        row = Row(section.file, item.lines.get(item.keys, 1), item.data)
        if not isinstance(item.data, dict):
            raise row.error(_NOT_A_CASE)
        if problem := limits.exceeded_limit(item.data):
            raise row.error(problem)
        yield row
