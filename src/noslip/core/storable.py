"""Copying any Python value into data that JSON, SQLite and every report can hold.

Only the part that is past a limit is left out, so a forbidden tool call is still seen beside an
answer that is too large. A placeholder takes its place, and its sample counts as crashed.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from noslip.core.text import encodable, head, tail

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 200  # twice a case's, and well inside what recursive code can walk
MAX_DIGITS = 4299  # Python refuses to write or read an integer that is any longer, with its sign
MAX_MESSAGE = 1_000_000  # characters of an error or a reason; the rest is cut
LARGEST_FIGURE = 10**15  # seconds, dollars or tokens; sums of larger ones' squares may overflow
_VALUE_BYTES = 8  # each value counts for this much, beside its text
_SLACK_BYTES = 4 * 2**20  # past the limit, this much of short values, such as tools' names, is kept
_SHORT_TEXT = 100
_END_CHARACTERS = 100_000
_SCALARS = frozenset({str, int, float, bool, type(None)})
_TOO_MANY_DIGITS = 10**MAX_DIGITS

TOO_LARGE = f"it is over the limit of {MAX_BYTES >> 20} MB"
TOO_DEEP = f"it is nested over the limit of {MAX_DEPTH} levels"
_TOO_LONG = f"it holds an integer of over {MAX_DIGITS:,} digits"
_CIRCULAR = "it holds itself"
_NOT_DATA = "it holds an object that cannot be written as JSON"
_OPENING = "[omitted by noslip: "
_PLACEHOLDERS = {
    problem: f"{_OPENING}{problem}]"
    for problem in (TOO_LARGE, TOO_DEEP, _TOO_LONG, _CIRCULAR, _NOT_DATA)
}


class _Overflow(Exception):
    pass


def describe(value: Any) -> Any:
    """Plain data for the objects that agents return: pydantic models, numpy values, the rest."""
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)


def read_integer(digits: str) -> int | str:
    """For a reader of JSON: an integer that is too long for Python stays text."""
    return int(digits) if len(digits) <= MAX_DIGITS else digits


def is_well_within_limits(json: bytes) -> bool:
    """A quick check, so that most values need no copy."""
    shallow = len(json) < MAX_DEPTH or json.count(b"[") + json.count(b"{") < MAX_DEPTH
    return shallow and len(json) < MAX_BYTES // _VALUE_BYTES and _OPENING.encode() not in json


def is_plain_text(value: Any) -> bool:
    """The usual answer or reason, which is stored as it is."""
    short = type(value) is str and len(value) < MAX_MESSAGE
    return short and value.isascii() and _OPENING not in value


class Copier:
    """Stops at the limit, so a value of any size is refused in the same short time."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self.problem: str | None = None  # why a part was left out, in this copy or an earlier one
        self._limit = self._room = limit
        self._parents: set[int] = set()

    def copy(self, value: Any) -> Any:
        """All the copies of one copier count towards one limit."""
        if value is None:
            return None
        room = self._room
        try:
            copied = self._copy(value)
        except (_Overflow, RecursionError) as error:
            self._room, self._parents = min(room, 0), set()
            copied = self._omit(TOO_LARGE if isinstance(error, _Overflow) else TOO_DEEP)
        if self._room < 0:
            self.problem = TOO_LARGE
        return copied

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return self._text(value)
        if value is None or kind is float or kind is bool:
            return value
        if kind is int:
            self._room -= value.bit_length() >> 2
            return value if abs(value) < _TOO_MANY_DIGITS else self._omit(_TOO_LONG)
        if isinstance(value, dict | list | tuple):
            return self._container(value)
        try:
            size = len(value) if isinstance(value, bytes | bytearray | set) else None
            if (size or _array_bytes(value)) > self._limit:
                return self._omit(TOO_LARGE)
            converted = msgspec.to_builtins(value, enc_hook=describe)
        except RecursionError:
            return self._omit(TOO_DEEP)
        except Exception:  # the object's own code ran
            return self._omit(_NOT_DATA)
        return self._copy(converted)

    def _text(self, text: str) -> str:
        size = len(text)
        if size <= self._room and not text.isascii():
            size = len((text := encodable(text)).encode())
        if size > self._room:
            if size > _SHORT_TEXT:
                return self._ends(text)
            text = encodable(text)
        self._room -= size
        if _OPENING in text:
            found = (problem for problem, shown in _PLACEHOLDERS.items() if shown in text)
            self.problem = self.problem or next(found, None)
        return text

    def _ends(self, text: str) -> str:
        """Graders of `never` gates can still read how a runaway answer begins and ends."""
        placeholder = self._omit(TOO_LARGE)
        if self._room < 10 * _END_CHARACTERS:  # two ends, at up to four bytes a character
            return placeholder
        ends = f"{head(text, _END_CHARACTERS)} {placeholder} {tail(text, _END_CHARACTERS)}"
        return self._text(ends)

    def _container(self, value: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> Any:
        parents, size = self._parents, _VALUE_BYTES * len(value)
        if id(value) in parents:
            return self._omit(_CIRCULAR)
        if len(parents) >= MAX_DEPTH:
            return self._omit(TOO_DEEP)
        if size > self._limit:
            return self._omit(TOO_LARGE)
        self._room -= size
        if self._room < -_SLACK_BYTES:
            raise _Overflow
        parents.add(id(value))
        copied: Any
        if isinstance(value, dict):
            pairs = dict(value)  # an abandoned thread may still be changing it
            keys = self._items(pairs)
            if not _SCALARS.issuperset(map(type, keys)):
                keys = [key if type(key) in _SCALARS else str(key) for key in keys]
            copied = dict(zip(keys, self._items(pairs.values()), strict=True))
        else:
            copied = tuple(self._items(value)) if isinstance(value, tuple) else self._items(value)
        parents.remove(id(value))
        return copied

    def _items(self, items: Iterable[Any]) -> list[Any]:
        copied = []
        for item in items:  # the usual ones are spared a call, which would treble the time
            if type(item) is str and len(item) < len(_OPENING) and item.isascii():
                self._room -= len(item)
            elif type(item) is not int or abs(item) > LARGEST_FIGURE:
                item = self._copy(item)
            copied.append(item)
        return copied

    def _omit(self, problem: str) -> str:
        self.problem = self.problem or problem
        self._room -= len(_PLACEHOLDERS[problem])
        return _PLACEHOLDERS[problem]


def _array_bytes(value: Any) -> int:
    """Of a numpy array or a tensor, before it is turned into a far larger list."""
    size = getattr(value, "nbytes", 0)
    return size if isinstance(size, int) else 0
