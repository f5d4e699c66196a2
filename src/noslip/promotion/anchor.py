"""Updating the anchor: filling it with runs at its level, and raising it after a clear gain."""

import math
from collections.abc import Sequence

import numpy as np

from noslip.baseline.file import WINDOW
from noslip.baseline.score_text import ABSENT, read_runs
from noslip.core.records import Metric
from noslip.gates.reference import forecast_of, history_of
from noslip.gates.score_matrix import oriented
from noslip.stats.basics import TINY, Mask, z_for
from noslip.stats.drop import p_of_load, paired_drop
from noslip.stats.forecast import Forecast

# The anchor rises when two runs in a row each beat it by this much: one chance result cannot.
_BETTER_Z = z_for(0.01)
# Runs are added until it is full, but none that looks lower, or it would follow a slow decline.
_LOWER_Z = -z_for(0.1)
# With fewer runs it may be high by chance, so a lower run is added too, unless it is far lower.
_SETTLED_RUNS, _FAR_LOWER_Z = 3, -4.0
_REPEATS_TO_BREAK = 3
_MAX_SLOWDOWN = 1.3  # a run this much slower is kept out, or the anchor would follow a ramp

Runs = list[str]  # one case's scores, a text for each run


def move_anchor(
    windows: list[Runs], anchors: list[Runs], metric: Metric, slices: Sequence[str | None] = ()
) -> bool:
    """Edits both lists in place, and says whether the anchor rose.

    A slice that fell keeps its old anchor, so that gains in other slices cannot hide the fall.
    """
    history = history_of([" ".join(anchor) for anchor in anchors], metric)
    if not history.n.any():
        _extend(windows, anchors, z=0.0)
        return False
    reference = forecast_of(history, metric)
    earlier = history_of([" ".join(window[:-2]) for window in windows], metric)
    if earlier.n.any():
        reference = reference.with_run_variance_of(forecast_of(earlier, metric))
    latest = [window[-1] for window in windows]
    previous = [window[-2] if len(window) > 1 else ABSENT for window in windows]
    z = _z_score(reference, latest, metric)
    if z <= _BETTER_Z or _z_score(reference, previous, metric) <= _BETTER_Z:
        _extend(windows, anchors, z)
        return False
    fallen, labels = np.zeros(len(windows), bool), np.array(slices, object)
    for label in set(slices):
        members = labels == label
        if all(_z_score(reference, run, metric, members) < _LOWER_Z for run in (latest, previous)):
            fallen |= members
    for position, window in enumerate(windows):  # older runs describe an older agent
        windows[position] = window[-2:]
        if not (fallen[position] and anchors[position]):
            anchors[position] = [run for run in window[-2:] if run != ABSENT]
    return True


def _extend(windows: list[Runs], anchors: list[Runs], z: float) -> None:
    """Add the latest run, `z` standard errors above the anchor, if it is at the anchor's level."""
    for window, anchor in zip(windows, anchors, strict=True):
        fits = (_FAR_LOWER_Z if len(anchor) < _SETTLED_RUNS else _LOWER_Z) < z <= _BETTER_Z
        if z <= _LOWER_Z and fits and _broke(anchor, window[-1]):
            continue  # a broken case is a real change, not chance
        if window[-1] != ABSENT and (not anchor or (fits and len(anchor) < WINDOW)):
            anchor.append(window[-1])


def _broke(anchor: Runs, run: str) -> bool:
    before, now = ",".join(anchor).split(","), run.split(",")
    return min(len(before), len(now)) >= _REPEATS_TO_BREAK and ({*before}, {*now}) == ({"1"}, {"0"})


def _z_score(
    reference: Forecast, run: Sequence[str], metric: Metric, among: Mask | bool = True
) -> float:
    """By how many standard errors one run beats the reference, on the cases that they share."""
    distinct, rows = read_runs(run)
    values = oriented(metric, distinct[rows, -1])
    shared = reference.known & ~np.isnan(values).all(1) & among
    drop = paired_drop(reference.take(shared), values[shared], np.ones(shared.sum()))
    if not drop:
        return 0.0
    z = -drop.estimate / (drop.error + TINY)
    if metric.name != "latency":
        return z
    # Runs that are fast or slow through the provider's load alone must count as level with it.
    before, now = -drop.baseline + TINY, drop.estimate - drop.baseline + TINY
    if now > _MAX_SLOWDOWN * before:
        return z
    p = p_of_load(max(before / now, now / before), reference, reference.run_means)
    return math.copysign(min(abs(z), z_for(p)), z)
