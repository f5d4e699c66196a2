"""Changing a file of cases while keeping the rest of it as it was. Start at files.py."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

Values = dict[str, Any]
Splice = tuple[int, int, str]  # from where to where, and the text that goes there


@dataclass(frozen=True)
class Edit:
    changes: Mapping[int, Values] = field(default_factory=dict)  # by the row's index
    additions: Sequence[Values] = ()


def spliced(text: str, splices: Iterable[Splice]) -> str:
    parts, done = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[0]):
        parts += [text[done:start], new]
        done = end
    return "".join(parts) + text[done:]


def line_starts(text: str, breaks: str = "") -> list[int]:
    """Where each line starts, and last the text's end. `breaks` are further line endings."""
    lines = re.findall(rf"[^\r\n{breaks}]*(?:\r\n|[\r\n{breaks}])|.+", text, re.DOTALL)
    return [0, *accumulate(map(len, lines))]


def newline_of(text: str) -> str:
    found = re.search(r"\r\n?|\n", text)
    return found[0] if found else "\n"


def appended(text: str, lines: Iterable[str]) -> Splice:
    newline = newline_of(text)
    new = "".join(line + newline for line in lines)
    unended = new and text and not text.endswith(("\n", "\r"))
    return len(text), len(text), newline + new if unended else new
