"""Gating against a control that was sampled in the same run, in place of a baseline."""

import numpy as np
import pytest

from noslip.core.records import Case, Metric
from noslip.datasets.dataset import Dataset
from noslip.gates.base import GateContext, Stage
from noslip.gates.gate_set import GateSet
from noslip.gates.reference import ConcurrentControl
from noslip.gates.regression import RegressionOptions
from noslip.gates.score_matrix import ScoreMatrix

CASES = 200
DATASET = Dataset(Case(f"c{i:03}", i) for i in range(CASES))
METRICS = {"correct": Metric("correct")}


def scored(values):
    """One sample of each of the first cases. NaN is a case that the grader did not apply to."""
    matrix = ScoreMatrix(METRICS, CASES, 1)
    matrix.taken[: len(values)] = True
    matrix.values["correct"][: len(values), 0] = values
    if np.isnan(values).any():
        matrix.not_applicable.add("correct")
    return matrix


def gate(control, change):
    context = GateContext(DATASET, ConcurrentControl(control, DATASET.ids, "main"), 1, 0.01)
    gates = GateSet([RegressionOptions(metric="correct")], METRICS, context, np.zeros(CASES, bool))
    (result,) = gates.results(change, Stage())
    return result


def test_a_drop_fails_and_names_the_control():
    result = gate(scored([1] * 200), scored([0] * 20 + [1] * 180))
    assert (result.verdict, result.estimate) == ("fail", pytest.approx(-0.1))
    assert result.reason.startswith("Down 10.0 points from main's 100.0%, which noise does not")


def test_the_controls_scores_are_not_rounded():
    values = np.random.default_rng(0).random(CASES)
    result = gate(scored(values), scored(values))
    assert (result.verdict, result.baseline) == ("pass", pytest.approx(values.mean(), abs=1e-14))


def test_cases_that_neither_side_has_run_are_not_new():
    result = gate(scored([1] * 120), scored([1] * 120))
    assert (result.verdict, result.cases, result.coverage.new) == ("pass", 120, 0)


def test_scores_that_only_the_control_got_are_lost():
    result = gate(scored([1] * 200), scored([np.nan] * 60 + [1] * 140))
    assert (result.verdict, result.cause, result.coverage.lost) == ("error", "lost_scores", 60)


def test_a_call_that_fails_only_in_the_change_is_no_outage():
    change = scored([0] * 20 + [1] * 180)
    change.failed_calls["search"] = {(case, 0): "search refused" for case in range(20)}
    assert gate(scored([1] * 200), change).cause == "drop"


def test_a_control_without_scores_gives_no_pass():
    assert gate(scored([]), scored([1] * 200)).verdict == "skipped"
