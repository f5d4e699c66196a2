"""A trajectory's steps, and the graders that count them and look for loops."""

import dataclasses
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.records import Case, Output, Score, ToolCall
from noslip.core.text import encodable, map_text, plural, some
from noslip.graders.base import EXCESS, Check, GraderContext, unmeasured, verdict
from noslip.graders.kinds.json_match import globs
from noslip.graders.values import ValueOptions

AnyOptions = TypeVar("AnyOptions", bound="StepOptions")

_LONGEST_CYCLE = 25


class ActualCall(NamedTuple):
    number: int  # from 1, among all the calls of the trace
    call: ToolCall

    def __str__(self) -> str:
        return f"step {self.number} ({self.call.name})"


class StepOptions(ValueOptions, frozen=True, kw_only=True):
    tools: list[str] | str = []  # globs: only calls of these count, made or expected
    skip_failed: bool = False  # calls that ended in an error do not count

    def counts(self, name: str) -> bool:
        return not self.tools or any(fnmatchcase(name, glob) for glob in globs(self.tools))

    def steps(self, output: Output) -> list[ActualCall]:
        return [
            ActualCall(number, call)
            for number, call in enumerate(output.trace.tool_calls, 1)
            if self.counts(call.name) and not (self.skip_failed and call.error is not None)
        ]


class CountOptions(StepOptions, frozen=True, kw_only=True):
    min: Annotated[int, Meta(ge=0)] | None = None
    max: Annotated[int, Meta(ge=0)] | None = None
    pattern: str | None = None  # promptfoo's word for `tools`


class LoopOptions(StepOptions, frozen=True, kw_only=True):
    max_repeats: Annotated[int, Meta(ge=1)] = 3


def lift_options(options: AnyOptions, context: GraderContext, names: Collection[str]) -> AnyOptions:
    """promptfoo writes these options inside `value`. Move them up beside the others."""
    options.refuse_select()
    if not isinstance(options.value, dict):
        return options
    inner = {key: value for key, value in options.value.items() if key in names}
    rest = {key: value for key, value in options.value.items() if key not in names}
    section = dataclasses.replace(context.section["value"], data=inner | {"type": options.type})
    parsed = section.parse(type(options))
    return replace(options, value=rest, **{name: getattr(parsed, name) for name in inner})


def step_count(options: CountOptions, context: GraderContext) -> Check:
    options = lift_options(options, context, ("min", "max", "pattern"))
    options = replace(options, tools=options.pattern or options.tools)
    least, most = options.min or 0, options.max
    if options.value not in (None, {}, {"type": "tool"}):
        most = _limit(options.value)
    if most is not None and least > most:
        raise NoslipError("min must not be above max.")
    if most is None and options.min is None and options.against is None:
        raise NoslipError(f"{options.type} needs max, min, or against with a field of the case.")
    filtered = options.tools or options.skip_failed

    def score(case: Case, output: Output) -> Score:
        count = len(options.steps(output)) if filtered or output.steps is None else output.steps
        limit = _limit(case.expected) if options.against else most
        took = f"took {plural(count, 'step')}"
        if limit is not None and count > limit:
            return Score(0.0, f"{took}, over the limit of {limit}", details={EXCESS: True})
        return verdict(count >= least, took if count >= least else f"{took}, under {least}")

    reads = "tool_calls" if filtered else "steps"
    return Check(score, options.against is not None, reads=(reads,), reads_answer=False)


def no_loop(options: LoopOptions, context: GraderContext) -> Check:
    options.refuse_select()
    if options.value is not None:
        raise NoslipError(f'{options.type} takes "max_repeats", not "value".')

    def score(case: Case, output: Output) -> Score:
        steps = options.steps(output)
        if not (cycle := _cycle(steps, options.max_repeats + 1)):
            return verdict(True, f"no loop in {plural(len(steps), 'step')}")
        if all(step.call.arguments is None for step in cycle):
            return unmeasured(f"{cycle[0]} repeats, but its arguments were not recorded")
        return verdict(
            False,
            f"loops from step {cycle[0].number}: {some(step.call.name for step in cycle)} ran "
            f"more than {plural(options.max_repeats, 'time')} with the same arguments and results",
        )

    return Check(score, reads=("tool_calls",), reads_answer=False)


def _limit(value: Any) -> int:
    try:
        return msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError:
        raise NoslipError("a step limit is a whole number, or {min: ..., max: ...}.") from None


def _cycle(steps: list[ActualCall], times: int) -> list[ActualCall]:
    """One round of the shortest cycle that runs this many times. A new result is progress."""
    if len(steps) < times:
        return []
    calls = (map_text(msgspec.to_builtins(step.call), encodable) for step in steps)
    keys = [hash(msgspec.json.encode(call, order="sorted")) for call in calls]
    for length in range(1, min(_LONGEST_CYCLE, len(steps) // times) + 1):
        run = 0
        for index in range(length, len(keys)):
            run = run + 1 if keys[index] == keys[index - length] else 0
            if run == length * (times - 1):
                start = index + 1 - length * times
                return steps[start : start + length]
    return []
