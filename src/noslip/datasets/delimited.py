"""CSV and TSV, with whichever delimiter the header uses."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from noslip.core.errors import NoslipError
from noslip.core.files import reading, shown
from noslip.datasets.limits import MAX_CASE_CHARACTERS, MAX_STREAMED_BYTES, MIB, check_size
from noslip.datasets.row import Row, bounded_lines, error_at
from noslip.datasets.table import TOP_RECORDS, Header, Record, find_header, non_empty, table_rows

_DELIMITERS = ",;\t|"
_TOP_CHARACTERS = 2**18
_EXCEL_HINT = re.compile(r'"?sep=.?"?[,;\t]*\s*', re.IGNORECASE)


class Dialect(NamedTuple):
    delimiter: str
    spaced: bool = False  # typed by hand, with a space after each delimiter


def delimited_rows(path: Path, names: Set[str]) -> Iterator[Row]:
    check_size(path, MAX_STREAMED_BYTES)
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
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CASE_CHARACTERS))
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
        raise error_at(
            file,
            line,
            'a cell that starts with a quote must end with one, a quote inside it is written "", '
            f"and a case has a limit of {MAX_CASE_CHARACTERS // MIB} MiB ({error}).",
        ) from None
