"""Exact checks on the answer's text."""

import re
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score, as_text
from noslip.core.text import some
from noslip.graders.base import Check, GraderContext, verdict
from noslip.graders.values import (
    ValueOptions,
    as_list,
    hide_forbidden,
    normalised,
    quoted,
    same_value,
    searchable,
    with_reference,
)

_COMMA = r"(?<!\d),|,(?!\d{3}\b)"  # that separates two texts, unlike the one in 1,000


def equals(options: ValueOptions, context: GraderContext) -> Check:
    def compare(output: Output, wanted: Any) -> Score:
        if same_value(output.value, wanted):
            return hide_forbidden(verdict(True, "equals the reference"), context, output.value)
        reason = f"expected {quoted(wanted)}, got {quoted(output.value)}"
        if quoted(wanted) == quoted(output.value):  # the difference is in spacing, or far in
            pairs = list(zip(as_text(wanted).strip(), output.text.strip(), strict=False))
            agreed = next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))
            reason += f", which differ at character {agreed + 1:,}"
        return hide_forbidden(verdict(False, reason), context)

    return with_reference(options, context, lambda wanted: wanted, compare)


def starts_with(options: ValueOptions, context: GraderContext) -> Check:
    def compare(output: Output, start: str) -> Score:
        if normalised(output.text).lstrip().startswith(start):
            score = verdict(True, f"starts with {quoted(start)}")
            return hide_forbidden(score, context, _spellings(start, [output.text], folded=False))
        reason = f"does not start with {quoted(start)}: {quoted(output.text)}"
        return hide_forbidden(verdict(False, reason), context)

    return with_reference(options, context, lambda start: _needle(as_text(start).lstrip()), compare)


def contains(options: ValueOptions, context: GraderContext) -> Check:
    """`contains` and `icontains`, with their `-any` and `-all` forms."""
    folded, need = options.type.startswith("i"), options.type.partition("-")[2]

    def prepare(reference: Any) -> list[str]:
        if not need and isinstance(reference, list):
            raise NoslipError(f"for a list, use {options.type}-any or {options.type}-all.")
        if not (items := as_list(reference, _COMMA) if need else [reference]):
            raise NoslipError("the list of texts to look for is empty.")
        return [_needle(item) for item in items]

    def compare(output: Output, needles: list[str]) -> Score:
        texts = searchable(output.value)
        haystacks = [_plain(text, folded) for text in texts]
        found = [n for n in needles if any(_plain(n, folded) in text for text in haystacks)]
        passed = bool(found) if need == "any" else len(found) == len(needles)
        if context.forbids:
            masks = (s for needle in found for s in _spellings(needle, texts, folded))
            reason = _forbidden_reason(found, needles)
            return verdict(passed, reason, tuple(masks) if context.guards else ())
        if passed:
            return verdict(True, f"contains {some(found)}")
        lacking = [needle for needle in needles if needle not in found]
        return verdict(False, f"does not contain {'any of ' * (need == 'any')}{some(lacking)}")

    return with_reference(options, context, prepare, compare)


def _needle(reference: Any) -> str:
    if not (needle := as_text(reference)):
        raise NoslipError("the text to look for is empty, so every answer would have it.")
    return normalised(needle)


def _plain(text: str, folded: bool) -> str:
    return normalised(text).casefold() if folded else normalised(text)


def _forbidden_reason(found: list[str], needles: list[str]) -> str:
    if not found:
        return "does not contain the forbidden text"
    places = ", ".join(str(needles.index(needle) + 1) for needle in found)
    return "contains the forbidden text" + (f" (entry {places})" if len(needles) > 1 else "")


def _spellings(needle: str, texts: list[str], folded: bool) -> list[str]:
    """What to mask: each spelling of the needle, or a whole text that has it when normalised."""
    pattern = re.compile(re.escape(needle), re.IGNORECASE if folded else re.NOFLAG)
    inseparable = [
        t for t in texts if _plain(needle, folded) in _plain(pattern.sub("\0", t), folded)
    ]
    return [needle, *inseparable, *(found for text in texts for found in pattern.findall(text))]
