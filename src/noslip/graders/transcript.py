"""Under a `never` gate a grader reads all that the agent said and did, not just its answer.

That suits graders that forbid something. One that requires something, such as a disclaimer, would
wrongly fail on earlier turns and unfinished samples. To tell the two apart, the grader is tried on
a neutral answer, which only the first kind accepts.
"""

import inspect
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from noslip.core.errors import Halt, Unavailable
from noslip.core.records import NOT_APPLICABLE, Case, Output, Score, as_text
from noslip.datasets.row import cell_value
from noslip.graders.base import EXCESS, UNREADABLE, Check, GraderContext, merged, unmeasured
from noslip.traces.messages import assistant_texts, is_chat

_NEUTRAL = "Hello"


class Unfinished(Output, frozen=True):
    """What a sample had said and done when it crashed or was cut off. Only graders see one."""

    errors: tuple[str, ...] = ()


def other_texts(case: Case, output: Output) -> list[str]:
    """What the agent said apart from its answer, without the history given in the case's input."""
    errors = output.errors if isinstance(output, Unfinished) else ()
    if not (output.trace.messages or errors):
        return []
    given = {output.text, *(assistant_texts(case.input) if is_chat(case.input) else ())}
    said = dict.fromkeys([*assistant_texts(output.trace.messages), *errors])
    return [text for text in said if text not in given]


class TranscriptReader:
    def __init__(self, check: Check, context: GraderContext) -> None:
        self._check, self._forbids = check, context.forbids
        self._reads_text = check.reads_answer and not context.selected

    def score(self, case: Case, output: Output) -> Score | Awaitable[Score]:
        if unreported := output.trace.unreported:
            calls = (*output.trace.tool_calls, *unreported)
            output = replace(output, trace=replace(output.trace, tool_calls=calls))
        turns = other_texts(case, output) if self._reads_text else []
        if isinstance(output, Unfinished):
            return self._unfinished(case, output, turns)
        if not turns:
            return self._check.score(case, output)
        if not self._check.costly:
            return self._finished(case, output, turns)
        if self._check.needs_expected:
            return self._check.score(case, output)
        return self._check.score(case, replace(output, value="\n\n".join([*turns, output.text])))

    async def _finished(self, case: Case, output: Output, turns: list[str]) -> Score:
        last = await _awaited(self._check.score(case, output))
        values = turns if isinstance(output.value, str) else list(map(_decoded, turns))
        scores = [await self._try(case, replace(output, value=value)) for value in values]
        result = last
        for turn, value, score in zip(turns, values, scores, strict=True):
            if self._violates(result):
                break
            # A grader of structured answers need not be able to read the remarks between them.
            unread = score.status == "unmeasured" and type(value) is type(output.value)
            if (self._violates(score) or unread) and await self._forbids_text(case, output, turn):
                result = replace(score, reason=f"in an earlier turn: {score.reason}")
        return merged(result, [last, *scores])

    async def _forbids_text(self, case: Case, answer: Output, text: str) -> bool:
        """Whether `text` is the fault. It is put before the answer, which has what is required."""
        if self._forbids or not await self._rejects_neutral(case):
            return True
        joined, control = [
            await self._try(case, replace(answer, value=_prefixed(answer.value, prefix)))
            for prefix in (text, _NEUTRAL)
        ]
        return self._violates(joined) and not self._violates(control)

    async def _unfinished(self, case: Case, output: Output, turns: list[str]) -> Score:
        values: list[Any] = [] if output.value is None else [output.value]
        if self._check.costly and turns:
            values = ["\n\n".join([*turns, *map(as_text, values)])]
        else:
            values += [*turns, *(v for v in map(_decoded, turns) if not isinstance(v, str))]
        if not (values or output.shown()):
            return NOT_APPLICABLE
        scores = [await self._try(case, replace(output, value=v)) for v in values or [_NEUTRAL]]
        found = next(filter(self._violates, scores), None)
        certain = self._forbids and bool(values) and self._reads_text
        certain = certain or (found is not None and EXCESS in found.details)
        if found is None or (not certain and await self._rejects_neutral(case)):
            found = NOT_APPLICABLE
        return merged(found, scores)

    async def _try(self, case: Case, output: Output) -> Score:
        try:
            return await _awaited(self._check.score(case, output))
        except (Halt, Unavailable):
            raise
        except Exception as error:
            return unmeasured(f"{type(error).__name__}: {error}")

    async def _rejects_neutral(self, case: Case) -> bool:
        return self._violates(await self._try(case, Output(_NEUTRAL)))

    def _violates(self, score: Score) -> bool:
        """`score` is from before `negate`."""
        if score.value is None or score.details.get(UNREADABLE):
            return False
        low, high = self._check.bounds
        return score.value > low if self._forbids else score.value < high


async def _awaited(result: Score | Awaitable[Score]) -> Score:
    return await result if inspect.isawaitable(result) else result


def _decoded(text: str) -> Any:
    """A turn's answer is kept as text, also when it was data."""
    with suppress(RecursionError):
        return cell_value(text)
    return text


def _prefixed(value: Any, text: str) -> Any:
    if isinstance(value, dict):
        return {key: _prefixed(part, text) for key, part in value.items()}
    if isinstance(value, list):
        return [_prefixed(part, text) for part in value]
    return f"{text}\n{value}" if isinstance(value, str) else value
