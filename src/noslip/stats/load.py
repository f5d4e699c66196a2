"""How far a provider's load moves the latency of whole runs."""

import math
from collections.abc import Sequence

import numpy as np

from noslip.stats.basics import upper_tail

# Standard deviations of the log of a run's mean latency. Real agents' lie between these two.
_LEAST_SPREAD, _MOST_SPREAD = 0.02, 0.32


def p_of_load(ratio: float, run_means: Sequence[float], reference_runs: float) -> float:
    """The chance that load alone makes a run `ratio` times as slow as the reference.

    Student's t on the runs' own spread holds however much they vary, but says little on two or
    three runs. The most that real runs vary then bounds it.
    """
    if ratio <= 1:
        return 1.0
    distance = math.log(ratio) / math.sqrt(1 + 1 / reference_runs)
    p = upper_tail(distance / _MOST_SPREAD)
    if len(logs := np.log([abs(mean) for mean in run_means if mean])) < 2:
        return p
    from scipy.special import stdtr

    spread = max(float(logs.std(ddof=1)), _LEAST_SPREAD)
    return min(p, float(stdtr(len(logs) - 1, -distance / spread)))
