"""Checks on the answer's structure: that it is JSON, of a schema, with certain values."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal

from noslip.core.errors import NoslipError
from noslip.core.records import Case, Output, Score
from noslip.graders.base import Check, GraderContext, unreadable, verdict
from noslip.graders.matching import Matcher, literals, validated
from noslip.graders.reference import discreetly, with_reference
from noslip.graders.schema import Schema, load_schema
from noslip.graders.values import STRICT_JSON, ValueOptions, as_data, data_or_text, parse_json

_MOST_TRIES = 1000  # brackets at which `contains-json` looks for JSON
_LISTED = 3


class JsonMatchOptions(ValueOptions, frozen=True, kw_only=True):
    mode: Literal["partial", "exact"] = "partial"
    ignore: list[str] | str = []

    def matcher(self) -> Matcher:
        globs = [self.ignore] if isinstance(self.ignore, str) else self.ignore
        return Matcher(self.mode == "exact", globs)


def is_json(options: ValueOptions, context: GraderContext) -> Check:
    def read(text: str, schema: Schema | None) -> Score:
        try:
            data = parse_json(text)
        except ValueError as error:
            fenced = text.lstrip().startswith("```")
            return verdict(False, f"is not JSON: {'it is in a code fence' if fenced else error}")
        if schema is None:
            return verdict(True, "is JSON")
        faults = schema.faults(data)
        return verdict(not faults, f"breaks the schema: {faults}" if faults else "fits the schema")

    return _with_schema(options, context, read)


def contains_json(options: ValueOptions, context: GraderContext) -> Check:
    def read(text: str, schema: Schema | None) -> Score:
        faults = ""
        for data in _embedded(text):
            if schema is None or not (faults := schema.faults(data)):
                return verdict(True, "contains JSON" + (" that fits the schema" if schema else ""))
        return verdict(False, f"its JSON breaks the schema: {faults}" if faults else "has no JSON")

    return _with_schema(options, context, read)


def json_match(options: JsonMatchOptions, context: GraderContext) -> Check:
    return matching_data(options, context, lambda output: output.value)


def matching_data(
    options: JsonMatchOptions, context: GraderContext, part: Callable[[Output], Any]
) -> Check:
    matcher = options.matcher()

    def prepare(reference: Any) -> Any:
        if not isinstance(reference := data_or_text(reference), dict | list):
            raise NoslipError("the reference must be a JSON object or list.")
        return validated(reference)

    def compare(output: Output, wanted: Any) -> Score:
        try:
            data = as_data(part(output))
        except ValueError as error:
            if "$one_of" not in wanted:
                return unreadable(f"is not JSON: {error}")
            data = part(output).strip()
        found = list(islice(matcher.differences(data, wanted), _LISTED + 1))
        reason = "; ".join(found[:_LISTED]) + ("; and more" if found[_LISTED:] else "")
        score = verdict(not found, reason or "matches the reference")
        return discreetly(score, context, literals(wanted) if context.forbids else None)

    return with_reference(options, context, prepare, compare)


def _with_schema(
    options: ValueOptions, context: GraderContext, read: Callable[[str, Schema | None], Score]
) -> Check:
    """A case's `expected` is an answer, so it serves as the schema only through `against`."""
    schema = load_schema(options, context)

    def score(case: Case, output: Output) -> Score:
        return read(output.text, Schema(case.expected) if options.against else schema)

    if schema is None:
        return Check(score, needs_expected=options.against is not None)
    return Check(score, content=schema.content, files=schema.files, covers=["value"])


def _embedded(text: str) -> Iterator[Any]:
    """The outermost JSON objects and lists in a text. Pieces of broken ones do not count."""
    opening, position = re.compile(r"[{\[]"), 0
    for _ in range(_MOST_TRIES):
        if not (match := opening.search(text, position)):
            return
        try:
            data, position = STRICT_JSON.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            position = max(getattr(error, "pos", 0), match.end())
        else:
            yield data
