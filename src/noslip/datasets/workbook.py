"""Excel workbooks. Each cell is read as text, and then as a CSV file's cell would be."""

import re
import warnings
from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, closing
from datetime import date, datetime, time
from functools import partial
from importlib import import_module
from itertools import islice, repeat
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from noslip.core.errors import NoslipError, suggest
from noslip.core.files import shown
from noslip.core.text import encodable, some
from noslip.datasets.cases import number_text
from noslip.datasets.limits import MAX_WHOLE_BYTES, opened_zip
from noslip.datasets.row import Row, column_key
from noslip.datasets.table import TOP_RECORDS, Header, Record, find_header, non_empty, table_rows

_EXCEL_ROWS = 2**20
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]+(\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
# openpyxl warns of each style and extension that it skips.
_without_warnings = partial(warnings.catch_warnings, action="ignore", category=UserWarning)


def openpyxl(path: Path) -> Any:
    try:
        return import_module("openpyxl")
    except ImportError:
        raise NoslipError(
            f"{shown(path)} needs noslip's xlsx extra: `pip install openpyxl`."
        ) from None


def load_workbook(path: Path, **options: bool) -> Any:
    with _without_warnings():
        return openpyxl(path).load_workbook(path, **options)


def _archive(path: Path) -> AbstractContextManager[ZipFile]:
    return opened_zip(path, "an Excel workbook", MAX_WHOLE_BYTES, ZipFile)


def check_editable(path: Path) -> None:
    """Refuse a workbook with content that saving through openpyxl would lose."""
    with _archive(path) as archive:
        for name in archive.namelist():
            formulas = name.startswith("xl/worksheets/") and _FORMULA.search(archive.read(name))
            if formulas or re.match(r"xl/(drawings/drawing|media|pivot|threaded|slicer)", name):
                raise NoslipError(
                    f"{shown(path)} holds formulas, charts, pictures or comment threads, which an "
                    "edit could damage, so it is unchanged. Export the cases as CSV and use that."
                )


def workbook_rows(path: Path, wanted: str | None, names: Set[str]) -> Iterator[Row]:
    with (
        _archive(path) as archive,
        closing(load_workbook(path, read_only=True, data_only=True)) as book,
        _without_warnings(),
    ):
        sheet, _ = choose_sheet(book, path, wanted, names)
        file = f"{shown(path)}#{sheet.title}"
        rows = list(table_rows(file, _records(path, archive, sheet, file), names, "row"))
    yield from rows


def choose_sheet(book: Any, path: Path, wanted: str | None, names: Set[str]) -> tuple[Any, Header]:
    """The sheet that was named, or else the only one that looks like a table of cases."""
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if wanted is not None:
        sheets = [s for s in book.worksheets if column_key(s.title) == column_key(wanted)]
        if not sheets:
            hint = suggest(wanted, book.sheetnames)
            raise NoslipError(f'{shown(path)} has no sheet "{wanted}". {hint}')
    found = [(sheet, _header(sheet, names)) for sheet in sheets]
    tables = [f for f in found if f[1].known] or [f for f in found if f[1].width] or found[:1]
    if len(tables) > 1:
        raise NoslipError(
            f"{shown(path)} has several sheets: {some(sheet.title for sheet, _ in tables)}. "
            f'Name one, as in "{path.name}#{tables[0][0].title}".'
        )
    return tables[0]


def _cells(sheet: Any) -> Iterator[tuple[int, Any]]:
    if hasattr(sheet, "reset_dimensions"):  # some programs state the wrong ones
        sheet.reset_dimensions()
    return enumerate(islice(sheet.iter_rows(), _EXCEL_ROWS), 1)


def _header(sheet: Any, names: Set[str]) -> Header:
    records = ((number, [_text(cell) for cell in cells]) for number, cells in _cells(sheet))
    return find_header(list(islice(non_empty(records), TOP_RECORDS)), names)


def _records(path: Path, archive: ZipFile, sheet: Any, file: str) -> Iterator[Record]:
    from openpyxl.utils import column_index_from_string

    # openpyxl's streaming reader tells of neither merged cells nor formulas without a value.
    with archive.open(sheet._worksheet_path) as member:
        xml = member.read(MAX_WHOLE_BYTES)
    merges: dict[int, list[tuple[int, int]]] = {}
    for letters, first, last in _MERGED.findall(xml):
        column = column_index_from_string(letters.decode()) - 1
        merges.setdefault(int(first), []).append((column, int(last)))
    sources = _formulas(path, sheet.title) if _FORMULA.search(xml) else repeat(())
    del xml
    carried: dict[int, tuple[int, str]] = {}  # by column: a merged cell's last row, and its text
    for (number, cells), formulas in zip(_cells(sheet), sources, strict=False):
        _check(cells, formulas, Row(file, number, {}, "row"))
        texts = [_text(cell) for cell in cells]
        for column, (end, text) in carried.items() if any(texts) else ():
            if number <= end:
                texts += [""] * (column + 1 - len(texts))
                texts[column] = text
        for column, end in merges.get(number, ()):
            carried[column] = end, "".join(texts[column : column + 1])
        yield number, texts


def _formulas(path: Path, title: str) -> Iterator[Any]:
    with closing(load_workbook(path, read_only=True)) as book:
        yield from (cells for _, cells in _cells(book[title]))


def _check(cells: Any, formulas: Any, row: Row) -> None:
    for cell in cells:
        if cell.data_type == "e":
            raise row.error(f"cell {cell.coordinate} shows the error {cell.value}. Fix it.")
    for cell, source in zip(cells, formulas, strict=False):
        if source.data_type == "f" and cell.value is None and cell.data_type == "n":
            raise row.error(
                f"cell {source.coordinate} is a formula that was never calculated. Open the "
                "workbook and save it, or format the cell as text."
            )


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        if "_x" not in value:
            return value
        return encodable(re.sub(r"_x([0-9A-F]{4})_", lambda code: chr(int(code[1], 16)), value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float):
        return number_text(value)
    if isinstance(value, int) and set(cell.number_format) == {"0"}:  # how 007 is kept as a number
        return str(value).zfill(len(cell.number_format))
    return str(value)
