"""From a row to a case, and a case to its content hash."""

from collections.abc import Mapping
from typing import Any

from noslip.datasets.rows import Row, column_key
from noslip.errors import suggest
from noslip.files import digest
from noslip.records import Case, as_text

Columns = Mapping[str, str | list[str]]
_HELD_OUT = {"holdout", "hold-out", "hold_out", "heldout", "held-out", "held_out", "held out"}


def mapped(row: Row, columns: Columns) -> dict[str, Any]:
    """The row's values under the names that `columns` gives them. Empty values are absent."""
    values = {column_key(k): v for k, v in row.values.items() if v is not None and v != ""}
    renamed: dict[str, Any] = {}
    used: set[str] = set()
    for field, source in columns.items():
        if isinstance(source, str):
            used.add(column_key(source))
            value = values.get(column_key(source))
        else:
            used.update(map(column_key, source))
            value = {n: values[column_key(n)] for n in source if column_key(n) in values} or None
        if value is not None:
            renamed[column_key(field)] = value
    used.update(map(column_key, columns))
    return {k: v for k, v in values.items() if k not in used} | renamed if columns else values


def case_from(row: Row, columns: Columns) -> Case:
    values = mapped(row, columns)
    if "input" not in values:
        wanted = columns.get("input", "input")
        raise row.error(
            f'the case has no "{wanted}". {suggest(wanted, row.values)}\n'
            "Fill it in, or name its column with dataset: {path: ..., columns: {input: NAME}}."
        )
    content = values.pop("input")
    split = label(values.pop("split", None))
    return Case(
        id=label(values.pop("id", None)) or derived_id(content),
        input=content,
        expected=values.pop("expected", None),
        slice=label(values.pop("slice", None)),
        tags=_tags(values.pop("tags", ())),
        split="holdout" if split and split.lower() in _HELD_OUT else split,
        graders=_graders(values.pop("graders", {}), row),
        fields=values,
    )


def label(value: Any) -> str | None:
    return as_text(value).strip() or None


def derived_id(content: Any) -> str:
    return digest(_canonical(content))[:12]


def case_hash(case: Case) -> str:
    """Covers what can change a score. Moving a case to another slice, tag or split cannot."""
    fields = {name: _canonical(value) for name, value in case.fields.items()}
    return digest([_canonical(case.input), _canonical(case.expected), case.graders, fields])


def _canonical(value: Any) -> Any:
    """A spreadsheet holds 4 and "4" alike, so they hash alike."""
    return value if isinstance(value, dict | list) else as_text(value).replace("\r\n", "\n")


def _tags(value: Any) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else as_text(value).split(",")
    return tuple(tag for tag in map(label, parts) if tag)


def _graders(value: Any, row: Row) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict) or not all(isinstance(spec, dict) for spec in value.values()):
        raise row.error('"graders" must map names to options: {"polite": {"type": "contains"}}.')
    return value
