"""Simulated agents with a known truth, gated in memory by noslip's real schedule and gates."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import optimize, special

from noslip.baseline.file import Baseline
from noslip.baseline.score_text import write_runs
from noslip.baseline.state import BaselineState
from noslip.config.tiers import BUILT_IN
from noslip.core.records import USAGE_METRICS, Case, Metric
from noslip.core.results import CaseTable, RunRecord
from noslip.datasets.dataset import Dataset
from noslip.gates.gate_set import alpha_share
from noslip.gates.reference import Reference
from noslip.gates.regression import RegressionOptions
from noslip.planning.simulation import simulate
from noslip.promotion.window import add_run
from noslip.runner.suites.prepared import PreparedSuite

DROP = 0.05


def add_night(baseline, night, cases, evidence, metrics):
    table = CaseTable(
        ids=cases.ids,
        hashes=cases.hashes,
        slices=cases.slices,
        held_out=cases.held_out,
        now={},
        before={},
        evidence=evidence,
        graders={},
    )
    add_run(baseline, RunRecord(id=str(night), started="", tier="nightly"), table, metrics)


def fitted(passes, trials):
    """Draws of per-case pass rates from a beta-binomial fitted to passes out of `trials`."""
    passes = np.asarray(passes)

    def misfit(log_shape):
        a, b = np.exp(log_shape)
        return -(special.betaln(passes + a, trials - passes + b) - special.betaln(a, b)).sum()

    a, b = np.exp(optimize.minimize(misfit, [0, 0], method="Nelder-Mead").x)

    def draw(rng, cases):
        picked = rng.choice(passes, cases)
        return rng.beta(picked + a, trials - picked + b)

    return draw


def drain(truth, amount, order):
    """Take `amount` off the mean by emptying cases in the given order."""
    result, owed = truth.copy(), amount * len(truth)
    result[order] -= np.diff(np.minimum(np.cumsum(truth[order]), owed), prepend=0)
    return result.clip(0, 1)


def odds_shifted(truth, amount):
    """Every case's odds move by one factor, so the unsteady cases take most of the change."""
    logits = special.logit(truth.clip(1e-6, 1 - 1e-6))
    goal = np.clip(truth.mean() - amount, 1e-3, 1 - 1e-3)
    shift = optimize.brentq(lambda s: special.expit(logits - s).mean() - goal, -50, 50)
    return special.expit(logits - shift)


def changed(truth, shape, rng, amount=DROP):
    order = rng.permutation(len(truth))
    if shape == "same":
        return truth
    if shape == "spread":
        return truth * (1 - amount / truth.mean())
    if shape == "odds":
        return odds_shifted(truth, amount)
    if shape == "solid":  # only the steadiest cases break
        return drain(truth, amount, order[np.argsort(truth[order] < np.quantile(truth, 0.7))])
    gain = {"break": 0, "mixed": 0.02, "trade": 0.02, "upheaval": 0.06}[shape]
    gain = min(gain, (1 - truth[order[::-1][: len(order) // 2]]).sum() / len(truth))
    loss = gain + (amount if shape in ("break", "mixed") else 0)
    return 1 - drain(1 - drain(truth, loss, order), gain, order[::-1])


@dataclass
class World:
    rng: np.random.Generator
    truth: np.ndarray
    gates: list = field(default_factory=lambda: [RegressionOptions(metric="correct")])
    slices: int = 1
    nights: int = 7
    repeats: int = 3
    continuous: float = 0  # a beta's concentration; 0 means pass or fail
    run_sd: float = 0  # the standard deviation of a whole run's level

    def __post_init__(self):
        size = len(self.truth)
        cases = Dataset(Case(f"c{i:06}", i, slice=f"s{i % self.slices}") for i in range(size))
        names = {gate.metric for gate in self.gates} - USAGE_METRICS.keys()
        metrics = {name: Metric(name) for name in names} | {"latency": USAGE_METRICS["latency"]}
        baseline = Baseline(suite="world")
        for night in range(self.nights):
            scores = self.agent(self.truth, names)(np.repeat(np.arange(size), self.repeats))
            evidence = {name: write_runs(scores[name].reshape(size, -1)) for name in names}
            add_night(baseline, night, cases, evidence, metrics)
        self.names, self.past = names, Reference(baseline, cases.ids)
        self.suite = PreparedSuite("world", cases, metrics, self.gates, BaselineState(baseline))

    def agent(self, truth, names):
        rng = self.rng
        if self.run_sd:
            truth = odds_shifted(truth, rng.normal(0, self.run_sd))

        def draw(cases):
            level = truth[cases].clip(1e-9, 1 - 1e-9)
            if self.continuous:
                correct = rng.beta(level * self.continuous, (1 - level) * self.continuous)
            else:
                correct = (rng.random(len(cases)) < level).astype(float)
            others = {
                "no_card": np.ones(len(cases)),
                "grounded": (rng.random(len(cases)) < 0.95).astype(float),
            }
            scores = {name: others.get(name, correct) for name in names}
            return scores | {"latency": rng.lognormal(0, 0.4, len(cases))}

        return draw

    def run(self, truth, tier="merge"):
        gates = [gate for gate in self.gates if gate.tiers is None or tier in gate.tiers]
        draw, seed = self.agent(truth, self.names), int(self.rng.integers(2**31))
        suite, alpha = replace(self.suite, gates=gates), alpha_share(0.01, gates)
        return simulate(suite, BUILT_IN[tier], self.past, draw, alpha, seed)
