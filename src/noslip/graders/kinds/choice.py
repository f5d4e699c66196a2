"""Which of a fixed set of choices an answer picks. One that hedges picks none."""

import re
from typing import Annotated, Any

from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score, as_text
from noslip.core.text import some
from noslip.graders.base import Check, GraderContext, verdict
from noslip.graders.values import ValueOptions, hide_forbidden, quoted, with_reference

_WRAPPING = " \t\r\n*_`\"'()[].:!"
_OPENING = r"""[\s*_`"'(\[{:]{0,12}(?:(?i:option|choice) [*(]{0,3})?"""
_MARKER = r"(?i:\b(?:answer|choice|option|label|verdict))[*_\"]{0,2}(?: is\b|\s?[:=])|\\boxed"
_JOINER = r"[*)\]]{0,3}(?:/|,? (?:or|and) |, (?=\S{1,4}(?:[,.]| or | and |$)))"


class ChoiceOptions(ValueOptions, frozen=True, kw_only=True):
    choices: Annotated[tuple[str | int | bool, ...], Meta(min_length=2)] = tuple("ABCDE")


def choice(options: ChoiceOptions, context: GraderContext) -> Check:
    labels = {_key(label): as_text(label) for label in options.choices}
    if len(labels) < len(options.choices) or "" in labels:
        raise NoslipError("the choices must differ in more than case and punctuation.")
    one = "|".join(map(_pattern, sorted(labels.values(), key=len, reverse=True)))
    label = rf"(?<![^\W_])(?<!\b[Nn]ot )(?<!n't )(?:{one})(?![^\W_]|['\u2019-]\w|\.\d)"
    picks = rf"{_OPENING}({label}(?:{_JOINER}{_OPENING}{label})*)"
    marked, mention = re.compile(rf"(?:{_MARKER}){picks}"), re.compile(label)
    leading = re.compile(rf"{picks}[*_]{{0,2}}(?:[).:,!\]]|\s*\n)")
    listed = re.compile(rf"^[ *(]{{0,4}}({label})[).]", re.MULTILINE)

    def picked(text: str) -> tuple[set[str], str]:
        """The choices, and the words that gave them."""
        if _key(text) in labels:
            return {_key(text)}, text
        match = next(reversed(list(marked.finditer(text))), None)
        if not match and len(set(listed.findall(text))) < 2:  # not a recital of the options
            match = leading.match(text)
        choices, words = (match[1], match[0]) if match else (text, text)
        return set(map(_key, mention.findall(choices))), words

    def prepare(reference: Any) -> str:
        if _key(reference) not in labels:
            raise NoslipError(
                f"the reference is not among the choices {some(labels.values())}. "
                'List them all under "choices".'
            )
        return _key(reference)

    def compare(output: Output, wanted: str) -> Score:
        found, words = picked(output.text)
        names = some(labels[key] for key in sorted(found))
        if len(found) == 1:
            reason = f"picks {names}" + ("" if wanted in found else f', not "{labels[wanted]}"')
        elif found:
            reason = f"does not settle on one of {names}"
        else:
            reason = f"picks none of the choices: {quoted(output.text)}"
        return hide_forbidden(verdict(found == {wanted}, reason), context, words)

    return with_reference(options, context, prepare, compare)


def _key(label: Any) -> str:
    return as_text(label).strip(_WRAPPING).casefold()


def _pattern(label: str) -> str:
    """A letter in the other case, or an "A" or "I" that starts a phrase, is usually just a word."""
    if len(label) > 1:
        return f"(?i:{re.escape(label)})"
    own, other = re.escape(label), re.escape(label.swapcase())
    if label.upper() in ("A", "I"):
        own += r"(?! (?!(?:is|or|and|because|since|as|seems)\b)[a-z])"
    return rf"{own}|(?<![^\s(*]){other}(?=[)*]| or | and |\.?\s?$)"
