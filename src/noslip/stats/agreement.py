"""How well a judge agrees with people, and its pass rate corrected for its errors.

Verdicts come as a matrix: a row for each case, and a column for each order in which the judge saw
it. The case is the unit, so asking twice never narrows an interval as twice the cases would.
"""

import math
from typing import NamedTuple

import numpy as np

from noslip.stats.basics import TINY, Z95, Floats, Indices
from noslip.stats.level import wilson

# As in Agresti and Coull's interval: allow for errors that a small labelled set did not show.
_UNSEEN_ERRORS = 2


class Figure(NamedTuple):
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float


def share(hits: Floats) -> Figure:
    """The mean of each case's share of hits. With one verdict a case, the interval is Wilson's."""
    mean, variance = float(hits.mean()), float(hits.var())
    effective_n = len(hits) * min(mean * (1 - mean) / variance, 2) if variance > TINY else len(hits)
    return Figure(mean, *wilson(mean, effective_n))


def kappa(human: Indices, judge: Indices) -> Figure | None:
    """Cohen's kappa on label codes. None when both sides only ever gave one and the same label."""
    labels = int(max(human.max(), judge.max())) + 1
    by_human = np.bincount(human, minlength=labels) / human.size
    by_judge = np.bincount(judge.ravel(), minlength=labels) / judge.size
    chance = (1 - by_judge[human]) + (1 - by_human[judge]).mean(1)
    return _chance_corrected((judge != human[:, None]).mean(1), chance)


def weighted_kappa(human: Floats, judge: Floats) -> Figure | None:
    """Kappa with quadratic weights, for a scale: a near miss counts for less than a far one."""
    span = float(max(human.max(), judge.max()) - min(human.min(), judge.min()))
    if not span:
        return None
    human, judge = human / span, judge / span
    chance = (human - judge.mean()) ** 2 + judge.var()
    chance += ((judge - human.mean()) ** 2).mean(1) + human.var()
    return _chance_corrected(((judge - human[:, None]) ** 2).mean(1), chance)


def _chance_corrected(distance: Floats, chance: Floats) -> Figure | None:
    """One less the ratio of the disagreement seen to that of two independent raters.

    `chance` adds up, for each case, how far each of its two labels is from the other side's labels
    at large. The variance is the delta method's; it enters through Wilson's interval on the
    disagreement, so that a short run of agreement does not look like certainty.
    """
    seen, expected, cases = float(distance.mean()), float(chance.mean()) / 2, len(distance)
    if expected < 1e-12:
        return None
    variance = float((distance - seen * chance / expected).var()) / cases
    effective_n = seen * (1 - seen) / variance if variance > 1e-15 and seen < 1 else cases
    low, high = wilson(seen, effective_n)
    value = round(1 - seen / expected, 12) + 0.0  # so that zero is exact and has no minus sign
    return Figure(value, max(1 - high / expected, -1.0), 1 - low / expected)


def ranks(values: Floats) -> Floats:
    """Ties share the mean of their ranks."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    middles: Floats = np.cumsum(counts) - (counts - 1) / 2
    return middles[codes]


def spearman(left: Floats, right: Floats) -> Figure | None:
    return _correlation(ranks(left), ranks(right), groups=1)


def spearman_within(left: Floats, right: Floats, groups: Floats) -> Figure | None:
    """The rank correlation that remains among cases of the same group."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    left, right = (r - (np.bincount(codes, r) / counts)[codes] for r in (ranks(left), ranks(right)))
    return _correlation(left, right, len(counts))


def _correlation(left: Floats, right: Floats, groups: int) -> Figure | None:
    dof = len(left) - 2 - groups
    if dof < 1 or min(left.std(), right.std()) < 1e-9:
        return None
    value = float(np.corrcoef(left, right)[0, 1])
    # Fisher's transform, with Bonett and Wright's variance for ranks.
    centre = math.atanh(min(max(value, -1 + 1e-12), 1 - 1e-12))
    error = math.sqrt((1 + value**2 / 2) / dof)
    if groups > 1 and abs(value) > 1e-9:
        # Within groups, a good judge's score varies on a few cases only, which dominate the error.
        products = left * right
        error = max(error, abs(centre) * float(np.linalg.norm(products) / abs(products.sum())))
    margin = Z95 * error
    return Figure(value, math.tanh(centre - margin), math.tanh(centre + margin))


def paired_difference(left: Floats, right: Floats) -> Figure:
    """How much higher `left` is on the same cases, both being scores in 0..1."""
    gaps = left - right
    mean, margin = float(gaps.mean()), Z95 * math.sqrt(_variance_of_mean(gaps))
    return Figure(mean, max(mean - margin, -1.0), min(mean + margin, 1.0))


def prediction_powered(human: Floats, judged: Floats, unlabelled: Floats) -> Figure:
    """The mean that people would give, from many judged cases and a few with both scores (0..1).

    The judge's mean is corrected by its error on the labelled cases. Its weight is tuned as in
    PPI++, so that a useless judge leaves the labelled cases' own mean.
    """
    judge_variance = float(np.concatenate([judged, unlabelled]).var())
    covariance = float(((human - human.mean()) * (judged - judged.mean())).mean())
    slope = covariance / (judge_variance * (1 + len(human) / len(unlabelled)) + TINY)
    weight = min(max(slope, 0.0), 1.0)
    errors = human - weight * judged
    mean = min(max(weight * float(unlabelled.mean()) + float(errors.mean()), 0.0), 1.0)
    variance = _variance_of_mean(errors) + weight**2 * float(unlabelled.var()) / len(unlabelled)
    margin = Z95 * math.sqrt(variance)
    return Figure(mean, max(mean - margin, 0.0), min(mean + margin, 1.0))


def _variance_of_mean(values: Floats) -> float:
    return float(values.var()) / len(values) + _UNSEEN_ERRORS / len(values) ** 2
