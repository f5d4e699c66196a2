"""`json-match`: whether the answer's JSON has the values of the reference."""

from collections.abc import Callable
from itertools import islice
from typing import Any, Literal

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score
from noslip.graders.base import Check, GraderContext, unreadable, verdict
from noslip.graders.shared.matching import Matcher, globs, literals, validated
from noslip.graders.shared.reference import hide_forbidden, with_reference
from noslip.graders.shared.values import ValueOptions, as_data, data_or_text

_LISTED = 3


class JsonMatchOptions(ValueOptions, frozen=True, kw_only=True):
    mode: Literal["partial", "exact"] = "partial"
    ignore: list[str] | str = []


def json_match(options: JsonMatchOptions, context: GraderContext) -> Check:
    return matching_data(options, context, lambda output: output.value)


def matching_data(
    options: JsonMatchOptions, context: GraderContext, part: Callable[[Output], Any]
) -> Check:
    matcher = Matcher(options.mode == "exact", globs(options.ignore))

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
        return hide_forbidden(score, context, literals(wanted) if context.forbids else None)

    return with_reference(options, context, prepare, compare)
