"""A regular expression, under a time limit that the standard library's engine lacks."""

from typing import Annotated

import regex
from msgspec import Meta

from noslip.errors import NoslipError
from noslip.graders.base import Check, GraderContext, GraderOptions, unmeasured, verdict
from noslip.graders.values import quoted
from noslip.records import Case, Output, Score, as_text


class RegexOptions(GraderOptions, frozen=True, kw_only=True):
    value: str | None = None
    timeout: Annotated[float, Meta(gt=0)] = 1.0


def matches(options: RegexOptions, context: GraderContext) -> Check:
    try:
        fixed = None if options.value is None else regex.compile(options.value)
    except regex.error as error:
        raise NoslipError(
            f"{quoted(options.value)} is not a regular expression: {error}."
        ) from None

    def score(case: Case, output: Output) -> Score:
        pattern, text = fixed or regex.compile(as_text(case.expected)), output.text
        try:
            if not pattern.search(text, timeout=options.timeout):
                return verdict(False, f"does not match /{pattern.pattern}/")
            # What must not appear is often a card number or a key.
            found = pattern.finditer(text, timeout=options.timeout) if options.negate else ()
            return verdict(True, f"matches /{pattern.pattern}/", tuple({m[0] for m in found}))
        except TimeoutError:
            return unmeasured(
                f"/{pattern.pattern}/ ran past its limit of {options.timeout:g} s. "
                "Nested repetition is the usual cause."
            )

    return Check(score, needs_expected=fixed is None)
