"""Bayesian change point: where in a series of commits the pass rate stepped down.

Each case has a latent pass probability before the step, its level, and a change at the step. Both
are marginalised on a grid, so a case with few samples carries little weight. The kind of step (a
few cases broke, all fell a little, some gained) is marginalised as well. The result is a posterior,
so samples may be chosen adaptively.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from noslip.stats.basics import TINY, Floats

_LEVELS = np.array([0.003, 0.04, 0.15, 0.32, 0.5, 0.68, 0.82, 0.91, 0.96, 0.997])[:, None]
_PRIOR_COUNTS = np.array([2, *[0.5] * 8, 4])  # a Dirichlet prior on the levels
_EM_ROUNDS = 12

# The level after each change. The first is none.
_ODDS = np.array([1, 0.6, 0.35, 0.15, 0.04])  # a factor on the odds moves the middle levels most
_LOSSES = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 0.995])
_GAINS = np.array([0.5, 0.995])
_AFTER = np.hstack(
    [
        _LEVELS * _ODDS / (_LEVELS * _ODDS + 1 - _LEVELS),
        _LEVELS * (1 - _LOSSES),
        _LEVELS + (1 - _LEVELS) * _GAINS,
    ]
)
_BEFORE = np.broadcast_to(_LEVELS, _AFTER.shape)
_LOGS = np.log([_BEFORE, 1 - _BEFORE, _AFTER, 1 - _AFTER])


def _kinds_of_step() -> tuple[Floats, Floats]:
    """Each kind's probabilities of each change, and its log prior.

    A kind has one change for most cases, a share of cases that it hits hard, and a share that it
    improves. Half of all steps leave most cases as they were.
    """
    change = np.eye(_AFTER.shape[1])
    common, (half, broken, better, fixed) = change[: -len(_GAINS) - 1], change[-4:]
    degraded = change[len(_ODDS) - 2 : len(_ODDS)].mean(0)
    hit, gain = 0.15 * degraded + 0.15 * half + 0.7 * broken, 0.2 * better + 0.8 * fixed
    kinds = list(product(common, (0.004, 0.015, 0.05, 0.15, 0.45, 0.8), (0.002, 0.03, 0.19)))
    mixes = [(1 - hits - gains) * most + hits * hit + gains * gain for most, hits, gains in kinds]
    prior = np.array([len(common) - 1 if most[0] else 1 for most, _, _ in kinds])
    return np.array(mixes), np.log(prior / prior.sum())


_KINDS, _KIND_PRIOR = _kinds_of_step()


@dataclass(frozen=True)
class Posterior:
    gaps: Floats  # the probability that the step, if any, lies in each gap between sampled commits
    evidence: float  # the log Bayes factor of a step against none
    fall: Floats  # each case's expected fall at the step
    signal: Floats  # what one sample of each case tells about its side of the step, as z squared


class StepModel:
    """For one range of commits. Each fit refines the distribution of the cases' levels."""

    def __init__(self) -> None:
        self._levels: Floats = _level_distribution(np.zeros(len(_LEVELS)))
        self._rounds = _EM_ROUNDS

    def fit(self, passes: Floats, samples: Floats, widths: Floats) -> Posterior:
        """The counts are by case and sampled commit, and `widths` are the commits in each gap."""
        # Most cases have the same few samples, so each pattern is worked out once.
        patterns, of_case, copies = _distinct(np.stack([passes, samples - passes], -1))
        running, seen = patterns.cumsum(1), patterns.sum((1, 2))
        sides = np.concatenate([running[:, :-1], running[:, -1:] - running[:, :-1]], -1)
        logs = np.tensordot(sides, _LOGS, 1)  # by pattern, gap, level and change
        likelihood = np.exp(logs - logs.max((1, 2, 3), keepdims=True)) + TINY
        prior = _KIND_PRIOR + np.log(widths / widths.sum())[:, None]
        copies = copies * (seen > 0)

        for _ in range(self._rounds):  # of expectation-maximisation
            joint = likelihood * self._levels[:, None]
            by_kind = joint.sum(2) @ _KINDS.T  # by pattern, gap and kind
            log_odds = np.tensordot(copies, np.log(by_kind), 1) + prior
            total = float(np.logaddexp.reduce(log_odds.ravel()))
            probabilities = np.exp(log_odds - total)
            posterior = np.einsum("pglc,pgc->plc", joint, (probabilities / by_kind) @ _KINDS)
            self._levels = _level_distribution(copies @ posterior.sum(2))
        self._rounds = 1

        before, after = np.tensordot(posterior, _BEFORE), np.tensordot(posterior, _AFTER)
        fall, middle = before - after, (before + after) / 2
        signal = fall**2 / (middle * (1 - middle))
        evidence = total - self._without_step(likelihood[:, 0, :, 0], copies)
        return Posterior(probabilities.sum(1), evidence, fall[of_case], signal[of_case])

    def _without_step(self, likelihood: Floats, copies: Floats) -> float:
        """The log likelihood of no change, maximised over the distribution of levels."""
        levels = self._levels
        for _ in range(2 * _EM_ROUNDS):
            levels = _level_distribution(levels * ((copies / (likelihood @ levels)) @ likelihood))
        return float(copies @ np.log(likelihood @ levels))


def _level_distribution(cases: Floats) -> Floats:
    counts: Floats = cases + _PRIOR_COUNTS
    return counts / float(counts.sum())


def _distinct(rows: Floats) -> tuple[Floats, list[int], Floats]:
    places: dict[bytes, int] = {}
    index = [places.setdefault(row.tobytes(), len(places)) for row in rows]
    _, first, copies = np.unique(index, return_index=True, return_counts=True)
    return rows[first], index, copies.astype(float)
