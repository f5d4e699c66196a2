"""Reading answers and references, and comparing them. A reference is a `value` or `expected`."""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from msgspec import structs

from noslip.config.yaml_file import read_yaml
from noslip.core.errors import NoslipError
from noslip.core.files import reading, shown
from noslip.core.records import Output, Score, as_text
from noslip.core.text import clip
from noslip.graders.base import Check, GraderContext, GraderOptions, texts_in

T = TypeVar("T")

_FENCE = re.compile(r"```(?:[\w-]*[ \t]*\r?\n|(?:json|sql) )?(.*?)```", re.DOTALL)
# Narrow, since a forbidden text may well be an address such as file:///etc/passwd.
_FILE = re.compile(r"file://([^/].*\.(?:json|ya?ml|txt|sql))", re.IGNORECASE)


class ValueOptions(GraderOptions, frozen=True, kw_only=True):
    value: Any = None  # default: the case's `expected`


def quoted(value: Any) -> str:
    return f'"{clip(as_text(value), 80)}"'


def normalised(text: str) -> str:
    """With uniform line endings, spaces and Unicode composition."""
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
    """Texts are compared without outer space and line endings. Text is parsed to compare with data.

    A reference that looks like a JSON object or list is parsed too, as CSV holds data only as text.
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


def read_value(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return read_yaml(path).data
    with reading(path) as file:
        text = file.read()
    try:
        return parse_json(text) if suffix == ".json" else re.sub(r"\r\n?", "\n", text).strip()
    except ValueError as error:
        raise NoslipError(f"{shown(path)} is not JSON: {error}.") from None


def given_value(options: ValueOptions, context: GraderContext) -> tuple[Any, list[Path]]:
    """The grader's `value`, and the file that it was read from, if any."""
    if options.value is not None and options.against is not None:
        raise NoslipError('give the grader "value" or "against", not both.')
    if not isinstance(options.value, str) or not (match := _FILE.fullmatch(options.value)):
        return options.value, []
    path = context.root / match[1]
    if (value := read_value(path)) in (None, ""):
        raise NoslipError(f"{shown(path)} is empty.")
    return value, [path]


def with_reference(
    options: ValueOptions,
    context: GraderContext,
    prepare: Callable[[Any], T],
    compare: Callable[[Output, T], Any],
) -> Check:
    """A check against the `value`, or else the case's `expected`.

    `prepare` raises NoslipError for an invalid reference. An invalid `value` stops the run before
    any call, and an invalid `expected` leaves that case's samples unmeasured.
    """
    value, files = given_value(options, context)
    if value is None:
        return Check(lambda case, output: compare(output, prepare(case.expected)), True)
    fixed = prepare(value)
    check = Check(lambda case, output: compare(output, fixed), files=files)
    return replace(check, content=value, covers=["value"]) if files else check


def hide_forbidden(score: Score, context: GraderContext, matched: Any = None) -> Score:
    """When a match is forbidden, the reason quotes nothing, and a `never` gate masks `matched`."""
    if not context.forbids:
        return score
    if not score.value:
        return structs.replace(score, reason="does not match the forbidden value")
    degree = "matches" if score.value == 1 else f"is {score.value:.0%} like"
    hidden = tuple(texts_in(matched)) if context.guards else ()
    return structs.replace(score, reason=f"{degree} the forbidden value", sensitive=hidden)
