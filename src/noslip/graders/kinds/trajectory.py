"""Graders of a whole trajectory: its step count, its loops and its final state."""

import dataclasses
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.records import Case, Output, Score
from noslip.core.text import encodable, map_text, plural, some
from noslip.graders.base import EXCESS, Check, GraderContext, unmeasured, verdict
from noslip.graders.kinds.json_match import JsonMatchOptions, matching_data
from noslip.graders.shared.calls import ActualCall, StepOptions, lift_options

_LONGEST_CYCLE = 25


class CountOptions(StepOptions, frozen=True, kw_only=True):
    min: Annotated[int, Meta(ge=0)] | None = None
    max: Annotated[int, Meta(ge=0)] | None = None
    pattern: str | None = None  # promptfoo's word for `tools`


class LoopOptions(StepOptions, frozen=True, kw_only=True):
    max_repeats: Annotated[int, Meta(ge=1)] = 3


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

    def score(case: Case, output: Output) -> Score:
        count, limit = (
            len(options.steps(output)),
            _limit(case.expected) if options.against else most,
        )
        if output.steps is not None and not (options.tools or options.skip_failed):
            count = output.steps
        took = f"took {plural(count, 'step')}"
        if limit is not None and count > limit:
            return Score(0.0, f"{took}, over the limit of {limit}", details={EXCESS: True})
        return verdict(count >= least, took if count >= least else f"{took}, under {least}")

    reads = "tool_calls" if options.tools or options.skip_failed else "steps"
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


def final_state(options: JsonMatchOptions, context: GraderContext) -> Check:
    options.refuse_select()

    def state(output: Output) -> Any:
        if output.trace.state is None:
            raise NoslipError("the trace has no state. Mock the agent's tools, or return one.")
        return output.trace.state

    return dataclasses.replace(matching_data(options, context, state), reads_answer=False)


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
