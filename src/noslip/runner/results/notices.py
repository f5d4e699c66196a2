"""Warnings about a suite that do not change its verdict."""

import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from noslip.baseline.quarantine import LARGEST_SHARE
from noslip.baseline.state import BaselineState
from noslip.core.records import Metric
from noslip.core.results import Cause, Notice, RunRecord
from noslip.core.text import clip, plural, some
from noslip.gates.score_matrix import oriented
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.results.estimates import Estimates
from noslip.stats.basics import TINY, Z95, z_for
from noslip.stats.drop import paired_drop

_SURPRISING = z_for(0.005)
_EXPECTED_FAILURES = 7  # seeing none of this many happens by luck under once in 1,000 runs
# The kinds that `score_notices` and `model_notices` give, which hold only for a whole suite.
FROM_SCORES = ("failed_calls", "holdout_gap", "suddenly_perfect", "model_changed")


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


def score_notices(
    evaluation: SuiteEvaluation, estimates: Estimates, cause: Cause | None
) -> Iterator[Notice]:
    if cause != "outage" and (outage := evaluation.gate_set.outage(evaluation.matrix)):
        said = f"{outage.describe()}. Only a `never` gate can fail on their account."
        yield Notice("failed_calls", said)
    for metric in estimates.graded:
        if estimates.held_out.any() and _is_overfitted(metric, evaluation, estimates):
            yield Notice(
                "holdout_gap",
                f"{metric.name} on the visible cases has pulled away from the held-out ones. "
                "The agent may be fitted to the visible cases.",
            )
        values = oriented(metric, evaluation.matrix.values[metric.name])
        expected, scored = evaluation.reference.expected(metric), ~np.isnan(values)
        if expected is None or not (values[scored] >= 1).all():
            continue
        if np.nansum((1 - expected) * scored.any(1)) >= _EXPECTED_FAILURES:
            yield Notice(
                "suddenly_perfect",
                f"{metric.name} is suddenly perfect. Check that the grader still bites and that "
                "the agent cannot see the answers.",
            )


def model_notices(served: Collection[str], history: Sequence[RunRecord]) -> Iterator[Notice]:
    before = next((run.models for run in reversed(history) if run.models), ())
    if before and set(served) - set(before):
        yield Notice(
            "model_changed",
            f"The agent was served {some(served)}, and the baseline {some(before)}.",
        )


def _is_overfitted(metric: Metric, evaluation: SuiteEvaluation, estimates: Estimates) -> bool:
    """Whether the visible cases score more than the held-out ones, or have gained more."""
    sides = ~estimates.held_out, estimates.held_out
    visible, hidden = (estimates.estimate(metric, side) for side in sides)
    if visible.mean is None or visible.low is None or hidden.mean is None or hidden.high is None:
        return False
    error = math.hypot(visible.mean - visible.low, hidden.high - hidden.mean) / Z95
    if visible.mean - hidden.mean > _SURPRISING * error:
        return True
    window = evaluation.reference.forecasts(metric).get("window")
    if window is None:
        return False
    matrix = evaluation.matrix
    values, inclusion = oriented(metric, matrix.values[metric.name]), matrix.inclusion
    shared = (side & window.known for side in sides)
    shown, held = (paired_drop(window.take(s), values[s], inclusion[s]) for s in shared)
    if not shown or not held or shown.estimate >= 0:
        return False
    # Held-out cases are a sample: they may lack the kind of case that improved.
    error = math.sqrt(shown.error**2 + held.error**2 - shown.estimate / held.cases) + TINY
    return held.estimate - shown.estimate > _SURPRISING * error
