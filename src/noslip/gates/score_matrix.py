"""The scores of a run so far, by case and repeat."""

from collections.abc import Mapping
from functools import reduce
from typing import TypeVar

import numpy as np

from noslip.core.records import Metric, Sample
from noslip.stats.aggregate import Tries
from noslip.stats.basics import Floats, Indices, Mask

Number = TypeVar("Number", float, Floats)


class ScoreMatrix:
    def __init__(self, metrics: Mapping[str, Metric], cases: int, width: int) -> None:
        self.metrics = metrics
        shape = cases, width
        # NaN where there is no score; `missing` marks the places that should have had one.
        self.values: dict[str, Floats] = {name: np.full(shape, np.nan) for name in metrics}
        self.missing: dict[str, Mask] = {name: np.zeros(shape, bool) for name in metrics}
        # Only where a grader gave any: what to add to a value to remove the grader's known error.
        self.corrections: dict[str, Floats] = {}
        self.violated: dict[str, Mask] = {}  # violations by samples that gave no answer
        self.not_applicable: set[str] = set()  # the graders that did not apply to some sample
        self.shown: set[str] = set()  # the parts of a trace that any sample let noslip see
        # By the key of a failed call: the samples that had it, and what went wrong.
        self.failed_calls: dict[str, dict[tuple[int, int], str]] = {}
        self.taken = np.zeros(shape, bool)
        self.crashed = np.zeros(shape, bool)
        self.timed_out = np.zeros(shape, bool)
        self.cached = np.zeros(shape, bool)
        self.inclusion: Floats = np.ones(cases)  # each case's probability of being sampled

    def add(self, position: int, sample: Sample) -> None:
        """Record a sample, in place of an earlier try at it."""
        place = position, sample.repeat
        self.taken[place] = True
        self.crashed[place] = sample.outcome == "crashed"
        self.timed_out[place] = sample.failure is not None and sample.failure.kind == "timeout"
        self.cached[place] = sample.cached
        self.shown |= sample.output.shown()
        if sample.outcome != "unmeasured":
            for key, problem in sample.failed_calls.items():
                self.failed_calls.setdefault(key, {})[place] = problem
        if sample.usage.get("steps"):  # other tools give a count, and no trace
            self.shown.add("steps")
        lost = sample.outcome == "unmeasured"
        for name, values in self.values.items():
            score = sample.scores.get(name)
            value = sample.usage.get(name) if score is None else score.value
            values[place] = np.nan if value is None else value
            self.missing[name][place] = lost if score is None else score.status == "unmeasured"
            if value is None and self.metrics[name].bounds and not self.missing[name][place]:
                self.not_applicable.add(name)
            if score is not None and score.violated:
                self.violated.setdefault(name, np.zeros(values.shape, bool))[place] = True
            if score is not None and score.correction:
                if name not in self.corrections:
                    self.corrections[name] = np.zeros(values.shape)
                self.corrections[name][place] = score.correction

    def abandon(self, positions: Indices, repeats: Indices) -> None:
        """Samples that were due but never ran."""
        for missing in self.missing.values():
            missing[positions, repeats] = True

    def any_missing(self) -> Mask:
        return reduce(np.logical_or, self.missing.values(), np.zeros_like(self.taken))

    def corrected(self, name: str, values: Floats, cases: Indices | Mask | slice) -> Floats:
        """These cases' values with a cascade's corrections. They may leave the metric's range."""
        return values + self.corrections[name][cases] if name in self.corrections else values

    def corrections_of(self, metric: Metric) -> Floats:
        """As shares of the metric's range, and NaN where there is no score."""
        low, high = metric.bounds or (0.0, 1.0)
        values = self.values[metric.name]
        return (self.corrected(metric.name, values, slice(None)) - values) / (high - low)

    def imputed(self, name: str, missing: Mask, *, best: bool, bar: float = 0.0) -> Floats:
        """The metric's values with each missing one at its best, or at its worst.

        A quantity has no worst. It gets the highest seen, and at least twice the mean and the bar.
        """
        metric, values = self.metrics[name], self.values[name]
        seen = np.append(values[~np.isnan(values)], 0.0)
        low, high = metric.bounds or (0.0, max(float(seen.max()), 2 * float(seen.mean()), 2 * bar))
        filler = high if best == metric.higher_is_better else low
        return np.where(missing, filler, values)


def oriented(metric: Metric, values: Floats) -> Floats:
    """The scale that the maths works on: higher is better, and a range is 0..1."""
    if metric.bounds is None:
        return values if metric.higher_is_better else -values
    low, high = metric.bounds
    return (values - low) / (high - low)


def outcomes(metric: Metric, values: Floats, tries: Tries | None) -> Floats:
    """What a regression gate compares: oriented scores, or one outcome for each k tries."""
    scores = oriented(metric, values)
    return tries.blocks(scores) if tries else scores


def natural(metric: Metric, value: Number) -> Number:
    """Back from `oriented`."""
    if metric.bounds is None:
        return value if metric.higher_is_better else -value + 0.0
    low, high = metric.bounds
    return low + value * (high - low)
