"""Actual and expected tool calls, and how they differ."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from noslip.config.section import Section
from noslip.core.errors import NoslipError, suggest
from noslip.core.records import Output, ToolCall
from noslip.core.text import some
from noslip.graders.base import GraderContext
from noslip.graders.shared.matching import Matcher, globs, pair_up, validated
from noslip.graders.shared.values import ValueOptions, as_list, same_json
from noslip.traces.messages import parse_arguments

_NAME_KEYS = ("name", "pattern", "tool")
_ARGUMENT_KEYS = ("arguments", "args", "kwargs", "input")
_OTHER_KEYS = ("id", "call_id", "type", "result", "error")  # of calls pasted from a trace


class ActualCall(NamedTuple):
    number: int  # from 1, among all the calls of the trace
    call: ToolCall

    def __str__(self) -> str:
        return f"step {self.number} ({self.call.name})"


class ExpectedCall(NamedTuple):
    name: str  # may be a glob
    arguments: Any = None  # None: any

    def matches_name(self, step: ActualCall) -> bool:
        return step.call.name == self.name or fnmatchcase(step.call.name, self.name)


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

    def expected_calls(self, reference: Any) -> list[ExpectedCall]:
        """Names, or calls in any of the shapes that datasets and providers write them in."""
        items = as_list(reference)
        if len(items) == 1 and isinstance(items[0], dict) and items[0].keys() == {"steps"}:
            items = as_list(items[0]["steps"])
        return list(map(_expected_call, items))


Options = TypeVar("Options", bound=StepOptions)


def lift_options(options: Options, context: GraderContext, names: Collection[str]) -> Options:
    """promptfoo writes these options inside `value`. Move them up beside the others."""
    options.refuse_select()
    if not isinstance(options.value, dict):
        return options
    inner = {key: value for key, value in options.value.items() if key in names}
    rest = {key: value for key, value in options.value.items() if key not in names}
    place = context.section["value"]
    section = Section(inner | {"type": options.type}, place.file, place.lines, place.keys)
    parsed = section.parse(type(options))
    return replace(options, value=rest, **{name: getattr(parsed, name) for name in inner})


@dataclass
class CallComparison:
    """One sample's calls beside those that its case expects."""

    expected: list[ExpectedCall]
    steps: list[ActualCall]
    matcher: Matcher | None  # None: names alone count
    defaults: dict[str, Any]
    assume_unrecorded: bool = False  # arguments that were not recorded are taken to be right

    def differences(self, wanted: ExpectedCall, step: ActualCall) -> Iterator[str]:
        if self.matcher is None or wanted.arguments is None:
            return
        given = step.call.arguments
        if given is None:
            if not self.assume_unrecorded and (wanted.arguments or self.matcher.exact):
                yield "the arguments were not recorded"
        elif isinstance(wanted.arguments, dict) and not isinstance(given, dict):
            yield "the arguments are not a JSON object"
        else:
            yield from self.matcher.differences(
                self._without_defaults(given, wanted), wanted.arguments
            )

    def fits(self, wanted: ExpectedCall, step: ActualCall) -> bool:
        return wanted.matches_name(step) and next(self.differences(wanted, step), None) is None

    def pair(self) -> tuple[dict[int, int], list[ActualCall]]:
        """The step that each expected call takes, in any order, and the steps left over."""
        expected, steps = self.expected, self.steps
        pairs = pair_up(len(expected), len(steps), lambda e, s: self.fits(expected[e], steps[s]))
        return pairs, self.steps_without(set(pairs.values()))

    def steps_without(self, taken: Collection[int]) -> list[ActualCall]:
        return [step for index, step in enumerate(self.steps) if index not in taken]

    def why_missing(self, wanted: ExpectedCall, unused: Sequence[ActualCall]) -> str:
        """Why no call fits, judging by the nearest unused one."""
        near = [(list(self.differences(wanted, s)), s) for s in unused if wanted.matches_name(s)]
        if near:
            found, step = min(near, key=lambda pair: len(pair[0]))
            return f"{step}: {'; '.join(found[:3])}"
        if any(map(wanted.matches_name, self.steps)):
            return f'"{wanted.name}" was called too few times'
        called = dict.fromkeys(step.call.name for step in self.steps)
        instead = f"only {some(called)}" if called else "nor was any other tool"
        return f'"{wanted.name}" was not called, {instead}'

    def _without_defaults(self, given: Any, wanted: ExpectedCall) -> Any:
        """An argument at its default says the same as leaving it out."""
        if (
            not self.defaults
            or not isinstance(given, dict)
            or not isinstance(wanted.arguments, dict)
        ):
            return given
        return {
            name: value
            for name, value in (self.defaults | given).items()
            if name in wanted.arguments
            or name not in self.defaults
            or not same_json(value, self.defaults[name])
        }


def _expected_call(item: Any) -> ExpectedCall:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict):
        item = {"name": item}
    known = (*_NAME_KEYS, *_ARGUMENT_KEYS, *_OTHER_KEYS)
    for key in item:
        if key not in known:  # a misspelt "arguments" would otherwise accept any
            raise NoslipError(
                f'an expected call has the unknown key "{key}". {suggest(key, known)}'
            )
    name = next((item[key] for key in _NAME_KEYS if key in item), None)
    if not isinstance(name, str) or not name.strip():
        raise NoslipError("an expected call is a tool's name, or {name: ..., arguments: {...}}.")
    arguments = next((item[key] for key in _ARGUMENT_KEYS if key in item), None)
    return ExpectedCall(name.strip(), validated(parse_arguments(arguments)))
