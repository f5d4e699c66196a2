"""Graders that compare the agent's tool calls with the expected ones."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta
from msgspec.structs import replace

from noslip.core.errors import NoslipError, suggest
from noslip.core.json_path import ABSENT
from noslip.core.records import Output, Score
from noslip.core.results import Notice
from noslip.core.text import plural, some
from noslip.graders.base import EXCESS, Check, GraderContext, share, texts_in, unmeasured, verdict
from noslip.graders.kinds.json_match import Matcher, globs, literals, pair_up, validated_pattern
from noslip.graders.kinds.trajectory import ActualCall, StepOptions, lift_options
from noslip.graders.values import as_list, same_json, with_reference
from noslip.traces.messages import parse_arguments

_NAME_KEYS = ("name", "pattern", "tool")
_ARGUMENT_KEYS = ("arguments", "args", "kwargs", "input")
_OTHER_KEYS = ("id", "call_id", "type", "result", "error")  # of calls pasted from a trace


class ExpectedCall(NamedTuple):
    name: str  # may be a glob
    arguments: Any = None  # None: any

    def matches_name(self, step: ActualCall) -> bool:
        return step.call.name == self.name or fnmatchcase(step.call.name, self.name)


@dataclasses.dataclass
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
            given = self._without_defaults(given, wanted.arguments)
            yield from self.matcher.differences(given, wanted.arguments)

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

    def _without_defaults(self, given: Any, wanted: Any) -> Any:
        """An argument at its default value counts as left out."""
        if not (self.defaults and isinstance(given, dict) and isinstance(wanted, dict)):
            return given
        return {
            name: value
            for name, value in (self.defaults | given).items()
            if name in wanted or not same_json(value, self.defaults.get(name, ABSENT))
        }


Rule = Callable[[CallComparison], Score]


class CallOptions(StepOptions, frozen=True, kw_only=True):
    ignore: list[str] | str = []  # arguments that do not count
    defaults: dict[str, Any] = {}


class UsedOptions(CallOptions, frozen=True, kw_only=True):
    min: Annotated[int, Meta(ge=0)] | None = None  # default: 1, or 0 under `max: 0`
    max: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min must not be above max.")


class SequenceOptions(CallOptions, frozen=True, kw_only=True):
    mode: Literal["in_order", "exact", "any_order"] = "in_order"
    arguments: Literal["partial", "exact", "ignore"] = "partial"
    extra_calls: Literal["allow", "forbid"] = "allow"


class ArgumentOptions(CallOptions, frozen=True, kw_only=True):
    mode: Literal["partial", "exact"] = "partial"


class F1Options(CallOptions, frozen=True, kw_only=True):
    arguments: Literal["partial", "exact", "ignore"] = "partial"
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None


def tool_used(options: UsedOptions, context: GraderContext) -> Check:
    options = lift_options(options, context, ("min", "max"))
    most = options.max
    least = int(most != 0) if options.min is None else options.min

    def outcome(calls: CallComparison, wanted: ExpectedCall) -> tuple[bool, str]:
        if not (used := [step for step in calls.steps if calls.fits(wanted, step)]):
            return least == 0, calls.why_missing(wanted, calls.steps)
        count = f"called {plural(len(used), 'time')}"
        if most is not None and len(used) > most:
            return False, f"{used[most]} is past the limit of {most}: {count}"
        if len(used) < least:
            return False, f'"{wanted.name}" was {count}, under {least}'
        return True, f"{used[0]}: {count}"

    def rule(calls: CallComparison) -> Score:
        return _all_hold([outcome(calls, wanted) for wanted in calls.expected], options.negate)

    return _check(options, context, "partial", rule)


def tool_args_match(options: ArgumentOptions, context: GraderContext) -> Check:
    options = lift_options(options, context, ("mode", "ignore", "defaults"))

    def rule(calls: CallComparison) -> Score:
        pairs, unused = calls.pair()
        outcomes = [
            (True, f"{calls.steps[pairs[index]]} has the given arguments")
            if index in pairs
            else (False, calls.why_missing(wanted, unused))
            for index, wanted in enumerate(calls.expected)
        ]
        return _all_hold(outcomes, options.negate)

    return _check(options, context, options.mode, rule)


def tool_sequence(options: SequenceOptions, context: GraderContext) -> Check:
    options = lift_options(options, context, ("mode",))
    strict = options.mode == "exact" or options.extra_calls == "forbid"

    def rule(calls: CallComparison) -> Score:
        if options.mode == "any_order":
            pairs, unused = calls.pair()
            complete = len(pairs) == len(calls.expected) and not strict
            fault = "" if complete else _first_unpaired(calls, pairs, unused)
        else:
            fault = _step_by_step(calls) if strict else _in_order(calls)
        score = verdict(not fault, fault or f"made the {plural(len(calls.expected), 'given call')}")
        listed = (any(e.matches_name(step) for e in calls.expected) for step in calls.steps)
        excess = strict and context.guards and not all(listed)
        return replace(score, details={EXCESS: True}) if excess else score

    return _check(options, context, options.arguments, rule)


def tool_call_f1(options: F1Options, context: GraderContext) -> Check:
    options = lift_options(options, context, ())

    def rule(calls: CallComparison) -> Score:
        pairs, unused = calls.pair()
        f1 = 2 * len(pairs) / (len(calls.expected) + len(calls.steps))
        reason = (
            f"made {len(pairs)} of {plural(len(calls.expected), 'expected call')} and "
            f"{plural(len(unused), 'other')}, for an F1 of {f1:.2f}"
        )
        fault = _first_unpaired(calls, pairs, unused)
        return share(f1, f"{reason} ({fault})" if fault else reason, options.threshold)

    return _check(options, context, options.arguments, rule)


def _check(options: CallOptions, context: GraderContext, arguments: str, rule: Rule) -> Check:
    exact = arguments == "exact"
    matcher = None if arguments == "ignore" else Matcher(exact, globs(options.ignore))
    forbids = context.forbids or getattr(options, "max", None) == 0
    had_calls: set[bool] = set()  # of the samples so far

    def notices() -> Iterator[Notice]:
        if options.tools and options.value is None and had_calls == {False}:
            message = f"no call of {some(globs(options.tools))} was made or expected"
            yield Notice("tools_unmatched", f'{context.name}: {message}. Check its "tools".')

    def compare(output: Output, expected: list[ExpectedCall]) -> Score:
        steps = options.steps(output)
        had_calls.add(bool(expected or steps))
        if not expected:  # an empty list allows no call, or it would check nothing
            if options.negate and isinstance(options, UsedOptions | ArgumentOptions):
                return verdict(False, "no call is forbidden")
            fault = f"{steps[0]} was made, and no call was expected" if steps else ""
            return verdict(not steps, fault or "made no call, and none was expected")
        calls = CallComparison(expected, steps, matcher, options.defaults)
        score = rule(calls)
        if unrecorded := [step for step in steps if step.call.arguments is None]:
            if_right = rule(dataclasses.replace(calls, assume_unrecorded=True))
            if if_right.value != score.value:
                return unmeasured(f"the arguments of {unrecorded[0]} were not recorded")
        if forbids and any(wanted.arguments for wanted in expected):
            return _hide_arguments(score, calls, context)
        return score

    def prepare(reference: Any) -> list[ExpectedCall]:
        items = as_list(reference)
        if len(items) == 1 and isinstance(items[0], dict) and items[0].keys() == {"steps"}:
            items = as_list(items[0]["steps"])
        expected = list(map(_expected_call, items))
        counted = [wanted for wanted in expected if options.counts(wanted.name)]
        if expected and not counted and options.value is not None:
            raise NoslipError('"tools" leaves out every call in "value", so none would be checked.')
        return counted

    check = with_reference(options, context, prepare, compare)
    return dataclasses.replace(check, notices=notices, reads=("tool_calls",), reads_answer=False)


def _hide_arguments(score: Score, calls: CallComparison, context: GraderContext) -> Score:
    """Forbidden arguments are not quoted, and a `never` gate masks those that were used."""
    used = [(e, step) for step in calls.steps for e in calls.expected if calls.fits(e, step)]
    if not used:
        return replace(score, reason="made no forbidden call")
    hidden = texts_in([literals(wanted.arguments) for wanted, _ in used]) if context.guards else []
    places = ", ".join(dict.fromkeys(str(step) for _, step in used[:5]))
    return replace(score, reason=f"made a listed call at {places}", sensitive=tuple(hidden))


def _all_hold(outcomes: list[tuple[bool, str]], negated: bool) -> Score:
    """Each expected call has a result and a reason. Under `negate`, one match is enough."""
    passed = (any if negated else all)(holds for holds, _ in outcomes)
    return verdict(passed, "; ".join([why for holds, why in outcomes if holds == passed][:3]))


def _first_unpaired(calls: CallComparison, pairs: dict[int, int], unused: list[ActualCall]) -> str:
    if missing := next((e for index, e in enumerate(calls.expected) if index not in pairs), None):
        return calls.why_missing(missing, unused)
    return f"{unused[0]} was not expected" if unused else ""


def _step_by_step(calls: CallComparison) -> str:
    expected, steps = calls.expected, calls.steps
    for wanted, step in zip(expected, steps, strict=False):
        if not wanted.matches_name(step):
            return f'{step} stands where "{wanted.name}" was expected'
        if not calls.fits(wanted, step):
            return calls.why_missing(wanted, [step])
    if len(steps) < len(expected):
        return calls.why_missing(expected[len(steps)], [])
    return f"{steps[len(expected)]} was not expected" if len(steps) > len(expected) else ""


def _in_order(calls: CallComparison) -> str:
    steps, start, taken = calls.steps, 0, set[int]()
    for wanted in calls.expected:
        later = range(start, len(steps))
        if (found := next((i for i in later if calls.fits(wanted, steps[i])), None)) is None:
            unused = calls.steps_without(taken)
            if early := next((step for step in unused if calls.fits(wanted, step)), None):
                return f"{early} must come after {steps[start - 1]}"
            return calls.why_missing(wanted, unused)
        start = found + 1
        taken.add(found)
    return ""


def _expected_call(item: Any) -> ExpectedCall:
    """A name, or a call in any of the shapes that datasets and providers write."""
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict):
        item = {"name": item}
    known = (*_NAME_KEYS, *_ARGUMENT_KEYS, *_OTHER_KEYS)
    for key in item:
        if key not in known:  # a misspelt "arguments" would otherwise accept any
            hint = suggest(key, known)
            raise NoslipError(f'an expected call has the unknown key "{key}". {hint}')
    name = next((item[key] for key in _NAME_KEYS if key in item), None)
    if not isinstance(name, str) or not name.strip():
        raise NoslipError("an expected call is a tool's name, or {name: ..., arguments: {...}}.")
    arguments = next((item[key] for key in _ARGUMENT_KEYS if key in item), None)
    return ExpectedCall(name.strip(), validated_pattern(parse_arguments(arguments)))
