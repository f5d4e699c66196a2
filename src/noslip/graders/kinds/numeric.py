"""The number that an answer states, within a tolerance."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score, as_text
from noslip.graders.base import Check, GraderContext, verdict
from noslip.graders.values import ValueOptions, hide_forbidden, quoted, with_reference

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)%])[-\u2212\u2013][$€£¥]?)?(?<![A-Za-z\d_])(?<!\d\.)"
    r"(?P<digits>(?:\d{1,3}(?:[,\u202f\u00a0]\d{3})++(?!\d)|\d++)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?P<power>[eE][-+]?\d{1,3}(?!\d))?(?:/(?P<divisor>[1-9]\d*+)(?![/\d]))?"
    rf"(?: (?P<scale>(?i:{'|'.join(_SCALES)}))\b)?"
)
_MARKER = re.compile(r"(?i:\banswer\b)[*_]*(?: is\b|\s?[:=])|\\boxed\{|^#### ", re.MULTILINE)
_SWAP = str.maketrans(".,", ",.")
_ROUNDING = Decimal("1e-12")  # of binary fractions: 0.1 + 0.2 is 0.3


class NumericOptions(ValueOptions, frozen=True, kw_only=True):
    threshold: Annotated[float, Meta(ge=0)] = 0.0  # a share of the reference
    absolute: Annotated[float, Meta(ge=0)] = 0.0
    pick: Literal["first", "last"] = "last"
    decimal: Literal[".", ","] = "."


def numeric_match(options: NumericOptions, context: GraderContext) -> Check:
    def numbers(value: Any) -> list[re.Match[str]]:
        swapped = options.decimal == "," and isinstance(value, str)
        return list(_NUMBER.finditer(value.translate(_SWAP) if swapped else as_text(value)))

    def prepare(reference: Any) -> Decimal:
        if len(found := numbers(reference)) != 1:
            named = "the reference" if context.forbids else quoted(reference)
            raise NoslipError(
                f'{named} is not one number with "{options.decimal}" as its decimal sign. '
                'Correct it, or set "decimal".'
            )
        return _value(found[0])

    def compare(output: Output, wanted: Decimal) -> Score:
        text = output.text
        if not (found := numbers(output.value)):
            return hide_forbidden(verdict(False, f"states no number: {quoted(text)}"), context)
        allowed = max(Decimal(str(options.absolute)), Decimal(str(options.threshold)) * abs(wanted))
        if wanted != wanted.to_integral_value() or abs(wanted) < 10**9:
            allowed += _ROUNDING * abs(wanted)
        if context.forbids:  # it must not be anywhere
            near = [text[slice(*m.span())] for m in found if abs(_value(m) - wanted) <= allowed]
            return hide_forbidden(verdict(bool(near), ""), context, near)
        stated = _stated(found, text, options.pick)
        written, off = quoted(text[slice(*stated.span())]), abs(_value(stated) - wanted)
        if off <= allowed:
            return verdict(True, f"states {written}, which matches {float(wanted):.15g}")
        within = f"within {float(allowed):.6g} of " if options.threshold or options.absolute else ""
        return verdict(False, f"states {written}, not {within}{float(wanted):.15g}")

    return with_reference(options, context, prepare, compare)


def _stated(found: list[re.Match[str]], text: str, pick: str) -> re.Match[str]:
    """The first number after the last "answer:" that has one, or else the first or last of all."""
    marks = [m.end() for m in _MARKER.finditer(text) if m.end() <= found[-1].start()]
    if marks:
        return next(number for number in found if number.start() >= marks[-1])
    uncited = [n for n in found if text[max(n.start() - 1, 0) : n.end() + 1] != f"[{n[0]}]"]
    return (uncited or found)[0 if pick == "first" else -1]


def _value(match: re.Match[str]) -> Decimal:
    number = Decimal(re.sub(r"[^\d.]", "", match["digits"]) + (match["power"] or ""))
    if match["divisor"]:
        number /= Decimal(match["divisor"])
    if match["scale"]:
        number *= _SCALES[match["scale"].lower()]
    return number.copy_negate() if match["minus"] else number
