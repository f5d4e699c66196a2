"""A part of the config that knows its line, so that each owner can validate its own options."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from noslip.core.errors import LocatedError, NoslipError, suggest

T = TypeVar("T")
Keys = tuple[str | int, ...]

_TYPE_WORDS = {
    "array": "a list",
    "bool": "true or false",
    "float": "a number",
    "int": "a whole number",
    "null": "nothing",
    "object": "a mapping",
    "str": "text",
}


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every block of options: an unknown key is an error."""


@dataclass(frozen=True)
class Section:
    data: Any
    file: str
    lines: Mapping[Keys, int] = field(default_factory=dict)
    keys: Keys = ()

    def __getitem__(self, key: str | int) -> "Section":
        """The part under `key`. Its data is None when it is absent."""
        if isinstance(self.data, dict):
            data = self.data.get(key)
        elif isinstance(self.data, list) and isinstance(key, int):
            data = self.data[key]
        else:
            data = None
        return Section(data, self.file, self.lines, (*self.keys, key))

    def entries(self) -> dict[str, "Section"]:
        return {name: self[name] for name in self.parse(dict[str, Any])}

    def items(self) -> list["Section"]:
        return [self[index] for index in range(len(self.parse(list[Any], absent=[])))]

    def error(self, message: str) -> NoslipError:
        marked = (self.keys[:depth] for depth in range(len(self.keys), -1, -1))
        line = next((self.lines[keys] for keys in marked if keys in self.lines), None)
        return LocatedError(f"{self.file}{f', line {line}' if line else ''}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this section's place to errors that name none."""
        try:
            yield
        except NoslipError as error:
            if type(error) is not NoslipError:
                raise
            raise self.error(str(error)) from None

    def parse(self, shape: type[T], absent: Any = None) -> T:
        """Validate the data. An empty section reads as `absent`, by default an empty mapping."""
        data = self.data if self.data is not None else {} if absent is None else absent
        try:
            return msgspec.convert(data, shape)
        except msgspec.ValidationError as error:
            raise self._explain(str(error), shape) from None

    def _explain(self, complaint: str, shape: Any) -> NoslipError:
        problem, _, path = complaint.partition(" - at `")
        place, expected = self, msgspec.inspect.type_info(shape)
        for name, index in re.findall(r"\.([\w-]+)|\[(\d+)\]", path.partition("[...]")[0]):
            place = place[name or int(index)]
            items = (t.item_type for t in _members(expected) if hasattr(t, "item_type"))
            expected = _fields(expected).get(name) or next(items, expected)
        name = next((key for key in reversed(place.keys) if isinstance(key, str)), "the file")
        if match := re.match(r"Object contains unknown field `(.*)`", problem):
            hint = suggest(match[1], _fields(expected))
            return place[match[1]].error(f'unknown key "{match[1]}". {hint}')
        if match := re.match(r"Object missing required field `(.*)`", problem):
            return place.error(f'"{name}" needs "{match[1]}". Add it.')
        if problem.startswith("Invalid enum value"):
            choices = [str(v) for t in _members(expected) for v in getattr(t, "values", ())]
            return place.error(f'"{name}" cannot be "{place.data}". {suggest(place.data, choices)}')
        if not problem.startswith("Expected"):
            return place.error(problem)
        wanted = re.sub(r"`([^`]*)`", _in_words, problem.partition(", got")[0][len("Expected ") :])
        if "[...]" in path:
            return place.error(f'each entry of "{name}" must be {wanted}.')
        quote = " Put it in quotes." if wanted == "text" and place.data is not None else ""
        got = msgspec.json.encode(place.data).decode()[:60]
        return place.error(f'"{name}" must be {wanted}, not {got}.{quote}')


def _members(kind: msgspec.inspect.Type) -> tuple[msgspec.inspect.Type, ...]:
    return kind.types if isinstance(kind, msgspec.inspect.UnionType) else (kind,)


def _fields(kind: msgspec.inspect.Type) -> dict[str, msgspec.inspect.Type]:
    return {f.encode_name: f.type for t in _members(kind) for f in getattr(t, "fields", ())}


def _in_words(match: re.Match[str]) -> str:
    names = [name for name in match[1].split(" | ") if name != "null"]
    return " or ".join(_TYPE_WORDS.get(name, name) for name in names)
