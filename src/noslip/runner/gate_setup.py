"""Setting up a suite's gates, scoreboard and schedule for one tier."""

from dataclasses import dataclass

import numpy as np

from noslip.config.tiers import Tier
from noslip.gates.base import GateContext
from noslip.gates.gate_set import GateSet
from noslip.gates.never import NeverOptions
from noslip.gates.reference import Reference
from noslip.gates.score_matrix import ScoreMatrix
from noslip.runner.schedule import FullSchedule, SequentialSchedule
from noslip.runner.suite import PreparedSuite
from noslip.stats.basics import Floats, Mask

_TRIES_WHEN_SEQUENTIAL = 3  # what k means where `repeats` is only a limit
_NEW_CASES_SEEN = (
    30  # at least, within a tenth of the tier's samples: the headline gives their score
)


@dataclass(frozen=True)
class GateSetup:
    past: Reference
    gate_set: GateSet
    matrix: ScoreMatrix
    schedule: FullSchedule | SequentialSchedule
    quarantined: Mask


def set_up_gates(
    suite: PreparedSuite,
    tier: Tier,
    *,
    alpha: float,
    seed: int,
    repeats: int | None = None,
    past: Reference | None = None,
) -> GateSetup:
    """`alpha` is each gate's share. `repeats` overrides the tier's."""
    dataset, baseline_state = suite.dataset, suite.baseline_state
    past = past or Reference(baseline_state.baseline, dataset.ids, baseline_state.allowances)
    quarantined = np.array([case_id in baseline_state.quarantine for case_id in dataset.ids])
    available = suite.source.available
    recorded = None if available is None else np.array([available.get(i, 1) for i in dataset.ids])
    wanted = repeats or (tier.repeats if recorded is None else int(recorded.max()))
    k = min(wanted, _TRIES_WHEN_SEQUENTIAL) if tier.sequential else wanted
    gate_set = GateSet(
        suite.gates, suite.metrics, GateContext(dataset, past, k, alpha), quarantined
    )

    planned = most = np.full(len(dataset), max(wanted, gate_set.tries, suite.fewest_repeats))
    if recorded is not None:
        planned = most = np.minimum(planned, recorded)
    elif not tier.sequential and past.exists:
        most = np.maximum(planned, tier.max_repeats or 2 * planned)
    matrix = ScoreMatrix(suite.metrics, len(dataset), int(most.max()))
    schedule: FullSchedule | SequentialSchedule
    if tier.sequential:
        schedule = SequentialSchedule(
            gate_set,
            matrix,
            tier,
            most,
            strata=_strata(suite, past),
            pinned=_pinned(suite, tier, past, seed),
            observed=quarantined,
            every_case=any(isinstance(g, NeverOptions) and not g.tag for g in suite.gates),
            seed=seed,
        )
    else:
        schedule = FullSchedule(gate_set, matrix, planned, most, seed)
    return GateSetup(past, gate_set, matrix, schedule, quarantined)


def _strata(suite: PreparedSuite, past: Reference) -> Floats:
    """By slice, and within a slice by the baseline's score."""
    strata = np.zeros(len(suite.dataset))
    for number, cases in enumerate(suite.dataset.groups("slice").values(), 1):
        strata[cases] = 2 * number
    bounded = (suite.metrics[g.metric] for g in suite.gates if suite.metrics[g.metric].bounds)
    metric = next(bounded, None)
    expected = None if metric is None else past.expected(metric)
    return strata if expected is None else strata + np.nan_to_num(expected)


def _pinned(suite: PreparedSuite, tier: Tier, past: Reference, seed: int) -> Mask:
    tags = tier.pinned_tags
    tags += [gate.tag for gate in suite.gates if isinstance(gate, NeverOptions) and gate.tag]
    pinned = np.zeros(len(suite.dataset), bool)
    for tag in tags:
        pinned[suite.dataset.groups("tags").get(tag, [])] = True
    new = np.random.default_rng(seed).permutation(np.flatnonzero(past.new))
    room = tier.max_samples // 10 if tier.max_samples else _NEW_CASES_SEEN
    pinned[new[: min(_NEW_CASES_SEEN, room)]] = True
    return pinned
