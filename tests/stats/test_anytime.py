"""The tests behind a canary, looked at after every score. bench/ runs them at length."""

import itertools
import math
import random
import runpy
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noslip.stats.anytime import OneSampleTest, RunningMoments, TwoSampleTest

BENCH = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "canary_simulation.py"))


def runs(world, count, traces):
    return [BENCH["simulate"](BENCH["WORLDS"][world], seed, traces) for seed in range(count)]


@pytest.mark.parametrize("world", ["equal", "equal, both swing", "equal, ramp while both fall"])
def test_noise_and_shared_drift_roll_nothing_back(world):
    assert sum(math.isfinite(run.rollback) for run in runs(world, 10, 2000)) <= 1


@pytest.mark.parametrize("world", ["90 to 80", "90 to 80, bursts of 50"])
def test_ten_points_are_caught_soon_and_never_passed(world):
    found = runs(world, 60, 10_000)
    assert statistics.median(run.rollback for run in found) <= 330  # 300, and 60 runs' noise
    assert sum(math.isfinite(run.passed) for run in found) <= 1


chances = st.floats(0, 1)


@given(chances, chances, st.integers(1, 3), st.integers(1, 3), st.lists(chances, max_size=40))
def test_a_blocks_e_value_averages_at_most_one_under_the_null(one, other, olds, news, earlier):
    """Exactly, over every outcome of a block, whatever came before it."""
    rates = [min(one, other)] * olds + [max(one, other)] * news
    arms = TwoSampleTest(0.05)
    for position, score in enumerate(earlier):
        arms.add(score, new=position % 2 == 0)
    expected = [0.0] * 4
    for scores in itertools.product((0.0, 1.0), repeat=olds + news):
        chance = math.prod(r if s else 1 - r for s, r in zip(scores, rates, strict=True))
        factors = arms._factors(scores[:olds], scores[olds:], 0.0, 0.05)
        assert min(factors) > 0
        expected = [e + chance * f for e, f in zip(expected, factors, strict=True)]
    assert max(expected) <= 1 + 1e-9


def test_missing_scores_bring_neither_verdict():
    arms, level = TwoSampleTest(0.05), OneSampleTest(0.8)
    for _ in range(1000):
        arms.add(0.9, new=False)
        arms.add(None, new=True)
        level.add(None)
    assert arms.worse.p == arms.non_inferior.p == level.under.p == level.over.p == 1


def test_a_level_at_its_bar_is_seldom_proved_either_way():
    wrong = 0
    for seed in range(40):
        chance, level, scores = random.Random(seed), OneSampleTest(0.9), RunningMoments()
        for _ in range(400):
            level.add(score := float(chance.random() < 0.9))
            scores.add(score)
            if min(level.under.p, level.over.p) <= 0.01 or scores.lower_bound(0.01) > 0.9:
                wrong += 1
                break
    assert wrong <= 2
