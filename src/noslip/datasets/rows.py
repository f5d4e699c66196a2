"""Rows of a table-like file, each with its place."""

import csv
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from noslip.errors import NoslipError
from noslip.files import reading, shown

MAX_CELL_CHARACTERS = 16 * 2**20


class Row(NamedTuple):
    file: str
    line: int
    values: dict[str, Any]

    def error(self, message: str) -> NoslipError:
        return NoslipError(f"{self.file}, line {self.line}: {message}")


def column_key(name: str) -> str:
    """Column names match whatever their letter case and stray spaces."""
    return name.strip().casefold()


def read_rows(path: Path) -> Iterator[Row]:
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise NoslipError(f"{shown(path)}: the name must end in one of {', '.join(_READERS)}.")
    return reader(path)


def _jsonl_rows(path: Path) -> Iterator[Row]:
    name = shown(path)
    with reading(path) as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                yield Row(name, number, msgspec.json.decode(line, type=dict[str, Any]))
            except (msgspec.DecodeError, RecursionError) as error:
                raise Row(name, number, {}).error(
                    f"each line must be one JSON object ({error})."
                ) from None


def _csv_rows(path: Path) -> Iterator[Row]:
    name = shown(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    with reading(path) as file:
        reader = csv.reader(file, strict=True)
        header: list[str] = []
        line = 1
        try:
            for cells in reader:
                row, line = Row(name, line, {}), reader.line_num + 1
                if not any(cell.strip() for cell in cells):
                    continue
                if not header:
                    header = [column_key(cell) for cell in cells]
                    continue
                if any(cells[len(header) :]):
                    raise row.error("there are more cells than headers. Quote cells with commas.")
                row.values.update((k, _cell(v)) for k, v in zip(header, cells, strict=False) if v)
                yield row
        except csv.Error as error:
            raise Row(name, line, {}).error(f"this is not valid CSV ({error}).") from None


def _cell(text: str) -> Any:
    """Only an object or an array is read as JSON, so `007` and `null` stay text."""
    if text.lstrip().startswith(("{", "[")):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    return text


_READERS: dict[str, Callable[[Path], Iterator[Row]]] = {".jsonl": _jsonl_rows, ".csv": _csv_rows}
