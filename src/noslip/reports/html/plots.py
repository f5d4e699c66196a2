"""The axes and points of each plot, in percent of its width or height."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from noslip.core.records import Metric
from noslip.core.results import Estimate, GateResult, Move, SuiteResult, Verdict, worst
from noslip.reports import wording

_MARGIN = 0.08  # of an axis, beyond its outermost value


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[tuple[float, str]]  # value and label

    def at(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(100 * min(max(share, 0.0), 1.0), 2)


def _axis(
    values: Iterable[float | None],
    label: Callable[[float], str],
    steps: int,
    bounds: tuple[float, float] | None = None,
) -> Axis:
    """Wide enough for the values, with at most about `steps` round ticks."""
    seen = [value for value in values if value is not None and math.isfinite(value)] or [0.0]
    low, high = min(seen), max(seen)
    margin = max((high - low) * _MARGIN, max(abs(low), abs(high)) * 0.01) or 0.01
    low, high = low - margin, high + margin
    if bounds:
        low, high = max(low, min(bounds[0], *seen)), min(high, max(bounds[1], *seen))
    power = 10 ** math.floor(math.log10((high - low) / steps))
    ticks: list[float] = []
    for step in (size * power for size in (10, 5, 2, 1)):
        marks = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        if len(marks) <= steps or len(ticks) < 2:
            ticks = [mark * step for mark in marks]
    labelled = {label(tick): tick for tick in ticks}  # close ticks may read the same
    return Axis(low, high, [(tick, text) for text, tick in labelled.items()])


def level_axis(values: Iterable[float | None], metric: Metric, steps: int) -> Axis:
    def label(value: float) -> str:
        if metric.bounds == (0, 1):
            return f"{value * 100:.4g}%"
        return wording.level(value, metric) if value else "0"

    return _axis(values, label, steps, metric.bounds or (0.0, math.inf))


def slice_axis(values: Sequence[float], metric: Metric, steps: int) -> Axis:
    """At least a fifth of the score's range, so that a point of noise looks small."""
    low, high = metric.bounds or (0.0, 1.0)
    middle, reach = (min(values) + max(values)) / 2, (high - low) / 10
    middle = min(max(middle, low + reach), high - reach)
    return level_axis([*values, middle - reach, middle + reach], metric, steps)


class GatePlot(NamedTuple):
    """The gates of one type on one measure, which share an axis."""

    gates: list[GateResult]
    metric: Metric
    axis: Axis | None  # None when no gate has an estimate
    bad_below: bool


def gate_plots(gates: Iterable[GateResult], scales: Mapping[str, Metric]) -> list[GatePlot]:
    """The most urgent first. In each: the whole suite, then its groups from the worst."""
    families: dict[tuple[object, ...], list[GateResult]] = {}
    for gate in wording.by_urgency(gates):
        families.setdefault((gate.type, gate.metric, gate.measure), []).append(gate)
    return [_gate_plot(family, scales) for family in families.values()]


def _gate_plot(gates: list[GateResult], scales: Mapping[str, Metric]) -> GatePlot:
    first = gates[0]
    metric = scales.get(first.metric, Metric(first.metric))
    gates = wording.by_urgency(wording.worst_first(gates, metric))
    gates.sort(key=lambda gate: gate.slice is not None)
    values = [value for gate in gates for value in (gate.estimate, gate.low, gate.high, gate.bar)]
    if first.verdict == "skipped" and len({gate.reason for gate in gates}) == 1:
        gates = [replace(first, slice=None)]  # one row gives the reason for all
    if all(gate.estimate is None for gate in gates):
        scale = None
    elif first.type == "regression":
        scale = _axis([*values, 0], lambda share: f"{share * 100:+.4g}" if share else "0", 8)
    else:
        scale = level_axis(values, metric, 8)
    return GatePlot(gates, metric, scale, wording.higher_is_better(first, metric))


class SlicePlot(NamedTuple):
    moves: list[Move]
    metric: Metric
    axis: Axis | None  # None when every slice has the same score, now and before
    failed: set[str | None]


def slice_plots(suite: SuiteResult) -> Iterator[SlicePlot]:
    red = [gate for gate in suite.gates if gate.verdict == "fail" and gate.by == "slice"]
    for name, metric in suite.scales.items():
        if moves := [move for move in suite.slices if move.metric == name]:
            levels = {x for move in moves for x in (move.now, move.before) if x is not None}
            ends = [x for move in moves for x in (move.low, move.high) if x is not None]
            scale = slice_axis([*levels, *ends], metric, 8) if len(levels) > 1 else None
            yield SlicePlot(moves, metric, scale, {g.slice for g in red if g.metric == name})


class Point(NamedTuple):
    value: float
    run: str
    started: str
    verdict: Verdict | None = None  # colours the point
    low: float | None = None
    high: float | None = None


class Trend(NamedTuple):
    points: list[tuple[float, float, Point]]  # from the left and from the top
    axis: Axis
    metric: Metric
    references: dict[str, float]  # levels to draw across it, by name


def references(found: Estimate, metric: Metric) -> dict[str, float]:
    """The window's level and the anchor's, by name; as one where they read the same."""
    if found.baseline is None:
        return {}
    anchor = found.baseline if found.anchor is None else found.anchor
    if wording.level(anchor, metric) == wording.level(found.baseline, metric):
        return {"window and anchor": found.baseline}
    return {"window": found.baseline, "anchor": anchor}


def trend(
    points: Sequence[Point], metric: Metric, last: Estimate | None, scale: Axis | None = None
) -> Trend | None:
    """Runs are evenly spaced, oldest first, against the baseline that the last one had."""
    if len(points) < 2:
        return None
    levels = references(last, metric) if last else {}
    values = [value for point in points for value in (point.value, point.low, point.high)]
    scale = scale or level_axis([*values, *levels.values()], metric, 4)
    placed = [
        (round(100 * index / (len(points) - 1), 2), round(100 - scale.at(point.value), 2), point)
        for index, point in enumerate(points)
    ]
    return Trend(placed, scale, metric, levels)


def suite_trend(suite: SuiteResult, name: str, *, held_out: bool = False) -> Trend | None:
    """The baseline's window, then this run with its interval."""
    if suite.record is None:
        return None
    found = (suite.holdout if held_out else suite.metrics)[name]
    means = ((run, (run.holdout if held_out else run.means).get(name)) for run in suite.history)
    points = [Point(mean, run.id, run.started) for run, mean in means if mean is not None]
    if found.mean is not None:
        gates = [g for g in suite.gates if g.metric == name and g.blocking and not held_out]
        run, verdict = suite.record, worst(gate.verdict for gate in gates)
        points.append(Point(found.mean, run.id, run.started, verdict, found.low, found.high))
    return trend(points, suite.scales[name], found)
