"""Edits to CSV, TSV and workbooks. A field that has no column yet gets one at the right."""

import csv
import io
import re
from collections.abc import Sequence, Set
from itertools import chain
from pathlib import Path
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.core.records import as_text
from noslip.datasets.editing import Edit, Values, appended, line_starts, spliced
from noslip.datasets.row import Row, column_key
from noslip.datasets.table import Dialect, Header, read_layout, records

_LIKE_FORMULA = re.compile(r"(?![-+][\d.,]*\Z)[-+=@]")
_EXCEL_CELL_CHARACTERS = 32_767
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-F]{4}_)")


def _columns(header: Header, edit: Edit) -> tuple[list[str], dict[str, int]]:
    """The names of the columns to add, and then every column's position."""
    keys = list(map(column_key, header.cells))
    names = dict.fromkeys(chain(*edit.changes.values(), *edit.additions))
    new = [name for name in names if column_key(name) not in keys]
    return new, {key: position for position, key in enumerate([*keys, *map(column_key, new)])}


def edit_delimited(path: Path, text: str, rows: Sequence[Row], edit: Edit, names: Set[str]) -> str:
    dialect, header = Dialect("\t" if path.suffix.lower() == ".tsv" else ","), Header(0, 0, 0, [])
    if text.strip():
        dialect, header = read_layout(path, names)
    new, positions = _columns(header, edit)
    width = len(header.cells) + len(new)

    def filled(cells: Sequence[str], values: Values) -> list[str]:
        cells = [*cells, *[""] * (width - len(cells))]
        for name, value in values.items():
            cells[positions[column_key(name)]] = _escape_formula(as_text(value))
        return cells

    changes = {row.line: edit.changes.get(index, {}) for index, row in enumerate(rows)}
    changes[header.line] = {name: name for name in new}
    starts = line_starts(text)
    found = list(records(io.StringIO(text, newline=""), dialect, shown(path)))
    following = [*(line for line, _ in found[1:]), len(starts)]
    splices = []
    for (line, cells), after in zip(found, following, strict=False):
        if line in changes and (new or changes[line]):
            start, now = starts[line - 1], filled(cells, changes[line])
            end = start + len(text[start : starts[after - 1]].rstrip("\r\n"))
            if now[: len(cells)] != cells:
                splices.append((start, end, _written(now, dialect)))
            elif more := now[len(cells) :]:
                splices.append((end, end, _written(["", *more], dialect)))
    lines = [] if header.cells else [new]
    lines += [filled([], values) for values in edit.additions]
    return spliced(text, [*splices, appended(text, (_written(c, dialect) for c in lines))])


def _escape_formula(cell: str) -> str:
    """A space keeps a spreadsheet from running it."""
    return f" {cell}" if _LIKE_FORMULA.match(cell) else cell


def _written(cells: Sequence[str], dialect: Dialect) -> str:
    spaced = dialect.spaced and any(cell.startswith(" ") for cell in cells)
    line = io.StringIO()
    csv.writer(
        line, delimiter=dialect.delimiter, quoting=csv.QUOTE_ALL if spaced else csv.QUOTE_MINIMAL
    ).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def edit_workbook(
    path: Path, wanted: str | None, rows: Sequence[Row], edit: Edit, names: Set[str]
) -> bytes:
    from noslip.datasets.workbook import check_editable, choose_sheet, load_workbook, openpyxl

    if path.exists():
        check_editable(path)
        book = load_workbook(path, rich_text=True)
        sheet, header = choose_sheet(book, path, wanted, names)
    else:
        book = openpyxl(path).Workbook()
        sheet, header = book.active, Header(0, 0, 0, [])
        sheet.title = wanted or "Cases"
    top = header.line or 1
    new, positions = _columns(header, edit)
    changes = {rows[index].line: values for index, values in edit.changes.items()}
    changes[top] = {name: name for name in new}
    changes |= dict(enumerate(edit.additions, (rows[-1].line if rows else top) + 1))
    for number, values in changes.items():
        for name, value in values.items():
            _set_text(sheet.cell(number, positions[column_key(name)] + 1), as_text(value), path)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _set_text(cell: Any, text: str, path: Path) -> None:
    from openpyxl.cell import MergedCell

    text = _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(text) > _EXCEL_CELL_CHARACTERS or isinstance(cell, MergedCell):
        raise NoslipError(
            f"{shown(path)} is unchanged: cell {cell.coordinate} is merged, or its text would be "
            f"over Excel's {_EXCEL_CELL_CHARACTERS:,} characters."
        )
    cell.value = text
    cell.data_type = "s"  # or text that starts with = would be a formula
