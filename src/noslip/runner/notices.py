"""Warnings about a suite that do not change its verdict."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from noslip.baseline.quarantine import LARGEST_SHARE
from noslip.baseline.state import BaselineState
from noslip.core.records import Metric
from noslip.core.results import Cause, Notice
from noslip.core.text import clip, plural
from noslip.gates.score_matrix import oriented
from noslip.runner.estimates import Estimates
from noslip.runner.gate_setup import GateSetup
from noslip.stats.basics import TINY, Z95, z_for
from noslip.stats.drop import paired_drop

_SURPRISING = z_for(0.005)
_EXPECTED_FAILURES = 7  # seeing none of this many happens by luck under once in 1,000 runs


def baseline_notices(
    baseline_state: BaselineState, cases: int, stale_after_days: int
) -> Iterator[Notice]:
    if baseline_state.baseline and baseline_state.baseline.runs:
        newest = datetime.fromisoformat(baseline_state.baseline.runs[-1].started)
        if (age := (datetime.now(UTC) - newest).days) > stale_after_days:
            yield Notice(
                "stale_baseline",
                f"The baseline is stale: its last run was {age} days ago. Promote a green one.",
            )
    for metric in baseline_state.unguarded:
        yield Notice(
            "unguarded",
            f"{metric} is unguarded until the next promotion: its grader changed, and the "
            "baseline's answers were not at hand to regrade.",
        )
    for amendment in baseline_state.amendments.values():
        if amendment.kind == "accept":
            yield Notice("accepted", f"A drop was accepted: {clip(amendment.reason, 300)}")
    if (held := len(baseline_state.quarantine)) > LARGEST_SHARE * cases:
        yield Notice(
            "quarantine_overgrown",
            f"The quarantine holds {held:,} of {plural(cases, 'case')}, over "
            f"{LARGEST_SHARE:.0%} of the suite. Fix or remove some.",
        )


def score_notices(plan: GateSetup, figures: Estimates, cause: Cause | None) -> Iterator[Notice]:
    if cause != "outage" and (outage := plan.gate_set.outage(plan.matrix)):
        said = f"{outage.describe()}. Only a `never` gate can fail on their account."
        yield Notice("failed_calls", said)
    for metric in figures.graded:
        if figures.held_out.any() and _pulls_away(metric, plan, figures):
            yield Notice(
                "holdout_gap",
                f"{metric.name} on the visible cases has pulled away from the held-out ones. "
                "The agent may be fitted to the visible cases.",
            )
        values = oriented(metric, plan.matrix.values[metric.name])
        expected, scored = plan.past.expected(metric), ~np.isnan(values)
        if expected is None or not (values[scored] >= 1).all():
            continue
        if np.nansum((1 - expected) * scored.any(1)) >= _EXPECTED_FAILURES:
            yield Notice(
                "suddenly_perfect",
                f"{metric.name} is suddenly perfect. Check that the grader still bites and that "
                "the agent cannot see the answers.",
            )


def _pulls_away(metric: Metric, plan: GateSetup, figures: Estimates) -> bool:
    """Whether the visible cases score more than the held-out ones, or have gained more."""
    sides = ~figures.held_out, figures.held_out
    visible, hidden = (figures.estimate(metric, side) for side in sides)
    if visible.mean is None or visible.low is None or hidden.mean is None or hidden.high is None:
        return False
    error = math.hypot(visible.mean - visible.low, hidden.high - hidden.mean) / Z95
    if visible.mean - hidden.mean > _SURPRISING * error:
        return True
    past = plan.past.forecasts(metric).get("window")
    if past is None:
        return False
    values, inclusion = (
        oriented(metric, plan.matrix.values[metric.name]),
        plan.matrix.inclusion,
    )
    shared = (side & past.known for side in sides)
    shown, held = (paired_drop(past.take(s), values[s], inclusion[s]) for s in shared)
    if not shown or not held or shown.estimate >= 0:
        return False
    # Held-out cases are a sample: they may lack the kind of case that improved.
    error = math.sqrt(shown.error**2 + held.error**2 - shown.estimate / held.cases) + TINY
    return held.estimate - shown.estimate > _SURPRISING * error
