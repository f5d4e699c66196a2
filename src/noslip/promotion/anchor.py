"""Firming up a young anchor, and raising one when the suite has earned it."""

import math
from collections.abc import Sequence

import numpy as np

from noslip.baseline.file import WINDOW
from noslip.baseline.score_text import ABSENT, read_runs
from noslip.core.records import Metric
from noslip.gates.reference import forecast_of, history_of
from noslip.gates.score_matrix import oriented
from noslip.stats.basics import TINY, Mask, z_for
from noslip.stats.drop import paired_drop
from noslip.stats.forecast import Forecast
from noslip.stats.load import p_of_load

# The anchor rises when two runs in a row each beat it by this much: one lucky night cannot.
_BETTER_Z = z_for(0.01)
# It takes in runs until it is full, but none that looks lower, or it would follow a slow slide.
_LOWER_Z = -z_for(0.1)
# A run or two are no level held yet: if they were lucky, the next must be free to correct them.
_RUNS_TO_HOLD, _FAR_LOWER_Z = 3, -4.0
_REPEATS_TO_BREAK = 3
_SLOWER_FOR_GOOD = 1.3  # a run this much slower is kept out, or the anchor would follow a ramp

Runs = list[str]  # one case's scores, a text for each run


def move_anchor(
    windows: list[Runs], anchors: list[Runs], metric: Metric, slices: Sequence[str | None] = ()
) -> bool:
    """Edits both lists in place, and says whether the anchor rose.

    Of the given slices, one that fell keeps its anchor, so that others' gains cannot hide it.
    """
    held = history_of([" ".join(anchor) for anchor in anchors], metric)
    if not held.n.any():
        _take_in(windows, anchors, gain=0.0)
        return False
    reference = forecast_of(held, metric)
    earlier = history_of([" ".join(window[:-2]) for window in windows], metric)
    if earlier.n.any():
        reference = reference.with_run_variance_of(forecast_of(earlier, metric))
    latest = [window[-1] for window in windows]
    previous = [window[-2] if len(window) > 1 else ABSENT for window in windows]
    gain = _gain(reference, latest, metric)
    if gain <= _BETTER_Z or _gain(reference, previous, metric) <= _BETTER_Z:
        _take_in(windows, anchors, gain)
        return False
    fallen, labels = np.zeros(len(windows), bool), np.array(slices, object)
    for label in set(slices):
        members = labels == label
        if all(_gain(reference, run, metric, members) < _LOWER_Z for run in (latest, previous)):
            fallen |= members
    for position, window in enumerate(windows):  # older runs describe an older agent
        windows[position] = window[-2:]
        if not (fallen[position] and anchors[position]):
            anchors[position] = [run for run in window[-2:] if run != ABSENT]
    return True


def _take_in(windows: list[Runs], anchors: list[Runs], gain: float) -> None:
    for window, anchor in zip(windows, anchors, strict=True):
        fits = (_FAR_LOWER_Z if len(anchor) < _RUNS_TO_HOLD else _LOWER_Z) < gain <= _BETTER_Z
        if gain <= _LOWER_Z and fits and _broke(anchor, window[-1]):
            continue  # that is no correction of luck
        if window[-1] != ABSENT and (not anchor or (fits and len(anchor) < WINDOW)):
            anchor.append(window[-1])


def _broke(anchor: Runs, run: str) -> bool:
    before, now = ",".join(anchor).split(","), run.split(",")
    return min(len(before), len(now)) >= _REPEATS_TO_BREAK and ({*before}, {*now}) == ({"1"}, {"0"})


def _gain(
    reference: Forecast, run: Sequence[str], metric: Metric, among: Mask | bool = True
) -> float:
    """By how many standard errors one run beats the reference, on the cases that they share."""
    distinct, rows = read_runs(run)
    values = oriented(metric, distinct[rows, -1])
    shared = reference.known & ~np.isnan(values).all(1) & among
    drop = paired_drop(reference.take(shared), values[shared], np.ones(shared.sum()))
    if not drop:
        return 0.0
    gain = -drop.estimate / (drop.error + TINY)
    if metric.name != "latency":
        return gain
    # The anchor must not follow the provider's quietest nights, nor shun its busy ones.
    before, now = -drop.baseline + TINY, drop.estimate - drop.baseline + TINY
    if now > _SLOWER_FOR_GOOD * before:
        return gain
    p = p_of_load(max(before / now, now / before), reference, reference.run_means)
    return math.copysign(min(abs(gain), z_for(p)), gain)
