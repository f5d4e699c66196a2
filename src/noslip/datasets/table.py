"""Tables: finding the header and reading rows, from CSV, TSV or a workbook's grid of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from noslip.core.errors import NoslipError
from noslip.core.files import reading, shown
from noslip.core.text import clip
from noslip.datasets import limits
from noslip.datasets.row import Row, bounded_lines, cell_value, column_key

Record = tuple[int, list[str]]  # a line's number, and its cells
TOP_RECORDS = 20  # the header is among this many that are not empty
_LONGEST_NAME = 200
_FENCE = "```"  # around a table that was pasted from Markdown
_DELIMITERS = ",;\t|"
_TOP_CHARACTERS = 2**18
_EXCEL_HINT = re.compile(r'"?sep=.?"?[,;\t]*\s*', re.IGNORECASE)


class Header(NamedTuple):
    known: int  # how many of its names were expected
    width: int
    line: int
    cells: list[str]


def non_empty(records: Iterable[Record]) -> Iterator[Record]:
    return (record for record in records if "".join(record[1]).strip())


def find_header(top: Sequence[Record], names: Set[str]) -> Header:
    """The record with the most expected names; without any, the first of several cells.

    A later record needs two such names, or more cells than all above it, so that a value which
    happens to read "input" cannot turn the cases above it into a title.
    """
    best = Header(0, 0, 0, [])
    widest = 0
    for line, cells in top:
        keys = [column_key(cell[:_LONGEST_NAME]) for cell in cells if cell.strip()]
        here = Header(len(names & set(keys)), len(keys), line, cells)
        if here.known > best.known:
            better = here.known > 1 or here.width > widest or widest == 1
        else:
            better = not best.known and here.width > widest and widest < 2
        best, widest = here if better else best, max(widest, here.width)
    return best


def table_rows(
    file: str, records: Iterable[Record], names: Set[str], unit: str = "line"
) -> Iterator[Row]:
    rest = non_empty(records)
    top = list(islice(rest, TOP_RECORDS))
    header = find_header(top, names)
    keys = [column_key(cell) for cell in header.cells]
    if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise Row(file, header.line, {}, unit).error(
            f'two columns are named "{clip(twice[0])}". Rename one of them.'
        )
    fenced = any(cells[0].startswith(_FENCE) for line, cells in top if line < header.line)
    body = chain((record for record in top if record[0] > header.line), rest)
    for line, cells in body:
        if fenced and "".join(cells).strip() == _FENCE:
            if after := next(body, None):
                raise Row(file, after[0], {}, unit).error(
                    f"this stands after the {_FENCE} that ends the table. Remove one of them."
                )
            return
        if cells == header.cells and header.width > 1:  # files that were joined end to end
            continue
        values = {key: cell for key, cell in zip(keys, cells, strict=False) if cell}
        row = Row(file, line, values, unit, keys)
        if len(cells) > len(keys) or "" in row.values:
            _check_unnamed(row, keys, cells)
        text = "".join(cells)
        if len(text) > limits.MAX_CASE_CHARACTERS:
            raise row.error(limits.TOO_LARGE)
        if "[" in text or "{" in text or "\r" in text:
            _read_cells(row, limits.may_be_deep(text))
        if row.values:
            yield row


def _check_unnamed(row: Row, keys: Sequence[str], cells: Sequence[str]) -> None:
    row.values.pop("", None)
    for column, cell in enumerate(cells):
        row_number = column == 0 and cell.isdigit()  # as pandas and R write
        if cell.strip() and not row_number and not (column < len(keys) and keys[column]):
            quoting = ", or put quotes around a cell that holds the delimiter"
            raise row.error(
                f'"{clip(cell, 40)}" stands in column {column + 1}, which has no header. '
                f"Name the column{quoting if row.unit == 'line' else ''}."
            )


def _read_cells(row: Row, deep: bool) -> None:
    try:
        for key, text in row.values.items():
            row.values[key] = cell_value(text.replace("\r\n", "\n"))
    except RecursionError:
        raise row.error(limits.TOO_DEEP) from None
    if deep and (problem := limits.exceeded_limit(row.values)):
        raise row.error(problem)


class Dialect(NamedTuple):
    delimiter: str
    spaced: bool = False  # typed by hand, with a space after each delimiter


def delimited_rows(path: Path, names: Set[str]) -> Iterator[Row]:
    limits.check_size(path, limits.MAX_STREAMED_BYTES)
    name, (dialect, _) = shown(path), read_layout(path, names)
    with reading(path) as file:
        yield from table_rows(name, records(bounded_lines(file, name), dialect, name), names)


def read_layout(path: Path, names: Set[str]) -> tuple[Dialect, Header]:
    """The delimiter that makes the best header. The rows below it are not considered."""
    with reading(path) as file:
        lines = io.StringIO(file.read(_TOP_CHARACTERS), newline="").readlines()
    if lines and "\0" in lines[0]:
        raise NoslipError(f"{shown(path)} is not UTF-8 text. Save it as UTF-8.")

    def header(dialect: Dialect) -> Header:
        top: list[Record] = []
        with suppress(NoslipError):  # the wrong delimiter, or the cut at the end
            top.extend(islice(non_empty(records(lines, dialect, "")), TOP_RECORDS))
        return find_header(top, names)

    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    dialects = [Dialect(d, spaced=True) for d in dict.fromkeys(usual + _DELIMITERS)]
    dialect, found = max(((d, header(d)) for d in dialects), key=lambda pair: pair[1][:2])
    gaps = lines[found.line - 1].count(f"{dialect.delimiter} ") if found.width else 0
    dialect = Dialect(dialect.delimiter, spaced=0 < found.width - 1 <= gaps)
    return dialect, header(dialect)


def records(lines: Iterable[str], dialect: Dialect, file: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CASE_CHARACTERS))
    reader = csv.reader(
        lines, delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True
    )
    line = 1
    try:
        for cells in reader:
            hint = line == 1 and _EXCEL_HINT.fullmatch("".join(cells))
            yield line, [] if hint else cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Row(file, line, {}).error(
            'a cell that starts with a quote must end with one, a quote inside it is written "", '
            f"and a case has a limit of {limits.MAX_CASE_CHARACTERS // limits.MIB} MiB ({error})."
        ) from None
