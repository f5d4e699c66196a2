"""Reading answers and references as text, data and lists, and telling when two are the same."""

import json
import re
import unicodedata
from contextlib import suppress
from typing import Any, NoReturn

from noslip.core.errors import NoslipError
from noslip.core.records import Case, as_text
from noslip.core.text import clip
from noslip.graders.base import GraderOptions, texts_in

_FENCE = re.compile(r"```(?:[\w-]*[ \t]*\r?\n|(?:json|sql) )?(.*?)```", re.DOTALL)


class ValueOptions(GraderOptions, frozen=True, kw_only=True):
    value: Any = None  # default: the case's `expected`

    def reference(self, case: Case) -> Any:
        return case.expected if self.value is None else self.value


def quoted(value: Any) -> str:
    return f'"{clip(as_text(value), 80)}"'


def normalised(text: str) -> str:
    """One spelling for line endings, and for accents and spaces that look the same."""
    plain = text.replace("\r\n", "\n").replace("\u00a0", " ").replace("\u202f", " ")
    return unicodedata.normalize("NFC", plain)


def searchable(value: Any) -> list[str]:
    """Data is searched as JSON and string by string, since JSON escapes quotes and line breaks."""
    return [value] if isinstance(value, str) else [as_text(value), *texts_in(value)]


def unfenced(text: str) -> str:
    """The last Markdown code block, or the whole text when it has none."""
    blocks = _FENCE.findall(text)
    return str(blocks[-1]) if blocks else text


def _refuse(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


STRICT_JSON = json.JSONDecoder(parse_constant=_refuse)  # Python's would take NaN and Infinity


def parse_json(text: str) -> Any:
    """Raises ValueError."""
    try:
        return STRICT_JSON.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def as_data(value: Any) -> Any:
    """Data as it is, and text as the JSON that it holds, fenced or not. Raises ValueError."""
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value)
    except ValueError:
        return parse_json(unfenced(value))


def data_or_text(value: Any) -> Any:
    """Answers, tool results and spreadsheet cells often hold JSON as text."""
    with suppress(ValueError):
        return as_data(value)
    return value


def as_list(value: Any, comma: str = ",") -> list[Any]:
    """A list, also as a spreadsheet's cell holds one: as JSON, or split by commas or lines."""
    if isinstance(value, str):
        text = value.strip()
        if not text.startswith(("[", "{")):
            parts = text.splitlines() if "\n" in text else re.split(comma, text)
            return [part.strip() for part in parts if part.strip()]
        try:
            value = parse_json(text)
        except ValueError as error:
            raise NoslipError(f"the reference starts like JSON, but is not: {error}.") from None
    return list(value) if isinstance(value, list | tuple) else [value]


def same_json(left: Any, right: Any) -> bool:
    """Equality as JSON has it: 1 equals 1.0, and true equals neither."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_json(left[k], right[k]) for k in left)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same_json, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def same_value(left: Any, right: Any) -> bool:
    """Two texts match but for outer space and line endings; text beside data is read as JSON.

    So are two JSON objects or lists in text, as a CSV file has no other way to hold them.
    """
    if isinstance(left, str) and isinstance(right, str):
        if normalised(left.strip()) == normalised(right.strip()):
            return True
        if not right.lstrip().startswith(("{", "[")):
            return False
    with suppress(ValueError):
        return same_json(_literal(left), _literal(right))
    return False


def _literal(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower()  # spreadsheets write TRUE, and Python True
    return parse_json(word if word in ("true", "false") else value)
