"""How far a provider's load moves the latency of whole runs."""

import math
from collections.abc import Sequence

import numpy as np

from noslip.stats.basics import TINY, upper_tail
from noslip.stats.forecast import Forecast

# Standard deviations of the log of a run's mean latency. Real agents' lie from 2% to 32%.
_USUAL_SPREAD, _MOST_SPREAD = 0.16, 0.32
_PRIOR_RUNS = 0.5  # at the usual spread, so that a few runs that agree by luck prove little
_FEWEST_RUNS, _RUNS_FOR_TREND = 3, 5
_BOUND_SHARE = 0.25  # of the level, once Student's t has a say


def p_of_load(ratio: float, reference: Forecast, run_means: Sequence[float]) -> float:
    """The chance that load alone makes a run `ratio` times as slow as the reference.

    Student's t on the runs' own spread holds however much they vary, but says little on few
    runs. The most that real runs vary then bounds it.
    """
    if ratio <= 1:
        return 1.0
    distance = math.log(ratio) / math.sqrt(1 + 1 / float(reference.runs.max()))
    # Load that moves whole runs also shows between the samples of one case, if it has several.
    means, noise = reference.mean[reference.known], reference.noise[reference.known]
    variance = noise.mean() if (reference.n > 1).any() else means.var()
    relative = math.sqrt(variance) / (abs(float(means.mean())) + TINY)
    p = upper_tail(distance / min(max(2 * relative, _USUAL_SPREAD), _MOST_SPREAD))
    if len(logs := np.log([abs(mean) for mean in run_means if mean])) < _FEWEST_RUNS:
        return p
    from scipy.special import stdtr

    degree = int(len(logs) >= _RUNS_FOR_TREND)  # about a line, so that a ramp is not taken for load
    time = np.arange(len(logs))
    residuals = logs - np.polyval(np.polyfit(time, logs, degree), time)
    freedom = len(logs) - 1 - degree + _PRIOR_RUNS
    spread = math.sqrt((residuals @ residuals + _PRIOR_RUNS * _USUAL_SPREAD**2) / freedom)
    return min(float(stdtr(freedom, -distance / spread)), p / _BOUND_SHARE)
