"""The ways in which one version of noslip.yaml is easier to pass than another."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from noslip.config.project import Project
from noslip.core.text import some
from noslip.gates.base import GateOptions
from noslip.runner.suites.config import SuiteConfig

# Each bar, with the sign of a move that makes it easier.
_BARS = {"min": -1, "max": 1, "min_effect": 1, "to_detect": 1}
# A gate that differs in any other option measures something else.
_ADJUSTABLE = {*_BARS, "detect", "tiers", "on_inconclusive"}
_TIER_LIMITS = ("repeats", "max_samples", "max_minutes")
_TIER_LAXER = {"on_inconclusive": "warn", "judges": "essential", "watch": True, "cache": True}


def loosenings(before: Project, after: Project) -> Iterator[str]:
    """Each completes the sentence "This change ..."."""
    if after.options.alpha < before.options.alpha:
        yield f"lowers alpha from {before.options.alpha:g} to {after.options.alpha:g}"
    if after.baselines != before.baselines:
        yield f"takes its baselines from another folder, {after.options.baselines}"
    yield from _tiers(before, after)
    for name in before.suites():
        if name not in after.suites():
            yield f"removes the suite {name}"
            continue
        old, new = SuiteConfig(before, name), SuiteConfig(after, name)
        yield from _gates(name, old.gates, new.gates, before)
        for metric in sorted(old.graders.keys() & new.graders.keys()):
            if _grader(old, metric) != _grader(new, metric):
                yield f"alters the grader {metric} of {name}, which needs `noslip rebaseline`"
        was, now = old.options.watch, new.options.watch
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


def _grader(suite: SuiteConfig, metric: str) -> tuple[Any, ...]:
    """Its options, and the model behind each name that it or its judges give."""
    grader, models = suite.graders[metric], suite.project.section["models"]
    parts = [grader, *(judge for name, judge in suite.judges() if name == metric)]
    return grader.data, [models[str(part["model"].data)]["model"].data for part in parts]


def _gates(
    suite: str, old: list[GateOptions], new: list[GateOptions], project: Project
) -> Iterator[str]:
    for gate in old:
        title = f'"{gate.type} {gate.metric}{f" by {gate.by}" if gate.by else ""}" of {suite}'
        successors = [other for other in new if _measure(other) == _measure(gate)]
        if not successors:
            yield f"removes the gate {title}"
            continue
        left = []
        for tier in gate.tiers or project.tiers:
            moves = [
                list(_eased(gate, g)) for g in successors if g.tiers is None or tier in g.tiers
            ]
            if not moves:
                left.append(tier)
            elif eased := min(moves, key=len):
                yield f"lowers the bar of {title}: {', '.join(eased)}"
        if left:
            yield f"removes the gate {title} from the tier{'s' * (len(left) > 1)} {some(left)}"


def _measure(gate: GateOptions) -> dict[str, Any]:
    return {key: value for key, value in asdict(gate).items() if key not in _ADJUSTABLE}


def _eased(old: GateOptions, new: GateOptions) -> Iterator[str]:
    for key, easier in _BARS.items():
        if hasattr(old, key) and easier * ((now := getattr(new, key)) - getattr(old, key)) > 0:
            yield f"{key.removeprefix('to_')} goes from {getattr(old, key):g} to {now:g}"
    if old.on_inconclusive != new.on_inconclusive and (
        old.on_inconclusive == "block" or new.on_inconclusive == "warn"
    ):
        yield "inconclusive no longer blocks"
