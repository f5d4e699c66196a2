"""The JSON values in a text: one for the whole file, one a line, or several printed in a row."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from noslip.core.errors import LocatedError, NoslipError
from noslip.core.storable import read_integer

MAX_DEPTH = 100
_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"


def decode(text: str | bytes) -> Any:
    """One JSON value, or a ValueError that says what is wrong with it."""
    try:
        try:
            value = msgspec.json.decode(text)
        except ValueError:  # other languages' writers allow NaN and half a surrogate pair
            value = json.loads(text, parse_int=read_integer)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    return _within_depth(value)


def maybe_json(value: Any) -> Any:
    """Attributes hold objects and lists as JSON text. Any other text stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return decode(value)
    return value


def documents(
    lines: Iterable[str], name: str, on_error: Callable[[NoslipError], None] | None = None
) -> Iterator[tuple[int, Any]]:
    """Each value with the line that it starts on. JSON Lines are read as they come.

    With `on_error`, an invalid line is reported to it and skipped.
    """
    rest, streaming = iter(lines), False
    for number, line in enumerate(rest, 1):
        if not line.strip():
            continue
        try:
            value = decode(line)
        except ValueError as error:
            if not streaming and (on_error is None or line.strip() in ("{", "[", "[{")):
                yield from _concatenated(line + "".join(rest), name, number)
                return
            if on_error is None:
                raise _invalid(name, number, error) from None
            on_error(_invalid(name, number, error))
            continue
        streaming = True
        yield number, value


def _concatenated(text: str, name: str, line: int) -> Iterator[tuple[int, Any]]:
    decoder, counted, position = json.JSONDecoder(parse_int=read_integer), 0, 0
    first = line
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        line, counted = line + text.count("\n", counted, space.end()), space.end()
        try:
            value, position = decoder.raw_decode(text, space.end())
            _within_depth(value)
        except RecursionError:
            raise _invalid(name, line, ValueError(_TOO_DEEP)) from None
        except ValueError as error:
            place = first + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else line
            raise _invalid(name, place, error) from None
        yield line, value


def _invalid(name: str, line: int, error: ValueError) -> NoslipError:
    return LocatedError(f"{name}, line {line}: this is not JSON ({getattr(error, 'msg', error)}).")


def _within_depth(value: Any) -> Any:
    """Refuses deep nesting, so that later code can safely recurse through the value."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for parent in level
            if isinstance(parent, dict | list)
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
        if not level:
            return value
    raise ValueError(_TOO_DEEP)
