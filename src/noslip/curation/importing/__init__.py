"""Other tools' datasets as cases, and a list of what was left out. Start at convert.py."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from noslip.core.records import Case
from noslip.datasets.cases import case_from, is_held_out, tags_of
from noslip.datasets.row import Row, column_key

_CASE_FIELDS = {"id", "input", "expected", "split", "graders"}


@dataclass
class ImportResult:
    tool: str
    cases: list[tuple[Row, Case]] = field(default_factory=list)
    left_out: dict[str, list[int]] = field(default_factory=dict)  # with the lines
    notes: list[str] = field(default_factory=list)
    graders: dict[str, Any] = field(default_factory=dict)  # for the suite

    def add(self, row: Row, values: Mapping[str, Any], further: Mapping[str, Any]) -> None:
        """`further` holds metadata, which becomes further fields."""
        fields = {column_key(name): value for name, value in further.items() if name.strip()}
        tags = (*tags_of(values.get("tags")), *tags_of(fields.pop("tags", None)))
        hidden = any(map(is_held_out, (*tags, *tags_of(fields.get("split")))))
        values = {**values, "tags": list(tags), "split": "holdout" if hidden else None}
        fields = {f"original {k}" if k in _CASE_FIELDS else k: v for k, v in fields.items()}
        if "category" in fields and "slice" not in fields:
            fields["slice"] = fields.pop("category")
        given = {name: value for name, value in values.items() if value not in (None, "", [], {})}
        if "input" not in given:
            self.leave_out(row, "a case without an input")
        else:
            self.cases.append((row, case_from(Row(row.file, row.line, fields | given), {})))

    def leave_out(self, row: Row, what: str) -> None:
        self.left_out.setdefault(what, []).append(row.line)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
