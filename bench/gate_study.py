"""Error rates and calls of the gate in many kinds of world, as a Markdown table.

    python bench/gate_study.py DATA_FOLDER [--worlds 100] [--seed 0] [--only TEXT]

The folder holds cruxeval_output.csv (system, passes out of 10) and tau_airline_trials.csv (case,
passed), whose run-to-run noise the simulated agents take on.
"""

import argparse
import csv
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from noslip.gates.level import CeilingOptions, FloorOptions
from noslip.gates.never import NeverOptions
from noslip.gates.regression import RegressionOptions
from worlds import World, changed, fitted

HARMFUL = ("break", "spread", "mixed", "odds", "solid")
WHOLE_CONFIG = [
    FloorOptions(metric="correct", min=0.90),
    FloorOptions(metric="correct", min=0.75, by="slice"),
    RegressionOptions(metric="correct"),
    RegressionOptions(metric="correct", by="slice", min_effect=0.05, detect=0.20),
    NeverOptions(metric="no_card"),
    CeilingOptions(metric="latency", quantile=0.95, max=4.0, tiers=["nightly"]),
]


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scenarios(data):
    passes = defaultdict(list)
    for row in rows(data / "cruxeval_output.csv"):
        passes[row["system"]].append(int(row["passes"]))
    models = [fitted(counts, 10) for counts in passes.values()]
    tau = Counter()
    for row in rows(data / "tau_airline_trials.csv"):
        tau[row["case"]] += int(row["passed"])

    def any_model(rng, cases):
        return models[rng.integers(len(models))](rng, cases)

    def steady(rng, cases):
        return (rng.random(cases) < 0.8).astype(float)

    def scores(rng, cases):
        return rng.beta(6, 2, cases)

    def at(level):
        return lambda rng, cases: rng.beta(0.4 * level, 0.4 * (1 - level), cases)

    yield f"{len(models)} real models' noise, 400 cases", any_model, 400, {}
    for cases in (30, 100, 5000, 100_000):
        yield f"The same, {cases:,} cases", any_model, cases, {}
    yield "The same, a baseline of one run", any_model, 400, {"nights": 1}
    yield "The same, of one sample a case", any_model, 400, {"nights": 1, "repeats": 1}
    yield "The same, 20 nights promoted", any_model, 400, {"nights": 20}
    for points in (0.5, 1):
        yield f"The same, runs wander by {points:g} pt", any_model, 400, {"weather": points / 100}
    for nights in (1, 3):
        name = f"The same, runs wander by 1 pt, {nights} promoted"
        yield name, any_model, 400, {"weather": 0.01, "nights": nights}
    yield "The same, nightly tier", any_model, 400, {"tier": "nightly"}
    yield "The same, pr tier", any_model, 400, {"tier": "pr"}
    yield "No noise at all", steady, 400, {}
    yield "Every case passes 92% of tries", lambda rng, cases: np.full(cases, 0.92), 400, {}
    yield "Continuous scores", scores, 400, {"continuous": 10}
    yield "Continuous, a baseline of one run", scores, 400, {"continuous": 10, "nights": 1}
    yield "tau-bench airline, 50 tasks", fitted([*tau.values()], 4), 50, {}
    for level in (0.92, 0.97):
        for tier in ("pr", "merge", "nightly"):
            options = {"gates": WHOLE_CONFIG, "slices": 5, "tier": tier}
            yield f"Six gates, 150 cases at {level:.0%}, {tier}", at(level), 150, options


def study(rng, profile, cases, worlds, tier="merge", **options):
    runs = defaultdict(list)
    for _ in range(max(worlds // (1 + cases // 4000), 2)):
        world = World(rng, profile(rng, cases), **options)
        for shape in ("same",) * 8 + ("trade",) * 3 + HARMFUL:
            run = world.run(changed(world.truth, shape, rng), tier)
            outcome = run.verdict == "fail", run.verdict == "inconclusive", run.calls
            runs["drop" if shape in HARMFUL else shape].append(outcome)
    same, trade, drop = (np.mean(runs[kind], axis=0) for kind in ("same", "trade", "drop"))
    cells = [f"{len(runs['same']):,}", f"{same[0]:.1%}", f"{same[1]:.0%}", f"{same[2]:.0f}"]
    missed = 1 - drop[0] - drop[1]
    return [*cells, f"{trade[0]:.1%}", f"{drop[0]:.0%}", f"{missed:.0%}", f"{drop[2]:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--worlds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    print(
        "| World | Unchanged runs | Red | Inconclusive | Calls | Traded places: red "
        "| 5 points down: red | Passed | Calls |\n|---|" + "--:|" * 8
    )
    for name, profile, cases, options in scenarios(arguments.data):
        if arguments.only in name:
            rng = np.random.default_rng(arguments.seed)
            cells = study(rng, profile, cases, arguments.worlds, **options)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
