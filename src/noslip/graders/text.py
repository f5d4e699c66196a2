"""Exact checks on the answer's text."""

import re

from noslip.graders.base import Check, GraderContext, verdict
from noslip.graders.values import ValueOptions, quoted, same_value
from noslip.records import Case, Output, Score, as_text


def equals(options: ValueOptions, context: GraderContext) -> Check:
    def score(case: Case, output: Output) -> Score:
        wanted = options.reference(case)
        if same_value(output.value, wanted):
            return verdict(True, "equals the reference", _found(output.text, options, context))
        return verdict(False, f"expected {quoted(wanted)}, got {quoted(output.value)}")

    return Check(score, needs_expected=options.value is None)


def contains(options: ValueOptions, context: GraderContext) -> Check:
    return _containing(options, context, re.NOFLAG)


def icontains(options: ValueOptions, context: GraderContext) -> Check:
    return _containing(options, context, re.IGNORECASE)


def _containing(options: ValueOptions, context: GraderContext, flags: re.RegexFlag) -> Check:
    def score(case: Case, output: Output) -> Score:
        needle, text = as_text(options.reference(case)), output.text
        if not (needle.casefold() in text.casefold() if flags else needle in text):
            return verdict(False, f"does not contain {quoted(needle)}")
        if options.negate and context.guards:
            spellings = {needle, *re.findall(re.escape(needle), text, flags)}
            return verdict(True, "contains the forbidden text", tuple(spellings))
        return verdict(True, f"contains {quoted(needle)}")

    return Check(score, needs_expected=options.value is None)


def _found(text: str, options: ValueOptions, context: GraderContext) -> tuple[str, ...]:
    return (text,) if options.negate and context.guards else ()
