"""One row of a file, with its place, and reading the values in its cells."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import IO, Any

import msgspec
from msgspec import Struct

from noslip.core.errors import LocatedError, NoslipError
from noslip.core.records import as_text
from noslip.datasets.limits import MAX_CASE_CHARACTERS, TOO_LARGE

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))
_WORDS = dict.fromkeys(("pass", "passed", "true", "yes"), 1.0)
_WORDS |= dict.fromkeys(("fail", "failed", "false", "no"), 0.0)
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null"}
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,}))")  # 1,234 could be either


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


def read_score(value: Any, *, formatted: bool = False) -> float | str | None:
    """A finite number, None for a missing score, or else the text in lower case, spaced evenly.

    `1`, `1.0`, `yes` and `PASS` are one score. With `formatted`, so are `100%` and `1,0`.
    """
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    text = " ".join(unicodedata.normalize("NFKC", as_text(value)).casefold().split())
    if text in _MISSING:
        return None
    digits = text.removesuffix("%").rstrip() if formatted else text
    if formatted and _DECIMAL_COMMA.fullmatch(digits):
        digits = digits.replace(",", ".")
    try:
        number = float(digits) / (100 if text.endswith("%") else 1)
    except ValueError:
        return _WORDS.get(text.removesuffix("."), text)
    return number if math.isfinite(number) else text
