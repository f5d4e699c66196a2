"""The samples that an outage may have affected, although the agent gave an answer or crashed.

Their scores count towards a pass. A gate fails only if it would with these scores at their best.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from noslip.core.records import RETRIED
from noslip.core.text import plural
from noslip.gates.reference import Reference
from noslip.gates.score_matrix import ScoreMatrix
from noslip.stats.basics import Indices, Mask

_BEYOND_USUAL = 1.5  # times the baseline's share of samples in which an address failed
_MOST_REMEMBERED = 20
_RARE_SHARE = 0.02  # of the samples


class AffectedSamples(NamedTuple):
    samples: Mask
    commonest: str  # an address, and what went wrong

    def describe(self, cases: Indices | slice = slice(None)) -> str:
        count = plural(int(self.samples[cases].sum()), "sample")
        return f"In {count}, the agent could not get through to a service ({self.commonest})"


def affected_samples(
    matrix: ScoreMatrix, reference: Reference, *, include_retried: bool = False
) -> AffectedSamples | None:
    """Those with a failed call, unless it also fails in ordinary runs (as telemetry may)."""
    if not matrix.failed_calls:
        return None
    samples, problems, total = np.zeros_like(matrix.taken), Counter[str](), matrix.taken.sum()
    for key, failed in _failures(matrix).items():
        usual = _BEYOND_USUAL * reference.usual_failure_rate(key) * total
        if len(failed) > usual and (include_retried or key != RETRIED):
            samples[tuple(zip(*failed, strict=True))] = True
            problems.update(failed.values())
    return AffectedSamples(samples, problems.most_common(1)[0][0]) if problems else None


def failure_shares(matrix: ScoreMatrix) -> dict[str, float]:
    """The share of samples in which each address failed, for the baseline to store."""
    counts = Counter({key: len(failed) for key, failed in _failures(matrix).items()})
    total = int(matrix.taken.sum())
    return {key: round(n / total, 4) for key, n in counts.most_common(_MOST_REMEMBERED)}


def _failures(matrix: ScoreMatrix) -> dict[str, dict[tuple[int, int], str]]:
    """Addresses that few samples try, as with an agent that browses, count as one."""
    pooled: dict[str, dict[tuple[int, int], str]] = {}
    few = max(_RARE_SHARE * matrix.taken.sum(), 1)
    for key, failed in matrix.failed_calls.items():
        rare = len(failed) <= few and key != RETRIED
        pooled.setdefault("rare" if rare else key, {}).update(failed)
    return pooled
