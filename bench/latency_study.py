"""How the default latency gate fares when a provider's speed varies from run to run.

    python bench/latency_study.py [--worlds 100] [--seed 0]

Each world has 100 cases whose latency is lognormal, times a lognormal factor for the whole run.
"""

import argparse

import numpy as np

from noslip.baseline.file import Baseline
from noslip.baseline.score_text import write_runs
from noslip.config.tiers import BUILT_IN
from noslip.core.records import USAGE_METRICS, Case
from noslip.datasets.dataset import Dataset
from noslip.gates.reference import Reference
from noslip.gates.regression import LATENCY_DEFAULTS, RegressionOptions
from noslip.planning.simulation import simulate
from noslip.runner.suites.prepared import PreparedSuite
from worlds import add_night

CASES, REPEATS = 100, 3
DATASET = Dataset(Case(f"c{i:03}", i) for i in range(CASES))
METRICS = {"latency": USAGE_METRICS["latency"]}
GATE = RegressionOptions(metric="latency", **LATENCY_DEFAULTS)


class Provider:
    def __init__(self, rng, spread, nights):
        self.rng, self.spread, self.usual = rng, spread, rng.lognormal(2, 0.3, CASES)
        baseline = Baseline(suite="world")
        for night in range(nights):
            seconds = self.agent(1)(np.repeat(np.arange(CASES), REPEATS))["latency"]
            evidence = {"latency": write_runs(seconds.reshape(CASES, -1))}
            add_night(baseline, night, DATASET, evidence, METRICS)
        self.past = Reference(baseline, DATASET.ids)

    def agent(self, slowdown):
        speed = slowdown * self.rng.lognormal(0, self.spread)
        return lambda cases: {
            "latency": speed * self.usual[cases] * self.rng.lognormal(0, 0.4, len(cases))
        }

    def verdict(self, slowdown, tier="merge"):
        suite, seed = (
            PreparedSuite("world", DATASET, METRICS, [GATE]),
            self.rng.integers(2**31),
        )
        return simulate(suite, BUILT_IN[tier], self.past, self.agent(slowdown), 0.01, seed).verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--worlds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print(
        "| Runs vary by | Nights promoted | Unchanged: red | Passed | Twice as slow: red | Passed "
        "| 4 times: red |\n|" + "--:|" * 7
    )
    for spread in (0.02, 0.1, 0.32):
        for nights in (1, 3, 7, 20):
            worlds = [Provider(rng, spread, nights) for _ in range(arguments.worlds)]
            tiers = ("merge", "nightly")
            same = np.array([w.verdict(1, tier) for w in worlds for tier in tiers * 3])
            double, fourfold = (np.array([w.verdict(k) for w in worlds]) for k in (2, 4))
            shares = [same == "pass", double == "fail", double == "pass", fourfold == "fail"]
            cells = [f"{np.mean(same == 'fail'):.1%}", *(f"{share.mean():.0%}" for share in shares)]
            print(f"| {spread:.0%} | {nights} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
