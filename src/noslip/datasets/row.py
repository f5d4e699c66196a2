"""One row of a file, with its place."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import IO, Any

import msgspec
from msgspec import Struct

from noslip.core.errors import LocatedError, NoslipError
from noslip.datasets.limits import MAX_CASE_CHARACTERS, TOO_LARGE

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))


class Row(Struct, frozen=True, gc=False):
    file: str
    line: int
    values: dict[str, Any]
    unit: str = "line"  # a workbook has rows
    columns: Sequence[str] = ()  # of a table, with those that are empty in this row

    @property
    def place(self) -> str:
        return f"{self.file}, {self.unit} {self.line}" if self.file else f"{self.unit} {self.line}"

    def error(self, message: str) -> NoslipError:
        return LocatedError(f"{self.place}: {message}")


def error_at(file: str, line: int, message: str) -> NoslipError:
    return Row(file, line, {}).error(message)


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Column names match whatever their letter case and stray spaces."""
    return " ".join(name.translate(_INVISIBLE).split()).casefold()


def cell_value(text: str) -> Any:
    """Only an object or an array is read as JSON, so `007` and `null` stay text."""
    if text.lstrip().startswith(("{", "[")):
        try:
            return msgspec.json.decode(text)
        except ValueError:
            pass
    return text


def bounded_lines(file: IO[str], name: str) -> Iterator[str]:
    """A file's lines, none of which is held whole if it is too long to be a case."""
    number = 0
    while line := file.readline(MAX_CASE_CHARACTERS + 1):
        number += 1
        if len(line) > MAX_CASE_CHARACTERS:
            raise error_at(name, number, TOO_LARGE)
        yield line
