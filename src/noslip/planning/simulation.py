"""Simulated runs: scores drawn from the baseline's forecast go through the real gates."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from noslip.config.tiers import Tier
from noslip.core.records import Metric
from noslip.core.results import GateResult, Verdict
from noslip.gates.reference import Reference
from noslip.gates.score_matrix import natural
from noslip.gates.verdict import evaluate
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.suites.prepared import PreparedSuite
from noslip.stats.basics import TINY, Floats, Indices
from noslip.stats.forecast import Forecast

Draw = Callable[[Indices], Mapping[str, Floats]]  # one score by metric for each listed case


class SimulatedRun(NamedTuple):
    verdict: Verdict
    gates: list[GateResult]
    waves: list[int]

    @property
    def calls(self) -> int:
        return sum(self.waves)


def simulate(
    suite: PreparedSuite, tier: Tier, reference: Reference, draw: Draw, alpha: float, seed: int
) -> SimulatedRun:
    evaluation, waves = SuiteEvaluation(suite, tier, alpha, seed, reference=reference), []
    matrix, schedule = evaluation.matrix, evaluation.schedule
    matrix.shown.update(part for metric in suite.metrics.values() for part in metric.reads)
    while wave := schedule.next_wave():
        waves.append(len(wave))
        matrix.taken[wave.cases, wave.repeats] = True
        for name, scores in draw(wave.cases).items():
            matrix.values[name][wave.cases, wave.repeats] = scores
    conclusion, gates = evaluate(evaluation.gate_set, matrix, schedule.stage)
    return SimulatedRun(conclusion.verdict, gates, waves)


def simulated_agent(
    forecasts: Mapping[Metric, Forecast],
    rng: np.random.Generator,
    worse: tuple[Metric, Indices, float] | None = None,
    perfect: Collection[str] = (),
) -> Draw:
    """`worse` gives a metric, the cases on which it falls, and by how much on average.

    The other `perfect` metrics always get full marks, as under a `never` gate they must.
    """
    means = {metric: _true_means(forecast, rng) for metric, forecast in forecasts.items()}
    if worse:
        metric, cases, size = worse
        level = means[metric][cases]
        kept = 1 - size / max(float(level.mean()), size) if metric.bounds else 1 + size
        means[metric][cases] = level * kept

    def draw(cases: Indices) -> dict[str, Floats]:
        return {
            metric.name: natural(metric, _samples(forecast, means[metric][cases], cases, rng))
            if metric.name not in perfect or (worse and worse[0] == metric)
            else natural(metric, np.ones(len(cases)))
            for metric, forecast in forecasts.items()
        }

    return draw


def _true_means(forecast: Forecast, rng: np.random.Generator) -> Floats:
    """Draw each case's true mean in one run from the baseline's posterior."""
    shift = rng.normal(0, np.sqrt(forecast.between_run_variance))
    if not forecast.bounded:
        return rng.normal(forecast.expected, np.sqrt(forecast.posterior_variance)) + shift
    level = _beta(forecast.expected, forecast.posterior_variance, rng)
    variance = level * (1 - level)  # between-run noise moves only the cases that vary
    return np.clip(level + shift * variance / max(float(variance.mean()), 0.01), 0, 1)


def _samples(forecast: Forecast, level: Floats, cases: Indices, rng: np.random.Generator) -> Floats:
    if not forecast.bounded:
        return rng.normal(level, np.sqrt(forecast.sample_variance[cases]))
    if forecast.pass_or_fail:
        return (rng.random(len(level)) < level).astype(float)
    return _beta(level, forecast.sample_variance[cases], rng)


def _beta(mean: Floats, variance: Floats, rng: np.random.Generator) -> Floats:
    mean = mean.clip(1e-9, 1 - 1e-9)
    concentration = np.clip(mean * (1 - mean) / (variance + TINY) - 1, 0.01, 1e9)
    return np.asarray(rng.beta(mean * concentration, (1 - mean) * concentration))
