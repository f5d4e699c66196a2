"""How close the answer is to a reference, by characters and by words."""

from collections import Counter
from typing import Annotated, Any

import regex
from msgspec import Meta
from rapidfuzz.distance import Levenshtein

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score, as_text
from noslip.core.text import plural
from noslip.graders.base import Check, GraderContext, share, verdict
from noslip.graders.values import ValueOptions, hide_forbidden, normalised, quoted, with_reference

# Scripts without spaces count by the character, and a decimal number stays whole.
_WORD = regex.compile(r"\d+(?:\.\d+)+|[\w--[\p{Han}\p{Hira}\p{Kana}\p{Thai}]]+|\w", regex.V1)
_DROPPED_MARKS = regex.compile(r"['\u2019]|(?<=\d),(?=\d{3})")
_ARTICLES = frozenset({"a", "an", "the"})


class LevenshteinOptions(ValueOptions, frozen=True, kw_only=True):
    threshold: Annotated[int, Meta(ge=0)] | None = None  # the most edits that pass


class TokenOptions(ValueOptions, frozen=True, kw_only=True):
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None


def levenshtein(options: LevenshteinOptions, context: GraderContext) -> Check:
    def measure(text: str, wanted: str) -> Score:
        edits = Levenshtein.distance(text, wanted, score_cutoff=options.threshold)
        reason = f"is {plural(edits, 'edit')} from {quoted(wanted)}"
        if options.threshold is None:
            return Score(1 - edits / max(len(text), len(wanted), 1), reason)
        if edits > options.threshold:
            reason = f"is more than {plural(options.threshold, 'edit')} from {quoted(wanted)}"
        return verdict(edits <= options.threshold, reason)

    def compare(output: Output, references: list[str]) -> Score:
        text = normalised(output.text.strip())
        return hide_forbidden(_best([measure(text, r) for r in references]), context, output.value)

    return with_reference(options, context, _alternatives, compare)


def token_f1(options: TokenOptions, context: GraderContext) -> Check:
    def measure(words: Counter[str], reference: str) -> Score:
        wanted = _words(reference)
        shared, total = (words & wanted).total(), words.total() + wanted.total()
        f1 = 2 * shared / total if total else 1.0
        reason = (
            f"has {shared} of the {plural(wanted.total(), 'word')} of {quoted(reference)} "
            f"and {plural(words.total() - shared, 'other')}, for an F1 of {f1:.2f}"
        )
        return share(f1, reason, options.threshold)

    def compare(output: Output, references: list[str]) -> Score:
        words = _words(output.text)
        return hide_forbidden(_best([measure(words, r) for r in references]), context, output.value)

    return with_reference(options, context, _alternatives, compare)


def _alternatives(reference: Any) -> list[str]:
    if not (items := reference if isinstance(reference, list) else [reference]):
        raise NoslipError("the list of right answers is empty.")
    return [normalised(as_text(item).strip()) for item in items]


def _best(scores: list[Score]) -> Score:
    return max(scores, key=lambda score: score.value or 0.0)


def _words(text: str) -> Counter[str]:
    """A text of nothing but articles or signs keeps them: the answer "A" is not the answer "?"."""
    words = _WORD.findall(_DROPPED_MARKS.sub("", normalised(text).casefold())) or text.split()
    return Counter([word for word in words if word not in _ARTICLES] or words)
