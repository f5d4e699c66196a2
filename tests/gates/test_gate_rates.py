"""Error rates and calls over many seeded worlds. bench/gate_study.py is the long version."""

import numpy as np
import pytest

from noslip.gates.level import FloorOptions
from noslip.gates.regression import RegressionOptions
from noslip.stats.basics import Moments
from noslip.stats.level import level
from worlds import World, changed

KINDS = {
    "nearly steady": {"shape": (0.05, 0.02)},
    "noisy": {"shape": (0.35, 0.2)},
    "one run": {"shape": (0.25, 0.08), "nights": 1},
    "continuous": {"shape": (6, 2), "continuous": 10},
}


def worlds(count, shape, cases=400, **options):
    rng = np.random.default_rng(0)
    return [World(rng, rng.beta(*shape, cases), **options) for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_unchanged_agents_pass_cheaply_and_drops_are_caught(kind):
    same, worse = [], []
    for world in worlds(20, **KINDS[kind]):
        same += [world.run(world.truth) for _ in range(6)]
        shapes = ("break", "spread", "odds", "solid")
        worse += [world.run(changed(world.truth, shape, world.rng)) for shape in shapes]
    assert sum(run.verdict != "pass" for run in same) <= 3
    assert np.mean([run.verdict == "fail" for run in worse]) >= 0.85
    assert np.mean([run.calls for run in same]) < 330


@pytest.mark.slow
def test_many_gates_and_slices_share_one_false_red_budget():
    gates = [
        RegressionOptions(metric="correct"),
        RegressionOptions(metric="correct", by="slice", min_effect=0.05, detect=0.2),
        FloorOptions(metric="correct", min=0.4, by="slice"),
    ]
    found = worlds(12, (0.6, 0.25), cases=600, gates=gates, slices=15)
    assert sum(w.run(w.truth, "nightly").verdict == "fail" for w in found for _ in range(10)) <= 2


@pytest.mark.parametrize("nights", [1, 7])
@pytest.mark.slow
def test_nights_that_run_high_or_low_are_not_regressions(nights):
    found = worlds(25, (0.25, 0.08), cases=1500, run_sd=0.01, nights=nights)
    assert sum(w.run(w.truth, "nightly").verdict == "fail" for w in found for _ in range(8)) <= 7


@pytest.mark.parametrize("repeats", [1, 3, 10])
def test_intervals_cover_at_any_number_of_repeats(repeats):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        values = (rng.random((60, repeats)) < rng.beta(0.3, 0.1, (60, 1))).astype(float)
        low, high = level(Moments.of(values), np.ones(60), bounded=True).interval()
        covered.append(low <= 0.75 <= high)
    assert 0.935 <= np.mean(covered) <= 0.975
