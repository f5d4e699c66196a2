"""Styled text in columns, wrapped to a terminal's width. In a log, lines stay whole."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import click

from noslip.core.text import printable, visible

_CODES = {"bold": 1, "dim": 2, "reverse": 7, "red": 31, "green": 32, "yellow": 33, "magenta": 35}
_GAP = 2
_WIDEST = 140  # longer lines are hard to read
_NARROWEST_COLUMN = 28  # with less room, a row's last cell goes on a line of its own


class Cell(NamedTuple):
    text: str
    style: str = ""  # names from _CODES, and "right"


class Page:
    """Written by hand, since importing a layout library takes longer than a small run does."""

    def __init__(self) -> None:
        terminal = _is_terminal()
        self._width = min(shutil.get_terminal_size().columns, _WIDEST) if terminal else sys.maxsize
        forced = bool(os.environ.get("FORCE_COLOR"))
        self._coloured = (terminal or forced) and not os.environ.get("NO_COLOR")
        self._lines: list[str] = []

    def print(self) -> None:
        click.echo("\n".join(self._lines), color=self._coloured)

    def blank(self) -> None:
        self._lines.append("")

    def row(self, indent: int, *cells: Cell) -> None:
        self.table(indent, [cells])

    def block(self, indent: int, text: str, style: str = "") -> None:
        """Lines that keep their shape, as a traceback's or a command's must."""
        for line in text.rstrip().splitlines():
            self._lines.append((" " * indent + self._paint(line.rstrip(), style)).rstrip())

    def table(self, indent: int, rows: Sequence[Sequence[Cell]]) -> None:
        """Every cell but a row's last is padded to its column; the last one wraps."""
        rows = [[cell._replace(text=_one_line(cell.text)) for cell in row] for row in rows]
        columns = zip_longest(*(row[:-1] for row in rows), fillvalue=Cell(""))
        widths = [max(_width(cell.text) for cell in column) for column in columns]
        for *cells, last in rows:
            line, used = " " * indent, indent
            for cell, width in zip(cells, widths, strict=False):
                if width:
                    pad, text = " " * (width - _width(cell.text)), self._paint(*cell)
                    line += (pad + text if "right" in cell.style else text + pad) + " " * _GAP
                    used += width + _GAP
            if self._width - used < min(_width(last.text), _NARROWEST_COLUMN):
                self._lines.append(line.rstrip())
                line, used = " " * (indent + _GAP), indent + _GAP
            for part in _wrapped(last.text, self._width - used):
                self._lines.append((line + self._paint(part, last.style)).rstrip())
                line = " " * used

    def _paint(self, text: str, style: str) -> str:
        codes = ";".join(str(_CODES[name]) for name in style.split() if name in _CODES)
        text = printable(text)
        return f"\x1b[{codes}m{text}\x1b[0m" if self._coloured and codes and text else text


def _is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _one_line(text: str) -> str:
    return printable(re.sub(r"[\n\t]", " ", visible(text)))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _wrapped(text: str, width: int) -> Iterator[str]:
    line = ""
    for word in re.findall(r" *[^ ]+", text):
        if line and _width(line + word) > width:
            yield line
            line, word = "", word.lstrip()
        line += word
    yield line
