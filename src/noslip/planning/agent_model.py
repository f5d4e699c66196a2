"""Agents that the baseline could have come from, to simulate a tier on."""

from collections.abc import Collection, Mapping

import numpy as np

from noslip.core.records import Metric
from noslip.gates.score_matrix import natural
from noslip.planning.simulation import Draw
from noslip.stats.basics import TINY, Floats, Indices
from noslip.stats.forecast import Forecast


def simulated_agent(
    forecasts: Mapping[Metric, Forecast],
    rng: np.random.Generator,
    worse: tuple[Metric, Indices, float] | None = None,
    perfect: Collection[str] = (),
) -> Draw:
    """`worse` gives a metric, the cases on which it falls, and by how much on average.

    The other `perfect` metrics always get full marks, as under a `never` gate they must.
    """
    truths = {metric: _truth(forecast, rng) for metric, forecast in forecasts.items()}
    if worse:
        metric, cases, size = worse
        level = truths[metric][cases]
        kept = 1 - size / max(float(level.mean()), size) if metric.bounds else 1 + size
        truths[metric][cases] = level * kept

    def draw(cases: Indices) -> dict[str, Floats]:
        return {
            metric.name: natural(metric, _samples(forecast, truths[metric][cases], cases, rng))
            if metric.name not in perfect or (worse and worse[0] == metric)
            else natural(metric, np.ones(len(cases)))
            for metric, forecast in forecasts.items()
        }

    return draw


def _truth(forecast: Forecast, rng: np.random.Generator) -> Floats:
    """Each case's real level on one night, given what the baseline saw."""
    night = rng.normal(0, np.sqrt(forecast.between_run_variance))
    if not forecast.bounded:
        return rng.normal(forecast.expected, np.sqrt(forecast.posterior_variance)) + night
    level = _beta(forecast.expected, forecast.posterior_variance, rng)
    unsteady = level * (1 - level)  # a night moves the cases that can move
    return np.clip(level + night * unsteady / max(float(unsteady.mean()), 0.01), 0, 1)


def _samples(forecast: Forecast, level: Floats, cases: Indices, rng: np.random.Generator) -> Floats:
    if not forecast.bounded:
        return rng.normal(level, np.sqrt(forecast.sample_variance[cases]))
    if forecast.pass_or_fail:
        return (rng.random(len(level)) < level).astype(float)
    return _beta(level, forecast.sample_variance[cases], rng)


def _beta(mean: Floats, variance: Floats, rng: np.random.Generator) -> Floats:
    mean = mean.clip(1e-9, 1 - 1e-9)
    strength = np.clip(mean * (1 - mean) / (variance + TINY) - 1, 0.01, 1e9)
    return np.asarray(rng.beta(mean * strength, (1 - mean) * strength))
