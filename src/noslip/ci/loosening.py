"""The ways in which one version of noslip.yaml is easier to pass than another."""

from collections.abc import Iterator
from typing import Any

from noslip.config.project import Project
from noslip.config.section import Section
from noslip.core.text import some
from noslip.gates import KINDS
from noslip.gates.base import GateOptions
from noslip.gates.regression import RegressionOptions

# Each bar, with the sign of a move that makes it easier.
_BARS = {"min": -1, "max": 1, "min_effect": 1, "to_detect": 1}
_MEASURE = ("type", "metric", "by", "quantile", "aggregate", "k", "tag")
_TIER_LIMITS = ("repeats", "max_samples", "max_minutes")
_TIER_LAXER = {"on_inconclusive": "warn", "judges": "essential", "watch": True, "cache": True}


def loosenings(before: Project, after: Project) -> Iterator[str]:
    """Each completes the sentence "This change ..."."""
    if after.options.alpha < before.options.alpha:
        yield f"lowers alpha from {before.options.alpha:g} to {after.options.alpha:g}"
    if after.baselines != before.baselines:
        yield f"takes its baselines from another folder, {after.options.baselines}"
    yield from _tiers(before, after)
    suites = after.suites()
    for name, old in before.suites().items():
        if (new := suites.get(name)) is None:
            yield f"removes the suite {name}"
            continue
        yield from _gates(name, _read_gates(old), _read_gates(new), before)
        for metric in sorted(old["graders"].entries().keys() & new["graders"].entries().keys()):
            if _grader(before, old["graders"][metric]) != _grader(after, new["graders"][metric]):
                yield f"alters the grader {metric} of {name}, which needs `noslip rebaseline`"
        was, now = old["watch"].data or [], new["watch"].data or []
        if now and (not was or set(was) - set(now)):
            yield f"narrows what {name} watches to {some(now)}"


def _tiers(before: Project, after: Project) -> Iterator[str]:
    for name in sorted(before.tiers.keys() & after.tiers.keys()):
        for key in (*_TIER_LIMITS, *_TIER_LAXER):
            was, now = getattr(before.tiers[name], key), getattr(after.tiers[name], key)
            lower = key in _TIER_LIMITS and now is not None and (was is None or now < was)
            if lower or (key in _TIER_LAXER and was != now == _TIER_LAXER[key]):
                move = f"from {was} to {now}".lower().replace("none", "no limit")
                yield f"relaxes the {name} tier: {key} goes {move}"


def _grader(project: Project, grader: Section) -> tuple[Any, ...]:
    """Its options, and the model behind the name that it gives."""
    name = grader["model"].data
    return grader.data, isinstance(name, str) and project.section["models"][name]["model"].data


def _read_gates(suite: Section) -> list[GateOptions]:
    """Without the graders at hand. A gate of no known type is the run's to report."""
    entries = suite["gates"].items()
    if not entries:
        return [RegressionOptions(metric=name) for name in suite["graders"].entries()]
    return [e.parse(KINDS[e["type"].data][0]) for e in entries if str(e["type"].data) in KINDS]


def _gates(
    suite: str, old: list[GateOptions], new: list[GateOptions], project: Project
) -> Iterator[str]:
    for gate in old:
        title = f'"{gate.type} {gate.metric}{f" by {gate.by}" if gate.by else ""}" of {suite}'
        heirs = [heir for heir in new if _measure(heir) == _measure(gate)]
        if not heirs:
            yield f"removes the gate {title}"
            continue
        left = []
        for tier in gate.tiers or project.tiers:
            moves = [list(_eased(gate, h)) for h in heirs if h.tiers is None or tier in h.tiers]
            if not moves:
                left.append(tier)
            elif eased := min(moves, key=len):
                yield f"lowers the bar of {title}: {', '.join(eased)}"
        if left:
            yield f"removes the gate {title} from the tier{'s' * (len(left) > 1)} {some(left)}"


def _measure(gate: GateOptions) -> tuple[Any, ...]:
    return tuple(getattr(gate, key, None) for key in _MEASURE)


def _eased(old: GateOptions, new: GateOptions) -> Iterator[str]:
    for key, easier in _BARS.items():
        if hasattr(old, key) and easier * ((now := getattr(new, key)) - getattr(old, key)) > 0:
            yield f"{key.removeprefix('to_')} goes from {getattr(old, key):g} to {now:g}"
    if old.on_inconclusive != new.on_inconclusive and (
        old.on_inconclusive == "block" or new.on_inconclusive == "warn"
    ):
        yield "inconclusive no longer blocks"
