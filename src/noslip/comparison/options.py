"""A comparison's options, and the metrics' ranges and the gates that follow from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from noslip.comparison.finished_suite import NOSLIP, FinishedSuite
from noslip.config.project import Project
from noslip.config.section import Section
from noslip.config.tiers import DEFAULT_TIER
from noslip.core.errors import NoslipError, suggest
from noslip.core.records import USAGE_METRICS, Metric
from noslip.core.results import Notice
from noslip.core.text import clip
from noslip.datasets.dataset import Dataset
from noslip.gates import read_gate
from noslip.gates.base import SMALLEST_GROUP, GateOptions
from noslip.runner.suites.config import SuiteConfig

Bounds = tuple[float, float]
_SLICE_MIN_EFFECT, _SLICE_DETECT = 0.05, 0.20  # looser, since a slice has fewer cases


@dataclass(frozen=True)
class CompareOptions:
    metrics: Sequence[str] = ()  # default: every score
    ranges: Mapping[str, Bounds] = field(default_factory=dict)  # by metric, or "" for any other
    min_effect: float | None = None
    detect: float | None = None
    floor: float | None = None
    gates: Mapping[str, Sequence[Section]] = field(default_factory=dict)  # a config's, by suite
    on_inconclusive: Literal["warn", "block"] = "warn"
    alpha: float = 0.01
    rebaseline: bool = False  # set aside what was edited or removed since the baseline

    def with_config(self, project: Project) -> "CompareOptions":
        """With the config's alpha, and its nightly gates unless these options define gates."""
        if self.metrics or (self.min_effect, self.detect, self.floor) != (None, None, None):
            return replace(self, alpha=project.options.alpha)
        gates = {
            name: [
                entry
                for gate, entry in SuiteConfig(project, name).written_gates
                if not gate.tiers or DEFAULT_TIER in gate.tiers
            ]
            for name in project.suites()
        }
        return replace(self, alpha=project.options.alpha, gates=gates)


def assign_ranges(sides: Sequence[FinishedSuite], options: CompareOptions) -> list[Notice]:
    """Give each metric its range, and drop from the sides those that were not asked for."""
    known = {name for side in sides for name in side.metrics}
    for name in [*options.metrics, *filter(None, options.ranges)]:
        if name not in known and name not in USAGE_METRICS:
            hint = suggest(name, {*known, *USAGE_METRICS})
            raise NoslipError(f'{sides[-1].origin} has no metric "{name}". {hint}')
    notices, dropped = [], known - set(options.metrics or known)
    for name in sorted(known - dropped):
        foreign = [side for side in sides if name in side.metrics and side.tool != NOSLIP]
        bounds = (
            options.ranges.get(name) or (name != "pass" and options.ranges.get("")) or (0.0, 1.0)
        )
        if (problem := next(_out_of_range(foreign, name, bounds), None)) is None:
            for side in foreign:
                side.metrics[name] = Metric(name, bounds)
        elif not options.metrics and all(name in side.optional_metrics for side in foreign):
            dropped.add(name)
            notices.append(Notice("not_gated", f"{name} is not gated. {problem}"))
        else:
            raise NoslipError(problem)
    for side in sides:
        side.metrics = {name: m for name, m in side.metrics.items() if name not in dropped}
    return notices


def _out_of_range(sides: Sequence[FinishedSuite], name: str, bounds: Bounds) -> Iterator[str]:
    low, high = bounds
    for side in sides:
        for sample in side.all_samples():
            score = sample.scores.get(name)
            if score and score.value is not None and not low - 1e-9 <= score.value <= high + 1e-9:
                yield (
                    f'{side.origin}: the case "{clip(sample.case)}" has {score.value:g} for '
                    f"{name}, outside {low:g} to {high:g}. Give the scale, as in --range 1:5 or "
                    f'--range "{name}=0:100".'
                )


def gates_for(
    suite: str,
    names: Sequence[str],
    metrics: Mapping[str, Metric],
    dataset: Dataset,
    options: CompareOptions,
) -> list[GateOptions]:
    """The config's gates, or else a regression gate on each name, overall and by slice."""
    if entries := options.gates.get(suite):
        gates = [read_gate(entry, metrics) for entry in entries]
        for gate, entry in zip(gates, entries, strict=True):
            if gate.by and not dataset.groups(gate.by):
                raise entry["by"].error(f'no case in these results has a "{gate.by}".')
        return gates
    sizes = {"min_effect": options.min_effect, "detect": options.detect}
    given = {key: size for key, size in sizes.items() if size is not None}
    least = max(_SLICE_MIN_EFFECT, options.min_effect or 0)
    wider = {"min_effect": least, "detect": max(_SLICE_DETECT, options.detect or 0, least)}
    slices = dataset.groups("slice").values()
    by_slice = any(SMALLEST_GROUP <= len(cases) < len(dataset) for cases in slices)
    written: list[dict[str, object]] = []
    for name in names:
        written.append({"type": "regression", "metric": name, **given})
        if by_slice and metrics[name].bounds:
            written.append({"type": "regression", "metric": name, "by": "slice", **wider})
        if options.floor is not None and metrics[name].bounds:
            written.append({"type": "floor", "metric": name, "min": options.floor})
    return [read_gate(Section(gate, "The options"), metrics) for gate in written]
