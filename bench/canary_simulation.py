"""The canary's error rates and speed, with a look after every trace.

    python bench/canary_simulation.py [--runs 1000] [--only NAME...]

Each run sends up to 10,000 scores through a default regression gate (min_effect 0.02, detect 0.05,
alpha 0.01), as `noslip canary` does. The watch goes on after a pass, so a later rollback counts.
"""

import argparse
import math
import random
import statistics
from collections.abc import Callable
from typing import NamedTuple

from noslip.canary.live_tests import start_live_test
from noslip.core.records import Metric
from noslip.gates.regression import RegressionOptions

TRACES, ALPHA = 10_000, 0.01


def bernoulli(rng: random.Random, mean: float) -> float:
    return float(rng.random() < mean)


def skewed(rng: random.Random, mean: float) -> float:
    return rng.betavariate(2 * mean, 2 * (1 - mean))


class World(NamedTuple):
    """`share` and `level` are functions of the time, which runs from 0 to 1."""

    drop: float = 0.0
    share: Callable[[float], float] = lambda time: 0.5
    level: Callable[[float], float] = lambda time: 0.9
    old: Callable[[random.Random, float], float] = bernoulli
    new: Callable[[random.Random, float], float] = bernoulli
    previous: str | None = "old"


WORLDS = {
    "equal": World(),
    "equal, 5% canary": World(share=lambda time: 0.05),
    "equal, ramp while both fall": World(
        share=lambda time: 0.05 + 0.9 * time, level=lambda time: 0.95 - 0.25 * time
    ),
    "equal, both swing": World(
        share=lambda time: 0.5 + 0.45 * math.sin(20 * time),
        level=lambda time: 0.8 - 0.15 * math.sin(20 * time),
    ),
    "equal means, other shapes": World(old=skewed),
    "equal, clean switch": World(share=lambda time: time > 0.3),
    "steady, one deployment": World(share=lambda time: 1, previous=None),
    "90 to 80": World(0.1),
    "90 to 80, 5% canary": World(0.1, share=lambda time: 0.05),
    "90 to 80, bursts of 50": World(0.1, share=lambda time: round(time * TRACES) // 50 % 2),
    "90 to 80, clean switch": World(0.1, share=lambda time: time > 0.3),
    "90 to 80, continuous": World(0.1, old=skewed, new=skewed),
    "90 to 85": World(0.05),
    "90 to 80 after 3,000, one deployment": World(
        share=lambda time: 1, level=lambda time: 0.9 if time < 0.3 else 0.8, previous=None
    ),
}


class Run(NamedTuple):
    """The new deployment's graded traces until each event, or infinity."""

    rollback: float
    passed: float


def simulate(world: World, seed: object, traces: int = TRACES) -> Run:
    rng, passed = random.Random(str(seed)), math.inf
    test = start_live_test(RegressionOptions(metric="m"), Metric("m"), ALPHA, world.previous)
    for step in range(traces):
        time = step / traces
        new, level = rng.random() < world.share(time), world.level(time)
        score = world.new(rng, level - world.drop) if new else world.old(rng, level)
        test.add(score, new=new)
        assessment = test.assess()
        if assessment.p <= ALPHA:
            return Run(test.count, passed)
        if assessment.cleared:
            passed = min(passed, test.count)
    return Run(math.inf, passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=WORLDS, default=WORLDS)
    arguments = parser.parse_args()
    print(f"{'':38} rolled back  (median n)   passed first  (median n)")
    for name in arguments.only:
        runs = [simulate(WORLDS[name], (name, seed)) for seed in range(arguments.runs)]
        cells = (
            f"{statistics.mean(map(math.isfinite, column)):11.1%} {statistics.median(column):11.0f}"
            for column in zip(*runs, strict=True)
        )
        print(f"{name:38}", *cells, flush=True)


if __name__ == "__main__":
    main()
