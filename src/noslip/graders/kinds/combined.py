"""Graders made of graders: all, any and weighted.

A part that does not apply is left out. One that could not be measured leaves the whole unmeasured,
unless the result would be the same whatever its score.
"""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from noslip.config.section import Section
from noslip.core.records import Case, Output, Score
from noslip.graders.base import (
    OUTAGE,
    UNREADABLE,
    Check,
    Grader,
    GraderContext,
    GraderOptions,
    composite,
    merged,
    reaches,
)
from noslip.graders.build import build_part

MAX_DEPTH = 20

Values = dict[str, float]  # by part, from 0 to 1
Combine = Callable[[Values], float]
Weight = Annotated[float, Meta(gt=0, le=1e9)]


class CombinedOptions(GraderOptions, frozen=True, kw_only=True):
    of: list[dict[str, Any]] | dict[str, dict[str, Any]]


class WeightedOptions(CombinedOptions, frozen=True, kw_only=True):
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None


def all_or_any(options: CombinedOptions, context: GraderContext) -> Check:
    pick = min if options.type == "all" else max
    parts = {name: build_part(entry, context) for name, entry in _entries(options, context).items()}
    return _combined(parts, [1.0] * len(parts), lambda values: pick(values.values()), context)


def weighted(options: WeightedOptions, context: GraderContext) -> Check:
    entries = _entries(options, context).items()
    weights = {name: entry["weight"].parse(Weight, absent=1.0) for name, entry in entries}
    parts = {name: build_part(entry, context, without=["weight"]) for name, entry in entries}

    def combine(values: Values) -> float:
        total = sum(weights[name] for name in values)
        mean = sum(weights[name] * value for name, value in values.items()) / total
        return mean if options.threshold is None else float(reaches(mean, options.threshold))

    return _combined(parts, list(weights.values()), combine, context)


def _entries(options: CombinedOptions, context: GraderContext) -> dict[str, Section]:
    section = context.section["of"]
    if not options.of:
        raise section.error('"of" needs at least one grader.')
    if section.keys.count("of") > MAX_DEPTH:
        raise section.error(f"combinations are nested over {MAX_DEPTH} deep.")
    if isinstance(options.of, dict):
        return section.entries()
    return {f"{s['type'].data} #{n}": s for n, s in enumerate(section.items(), 1)}


def _combined(
    parts: dict[str, Grader], weights: list[float], combine: Combine, context: GraderContext
) -> Check:
    checks = [part.check for part in parts.values()]
    free_first = sorted(parts, key=lambda name: parts[name].check.costly)

    def decided(values: Values, unknown: list[str]) -> float | None:
        lowest, highest = (combine(values | dict.fromkeys(unknown, end)) for end in (0.0, 1.0))
        return lowest if lowest == highest else None

    async def score(case: Case, output: Output) -> Score:
        unknown = [name for name in free_first if parts[name].applies_to(case)]
        scores: dict[str, Score] = {}
        values: Values = {}
        corrections: Values = {}
        for name in list(unknown):
            grader = parts[name]
            if grader.check.costly and not context.guards and decided(values, unknown) is not None:
                break
            scores[name] = result = await grader.grade(case, output)
            if result.status != "unmeasured":
                unknown.remove(name)
            if result.status == "scored" and result.value is not None:
                low, high = grader.check.bounds
                values[name] = (result.value - low) / (high - low)
                corrections[name] = result.correction / (high - low)
        by_part = {name: s.details | {"value": s.value} for name, s in scores.items()}
        details: dict[str, Any] = {"parts": by_part}
        if any(part.details.get(UNREADABLE) for part in scores.values()):
            details[UNREADABLE] = True
        combined = merged(Score(details=details), scores.values())
        if not values and not unknown:
            return replace(combined, status="not_applicable")
        if (value := decided(values, unknown)) is None:
            if any(OUTAGE in scores[name].details for name in unknown):
                details[OUTAGE] = True
            return replace(combined, reason=_reasons(scores, unknown), status="unmeasured")
        # A cascade's correction is weighted by how much that part's verdict changes the result.
        correction = sum(
            amount * (combine(values | {name: 1.0}) - combine(values | {name: 0.0}))
            for name, amount in corrections.items()
            if amount
        )
        decisive = [name for name in values if (values[name] == 1) == (value == 1)] or list(values)
        reason = _reasons(scores, decisive)
        return replace(combined, value=value, reason=reason, correction=float(correction))

    whole = Check(
        score,
        needs_expected=any(check.needs_expected for check in checks),
        applies=lambda case: any(check.applies_to(case) for check in checks),
        content=weights,
        covers=["of"],
        costly=any(check.costly for check in checks),
    )
    return composite(list(parts.values()), whole)


def _reasons(scores: dict[str, Score], names: list[str]) -> str:
    return "; ".join(f"{name}: {scores[name].reason}" for name in names)
