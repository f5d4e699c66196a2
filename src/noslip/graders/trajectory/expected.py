"""The calls that were made, against the calls that were expected."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score
from noslip.core.results import Notice
from noslip.core.text import plural, some
from noslip.graders.base import EXCESS, Check, GraderContext, share, texts_in, unmeasured, verdict
from noslip.graders.matching import Matcher, literals, pair_up
from noslip.graders.reference import with_reference
from noslip.graders.trajectory.calls import (
    ActualCall,
    CallComparison,
    ExpectedCall,
    StepOptions,
    globs,
    lifted,
)

Rule = Callable[[list[ExpectedCall], list[ActualCall], CallComparison], Score]


class CallOptions(StepOptions, frozen=True, kw_only=True):
    ignore: list[str] | str = []  # arguments that do not count
    defaults: dict[str, Any] = {}

    def comparison(self, arguments: str) -> CallComparison:
        matcher = Matcher(arguments == "exact", globs(self.ignore))
        return CallComparison(None if arguments == "ignore" else matcher, self.defaults)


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
    options = lifted(options, context, ("min", "max"))
    most = options.max
    least = int(most != 0) if options.min is None else options.min

    def rule(
        wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison
    ) -> Score:
        facts: list[tuple[bool, str]] = []
        for wish in wishes:
            used = [step for step in steps if comparison.fits(wish, step)]
            count = f"called {plural(len(used), 'time')}"
            if not used:
                facts.append((least == 0, comparison.shortfall(wish, steps, steps)))
            elif most is not None and len(used) > most:
                facts.append((False, f"{used[most]} is past the limit of {most}: {count}"))
            elif len(used) < least:
                facts.append((False, f'"{wish.name}" was {count}, under {least}'))
            else:
                facts.append((True, f"{used[0]}: {count}"))
        return _summed(facts, options.negate)

    return _graded(options, context, options.comparison("partial"), rule)


def tool_args_match(options: ArgumentOptions, context: GraderContext) -> Check:
    options = lifted(options, context, ("mode", "ignore", "defaults"))

    def rule(
        wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison
    ) -> Score:
        pairs, unused = _paired(wishes, steps, comparison)
        facts = [
            (True, f"{steps[pairs[w]]} has the given arguments")
            if w in pairs
            else (False, comparison.shortfall(wish, unused, steps))
            for w, wish in enumerate(wishes)
        ]
        return _summed(facts, options.negate)

    return _graded(options, context, options.comparison(options.mode), rule)


def tool_sequence(options: SequenceOptions, context: GraderContext) -> Check:
    options = lifted(options, context, ("mode",))
    strict = options.mode == "exact" or options.extra_calls == "forbid"

    def rule(
        wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison
    ) -> Score:
        if options.mode == "any_order":
            fault = _in_any_order(wishes, steps, comparison, strict)
        else:
            fault = (_step_by_step if strict else _in_order)(wishes, steps, comparison)
        score = verdict(not fault, fault or f"made the {plural(len(wishes), 'given call')}")
        unwanted = strict and any(not any(wish.names(step) for wish in wishes) for step in steps)
        return replace(score, details={EXCESS: True}) if unwanted and context.guards else score

    return _graded(options, context, options.comparison(options.arguments), rule)


def tool_call_f1(options: F1Options, context: GraderContext) -> Check:
    options = lifted(options, context, ())

    def rule(
        wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison
    ) -> Score:
        pairs, unused = _paired(wishes, steps, comparison)
        f1 = 2 * len(pairs) / (len(wishes) + len(steps))
        reason = (
            f"made {len(pairs)} of {plural(len(wishes), 'expected call')} and "
            f"{plural(len(unused), 'other')}, for an F1 of {f1:.2f}"
        )
        fault = _unpaired(wishes, steps, comparison, pairs, unused)
        return share(f1, f"{reason} ({fault})" if fault else reason, options.threshold)

    return _graded(options, context, options.comparison(options.arguments), rule)


def _graded(
    options: CallOptions, context: GraderContext, exact: CallComparison, rule: Rule
) -> Check:
    hopeful = dataclasses.replace(exact, hopeful=True)
    forbids = context.forbids or getattr(options, "max", None) == 0

    had_calls: set[bool] = set()  # of the samples so far

    def notices() -> Iterator[Notice]:
        if options.tools and options.value is None and had_calls == {False}:
            message = f"no call of {some(globs(options.tools))} was made or expected"
            yield Notice("tools_unmatched", f'{context.name}: {message}. Check its "tools".')

    def compare(output: Output, wishes: list[ExpectedCall]) -> Score:
        steps = options.steps(output)
        had_calls.add(bool(wishes or steps))
        if not wishes:  # an empty list allows no call, or it would check nothing
            if options.negate and isinstance(options, UsedOptions | ArgumentOptions):
                return verdict(False, "no call is forbidden")
            fault = f"{steps[0]} was made, and no call was expected" if steps else ""
            return verdict(not steps, fault or "made no call, and none was expected")
        score = rule(wishes, steps, exact)
        blind = [step for step in steps if step.call.arguments is None]
        if blind and rule(wishes, steps, hopeful).value != score.value:
            return unmeasured(f"the arguments of {blind[0]} were not recorded")
        if forbids and any(wish.arguments for wish in wishes):
            return _discreet(score, wishes, steps, exact, context)
        return score

    def prepare(reference: Any) -> list[ExpectedCall]:
        wishes = options.wishes(reference)
        counted = [wish for wish in wishes if options.counts(wish.name)]
        if wishes and not counted and options.value is not None:
            raise NoslipError('"tools" leaves out every call in "value", so none would be checked.')
        return counted

    check = with_reference(options, context, prepare, compare)
    return dataclasses.replace(check, notices=notices, reads=("tool_calls",), reads_answer=False)


def _discreet(
    score: Score,
    wishes: list[ExpectedCall],
    steps: list[ActualCall],
    how: CallComparison,
    context: GraderContext,
) -> Score:
    """Forbidden arguments are not quoted, and a `never` gate masks those that were used."""
    used = [(wish, step) for step in steps for wish in wishes if how.fits(wish, step)]
    if not used:
        return replace(score, reason="made no forbidden call")
    hidden = texts_in([literals(wish.arguments) for wish, _ in used]) if context.guards else []
    places = ", ".join(dict.fromkeys(str(step) for _, step in used[:5]))
    return replace(score, reason=f"made a listed call at {places}", sensitive=tuple(hidden))


def _summed(facts: list[tuple[bool, str]], negated: bool) -> Score:
    """Every wish must hold. Negated, the list is of forbidden calls, and one is enough."""
    outcome = (any if negated else all)(holds for holds, _ in facts)
    return verdict(outcome, "; ".join([why for holds, why in facts if holds == outcome][:3]))


def _paired(
    wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison
) -> tuple[dict[int, int], list[ActualCall]]:
    pairs = pair_up(len(wishes), len(steps), lambda w, s: comparison.fits(wishes[w], steps[s]))
    taken = set(pairs.values())
    return pairs, [step for index, step in enumerate(steps) if index not in taken]


def _unpaired(
    wishes: list[ExpectedCall],
    steps: list[ActualCall],
    comparison: CallComparison,
    pairs: dict[int, int],
    unused: list[ActualCall],
) -> str:
    if missing := next((wish for w, wish in enumerate(wishes) if w not in pairs), None):
        return comparison.shortfall(missing, unused, steps)
    return f"{unused[0]} was not expected" if unused else ""


def _in_any_order(
    wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison, strict: bool
) -> str:
    pairs, unused = _paired(wishes, steps, comparison)
    complete = len(pairs) == len(wishes) and not strict
    return "" if complete else _unpaired(wishes, steps, comparison, pairs, unused)


def _step_by_step(
    wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison
) -> str:
    for wish, step in zip(wishes, steps, strict=False):
        if not wish.names(step):
            return f'{step} stands where "{wish.name}" was expected'
        if not comparison.fits(wish, step):
            return comparison.shortfall(wish, [step], steps)
    if len(steps) < len(wishes):
        return comparison.shortfall(wishes[len(steps)], [], steps)
    return f"{steps[len(wishes)]} was not expected" if len(steps) > len(wishes) else ""


def _in_order(
    wishes: list[ExpectedCall], steps: list[ActualCall], comparison: CallComparison
) -> str:
    start, taken = 0, set()
    for wish in wishes:
        later = range(start, len(steps))
        if (found := next((i for i in later if comparison.fits(wish, steps[i])), None)) is None:
            unused = [step for index, step in enumerate(steps) if index not in taken]
            if early := next((step for step in unused if comparison.fits(wish, step)), None):
                return f"{early} must come after {steps[start - 1]}"
            return comparison.shortfall(wish, unused, steps)
        start = found + 1
        taken.add(found)
    return ""
