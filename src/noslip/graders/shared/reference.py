"""The reference that an answer is compared with: a `value`, a file, or the case's `expected`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from noslip.config.yaml_file import read_yaml
from noslip.core.errors import NoslipError
from noslip.core.files import reading, shown
from noslip.core.records import Case, Output, Score
from noslip.graders.base import UNREADABLE, Check, GraderContext, texts_in
from noslip.graders.shared.values import ValueOptions, parse_json

T = TypeVar("T")

# Narrow, since a forbidden text may well be an address such as file:///etc/passwd.
_FILE = re.compile(r"file://([^/].*\.(?:json|ya?ml|txt|sql))", re.IGNORECASE)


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

    `prepare` raises NoslipError for a reference that makes no sense: for a `value`, before any
    call; for a case's, leaving its samples unmeasured.
    """
    value, files = given_value(options, context)
    if value is None:
        return Check(lambda case, output: compare(output, prepare(case.expected)), True)
    fixed = prepare(value)

    def score(case: Case, output: Output) -> Any:
        return compare(output, fixed)

    return Check(
        score, content=value if files else None, files=files, covers=["value"] * len(files)
    )


def hide_forbidden(score: Score, context: GraderContext, matched: Any) -> Score:
    """When a match is forbidden, the reason quotes nothing, and a `never` gate masks `matched`."""
    if not context.forbids or score.status != "scored" or score.details.get(UNREADABLE):
        return score
    if not score.value:
        return replace(score, reason="does not match the forbidden value")
    degree = "matches" if score.value == 1 else f"is {score.value:.0%} like"
    hidden = tuple(texts_in(matched)) if context.guards else ()
    return replace(score, reason=f"{degree} the forbidden value", sensitive=hidden)
