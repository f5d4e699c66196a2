"""From a row to a case, and from a case to its hash, which is the same in every file format.

Committed baselines hold these hashes, so a change to `canonical` changes every user's ruler.
"""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.files import digest
from noslip.core.records import Case, as_text
from noslip.core.text import some
from noslip.datasets.limits import exceeded_limit, may_be_deep
from noslip.datasets.row import Row, cell_value, column_key

Columns = Mapping[str, str | list[str]]
_HELD_OUT = {"holdout", "hold-out", "hold_out", "heldout", "held-out", "held_out", "held out"}
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_FLOAT = re.compile(r"-?\d+(?:\.\d+|(?:\.\d+)?[eE][-+]?\d+)")
_BEFORE_FORMULA = re.compile(r" +(?=[-+=@])")


def mapped(row: Row, columns: Columns | None = None) -> dict[str, Any]:
    """The row's values under the names that `columns` gives them. Empty values are absent."""
    values = {column_key(k): v for k, v in row.values.items() if v is not None and v != ""}
    if len(values) < len(row.values):
        _check_spellings(row)
    if not columns:
        return values
    renamed: dict[str, Any] = {}
    for field, source in columns.items():
        if isinstance(source, str):
            value = values.get(column_key(source))
        else:
            value = {n: values[column_key(n)] for n in source if column_key(n) in values} or None
        if value is not None:
            renamed[column_key(field)] = value
    used = set(map(column_key, [*columns, *source_columns(columns)]))
    return {k: v for k, v in values.items() if k not in used} | renamed


def _check_spellings(row: Row) -> None:
    spellings: dict[str, str] = {}
    for name in (name for name, value in row.values.items() if value not in (None, "")):
        if (other := spellings.setdefault(column_key(name), name)) != name:
            raise row.error(f'"{other}" and "{name}" name the same field. Remove one of them.')


def source_columns(columns: Columns) -> list[str]:
    return [n for names in columns.values() for n in ([names] if isinstance(names, str) else names)]


def case_from(row: Row, columns: Columns) -> Case:
    values = mapped(row, columns)
    if "input" not in values:
        raise _without_input(row, columns.get("input", "input"))
    content = values.pop("input")
    split = label(values.pop("split", None))
    return Case(
        label(values.pop("id", None)) or derived_id(content),
        content,
        values.pop("expected", None),
        label(values.pop("slice", None)),
        tags_of(values.pop("tags", None)),
        "holdout" if split and is_held_out(split) else split,
        _graders(values.pop("graders"), row) if "graders" in values else {},
        values,
    )


def is_held_out(split: Any) -> bool:
    return as_text(split).strip().lower() in _HELD_OUT


def _without_input(row: Row, wanted: str | list[str]) -> NoslipError:
    return row.error(
        f"the case has no {some([wanted] if isinstance(wanted, str) else wanted)}, "
        f"only {some(key for key, value in row.values.items() if value) or 'empty values'}.\n"
        "Fill it in, or name its column with dataset: {path: ..., columns: {input: NAME}}."
    )


def as_row(case: Case) -> dict[str, Any]:
    """The values that a file would hold for this case."""
    values = {name: getattr(case, name) for name in ("id", "input", "expected", "slice", "split")}
    values |= {"tags": list(case.tags) or None, "graders": case.graders or None} | case.fields
    return {name: value for name, value in values.items() if value is not None}


def label(value: Any) -> str | None:
    if value is None:
        return None
    if type(value) is str:
        return value.strip() or None
    return number_text(value) if isinstance(value, float) else as_text(value).strip() or None


def derived_id(content: Any) -> str:
    return digest(canonical(content))[:12]


def case_hash(case: Case) -> str:
    """Covers what can change a score. Moving a case to another slice, tag or split cannot."""
    fields = case.fields and {name: canonical(value) for name, value in case.fields.items()}
    return digest([canonical(case.input), canonical(case.expected), case.graders, fields])


def tags_of(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    parts = value if isinstance(value, list | tuple) else as_text(value).split(",")
    return tuple(tag for tag in map(label, parts) if tag)


def _graders(value: Any, row: Row) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict) or not all(isinstance(spec, dict) for spec in value.values()):
        raise row.error('"graders" must map names to options: {"polite": {"type": "contains"}}.')
    return value


def canonical(value: Any) -> Any:
    """The value in a form that no format changes. `columns` can make an object out of cells."""
    value = _as_cell(value)
    if isinstance(value, dict):
        return {name: _as_cell(member) for name, member in value.items()}
    return value


def number_text(number: float) -> str:
    """With the digits that a workbook keeps: it is written with 16, and shows 15."""
    written = f"{number:.16g}"
    if written.lstrip("-").isdigit():
        return str(int(written))
    return format(Decimal(f"{Decimal(written):.15g}").normalize(), "f")


def _as_cell(value: Any) -> Any:
    """A table's cell cannot distinguish 4 from "4", or [4] from "[4]", so neither do hashes."""
    if value is None:
        return ""
    if not isinstance(value, str):
        if isinstance(value, float):
            return number_text(value)
        return value if isinstance(value, dict | list) else as_text(value)
    text = value.replace("\r\n", "\n")
    if text[:1].isalpha():
        return _BOOLEANS.get(text, text)
    if _FLOAT.fullmatch(text):  # only as a program writes a number: 1.10 may be a version
        number = float(text)
        return number_text(number) if text.lower() in (repr(number), as_text(number)) else text
    if space := _BEFORE_FORMULA.match(text):  # which keeps a spreadsheet from running it
        return _as_cell(text[space.end() :])
    try:
        parsed = cell_value(text)
    except RecursionError:
        return text
    return text if may_be_deep(text) and exceeded_limit(parsed) else parsed
