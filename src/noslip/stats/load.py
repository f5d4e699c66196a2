"""How far a provider's load moves the latency of whole runs."""

import math
from collections.abc import Sequence

import numpy as np

from noslip.stats.basics import TINY, upper_tail
from noslip.stats.forecast import Forecast

# Standard deviations of the log of a run's mean latency. Real agents' lie from 2% to 32%.
_USUAL_SD, _MAX_SD = 0.16, 0.32
_PRIOR_RUNS = 0.5  # at the usual deviation, so that a few runs that agree by chance prove little
_MIN_RUNS, _RUNS_FOR_TREND = 3, 5
_BOUND_SHARE = 0.25  # of alpha, for the bound from `_MAX_SD` when Student's t is used too


def p_of_load(ratio: float, reference: Forecast, run_means: Sequence[float]) -> float:
    """The probability that load alone makes a run `ratio` times as slow as the reference.

    Student's t on the runs' own variance is always valid, but has little power on few runs. A
    normal test with the largest variance seen in real agents then bounds the p-value.
    """
    if ratio <= 1:
        return 1.0
    distance = math.log(ratio) / math.sqrt(1 + 1 / float(reference.runs.max()))
    # Load that moves whole runs also shows between the samples of one case, if it has several.
    means, noise = reference.mean[reference.known], reference.sample_variance[reference.known]
    variance = noise.mean() if (reference.n > 1).any() else means.var()
    relative = math.sqrt(variance) / (abs(float(means.mean())) + TINY)
    p = upper_tail(distance / min(max(2 * relative, _USUAL_SD), _MAX_SD))
    if len(logs := np.log([abs(mean) for mean in run_means if mean])) < _MIN_RUNS:
        return p
    from scipy.special import stdtr

    degree = int(len(logs) >= _RUNS_FOR_TREND)  # detrended, so that a ramp is not taken for load
    time = np.arange(len(logs))
    residuals = logs - np.polyval(np.polyfit(time, logs, degree), time)
    dof = len(logs) - 1 - degree + _PRIOR_RUNS
    sd = math.sqrt((residuals @ residuals + _PRIOR_RUNS * _USUAL_SD**2) / dof)
    return min(float(stdtr(dof, -distance / sd)), p / _BOUND_SHARE)
