"""A regular expression, under a time limit that the standard library's engine lacks."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeVar

import regex
from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score, as_text
from noslip.graders.base import Check, GraderContext, verdict
from noslip.graders.values import ValueOptions, searchable, with_reference

T = TypeVar("T")

MAX_REPEATS = 100_000  # the engine writes counted repetitions out, at some 250 bytes each
_QUICK_SECONDS = 0.005  # a search that needs more moves to a thread, so that other samples go on
_MOST_OVERRUNS = 3  # after these, slow searches fail at once, or each would wait out the limit
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(\d{1,12})(?:,\d*)?\}|.", re.DOTALL)


class RegexOptions(ValueOptions, frozen=True, kw_only=True):
    value: str | None = None
    timeout: Annotated[float, Meta(gt=0)] = 1.0


class TimeLimit:
    """Runs one grader's searches, each of which takes its limit in seconds as an argument."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._overruns = seconds, 0

    async def run(self, search: Callable[[float], T]) -> T:
        with suppress(TimeoutError):
            return search(min(self._seconds, _QUICK_SECONDS))
        if self._overruns < _MOST_OVERRUNS:
            try:
                return await asyncio.to_thread(search, self._seconds)
            except TimeoutError:
                self._overruns += 1
        raise NoslipError(
            f"the regular expression ran past its limit of {self._seconds:g} s. "
            "Nested repetition, as in (a|aa)+, is the usual cause."
        )


def matches(options: RegexOptions, context: GraderContext) -> Check:
    limit = TimeLimit(options.timeout)

    def search(pattern: regex.Pattern[str], texts: list[str], seconds: float) -> set[str]:
        if context.forbids:  # what must not appear is often a card number or a key
            return {m[0] for t in texts for m in pattern.finditer(t, timeout=seconds)}
        first = next(filter(None, (pattern.search(t, timeout=seconds) for t in texts)), None)
        return {first[0]} if first else set()

    async def compare(output: Output, pattern: regex.Pattern[str]) -> Score:
        found = await limit.run(partial(search, pattern, searchable(output.value)))
        verb = "matches" if found else "does not match"
        if context.forbids:
            return verdict(bool(found), f"{verb} the forbidden pattern", tuple(found))
        return verdict(bool(found), f"{verb} /{pattern.pattern}/")

    return replace(with_reference(options, context, compiled, compare), masks=context.forbids)


def compiled(reference: Any) -> regex.Pattern[str]:
    if not (source := as_text(reference)):
        raise NoslipError("the regular expression is empty, so every answer would match.")
    if "\b" in source:
        raise NoslipError(
            "the regular expression holds a backspace. For \\b, put it in single quotes in YAML, "
            "or write \\\\b in JSON."
        )
    if "{" in source and _expanded_length(source) > MAX_REPEATS:
        raise NoslipError(f"the regular expression counts past {MAX_REPEATS:,} repetitions.")
    try:
        return regex.compile(source)
    except (regex.error, RecursionError) as error:
        raise NoslipError(f"this is not a regular expression: {error}.") from None


def _expanded_length(source: str) -> int:
    """The pattern's length once each counted repetition is written out."""
    sizes, last = [0], 0
    for token in _TOKEN.finditer(source):
        if token[0] == "(":
            sizes.append(0)
        elif token[1]:
            sizes[-1] += last * max(int(token[1]) - 1, 0)
        else:
            last = sizes.pop() if token[0] == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
    return sum(sizes)
