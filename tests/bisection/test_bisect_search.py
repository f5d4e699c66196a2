"""The search on seeded histories with a known truth. bench/bisect_trial.py is the long version."""

import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from bisect_trial import History, in_memory, judged, make_history, textbook_calls
from noslip.agents.trial_runner import AgentHalted
from noslip.bisection.ends import EndGates
from noslip.bisection.probes import DoesNotRun
from noslip.bisection.search import run_bisection
from noslip.core.errors import Halt
from noslip.core.records import Case, Failure, Metric, Score
from noslip.datasets.dataset import Dataset
from noslip.gates.regression import RegressionOptions
from noslip.stats.changepoint import StepModel


def trials(shape, count, cases=400):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        history = make_history(rng, rng.beta(0.15, 0.05, cases), shape, 40)
        yield judged(in_memory(history, seed), history.culprits), history


def stepped(culprit, commits=16, cases=60, broken=slice(12)):
    truth = np.ones((commits, cases))
    truth[culprit:, broken] = 0
    return History(np.random.default_rng(0), truth, [culprit], "break")


def search(history, take=None, gates=({},), quarantined=slice(0)):
    commits, size = history.truth.shape
    dataset = Dataset(Case(f"c{i:04}", i, slice=f"s{i // 40}") for i in range(size))
    left_out = np.zeros(size, bool)
    left_out[quarantined] = True
    options = [RegressionOptions(metric="correct", **gate) for gate in gates]
    ruler = EndGates(dataset, {"correct": Metric("correct")}, options, left_out)
    source = type("Source", (), {"take": staticmethod(take or history.take)})()
    return asyncio.run(run_bisection(source, commits, ruler, 0))


def places(outcome):
    return [(step.good + 1, step.bad) for step in outcome.steps]


def test_five_points_are_traced_to_their_commit_for_a_fifth_of_the_calls():
    done = [trial for shape in ("break", "spread", "mixed") for trial in trials(shape, 7)]
    assert sum(verdict == "right" for verdict, _ in done) >= 20
    assert sum(textbook_calls(h) for _, h in done) >= 5 * sum(h.calls for _, h in done)


@pytest.mark.parametrize(
    ("shape", "cases"),
    [("same", 400), ("trade", 400), ("two", 400), ("score", 400), ("latency", 400), ("break", 60)],
)
def test_other_kinds_of_history(shape, cases):
    verdicts = [verdict for verdict, _ in trials(shape, 4, cases)]
    assert verdicts.count("right") >= 3
    assert "wrong" not in verdicts


def test_a_slide_is_not_laid_on_one_commit():
    assert next(trials("slide", 1))[0] == "several"


@given(st.integers(1, 11), st.sets(st.integers(1, 10)))
def test_the_blame_is_the_culprit_and_the_broken_commits_that_hide_it(culprit, broken):
    history = stepped(culprit, commits=12, cases=20, broken=slice(8))

    async def take(commit, jobs):
        if commit in broken:
            raise DoesNotRun(commit, "no")
        return await history.take(commit, jobs)

    running = set(range(12)) - broken
    first = max(commit for commit in running if commit < culprit) + 1
    last = min(commit for commit in running if commit >= culprit)
    assert places(search(history, take)) == [(first, last)]


def test_a_commit_that_crashes_on_some_cases_is_blamed_not_skipped():
    history = stepped(5)

    async def take(commit, jobs):
        crash = {"outcome": "crashed", "failure": Failure("KeyError", "KeyError")}
        taken = await history.take(commit, jobs)
        return {
            j: s if s.scores["correct"].value else replace(s, **crash) for j, s in taken.items()
        }

    outcome = search(history, take)
    assert (places(outcome), outcome.skipped) == ([(5, 5)], {})


@pytest.mark.parametrize("fault", [Halt, AgentHalted])
@pytest.mark.parametrize("batches", [2, 3, 4])
def test_a_search_that_is_cut_short_keeps_the_culprit_in_its_range(fault, batches):
    history, taken = stepped(5), []

    async def take(commit, jobs):
        if len(taken) == batches:
            raise fault("Down.")
        taken.append(commit)
        return await history.take(commit, jobs)

    outcome = search(history, take)
    ((first, last),) = places(outcome)
    assert first <= 5 <= last
    assert first < last
    assert (outcome.halted, outcome.skipped) == ("Down.", {})


def test_missing_scores_at_bad_never_pass_or_blame():
    history = stepped(5)

    async def take(commit, jobs):
        lost = {"scores": {"correct": Score(status="unmeasured")}}
        taken = await history.take(commit, jobs)
        return {j: s if s.scores["correct"].value else replace(s, **lost) for j, s in taken.items()}

    outcome = search(history, take)
    assert (outcome.ends.verdict, outcome.steps) == ("error", [])


@pytest.mark.parametrize(("ungraded", "halts"), [(range(11, 12), False), (range(60), True)])
def test_a_grader_that_is_down_stops_the_search_and_one_awkward_case_does_not(ungraded, halts):
    history = stepped(5)

    async def take(commit, jobs):
        lost = {"scores": {"correct": Score(None, "no quota", "unmeasured")}}
        taken = await history.take(commit, jobs)
        hit = ungraded if 0 < commit < 15 else ()
        return {j: replace(s, **lost) if j[0] in hit else s for j, s in taken.items()}

    outcome = search(history, take)
    assert outcome.halted == ('The grader "correct" gives no scores: no quota.' if halts else None)
    assert places(outcome) == [(1, 15) if halts else (5, 5)]


def test_a_slices_loss_is_found_where_gains_elsewhere_hide_it():
    history = stepped(9, cases=120, broken=slice(15))
    history.truth[:3, 100:115] = 0
    outcome = search(history, gates=[{}, {"by": "slice", "min_effect": 0.05, "detect": 0.2}])
    assert (outcome.ends.gates[0].slice, places(outcome)) == ("s0", [(9, 9)])


def test_a_gate_on_several_tries_is_followed():
    history = stepped(7)
    history.truth[7:, :12] = 0.5
    outcome = search(history, gates=[{"aggregate": "pass^3"}])
    assert (outcome.ends.gates[0].measure, places(outcome)) == ("pass^3", [(7, 7)])


def test_quarantined_cases_blame_nobody():
    assert search(stepped(5), quarantined=slice(12)).ends.verdict == "pass"


def test_gaps_that_the_samples_cannot_tell_apart_share_by_their_widths():
    passes = np.array([[2.0, 0, 0]] * 10)
    posterior = StepModel().fit(passes, np.array([[2.0, 0, 2]] * 10), np.array([1.0, 3]))
    assert posterior.gaps == pytest.approx([0.25, 0.75])
