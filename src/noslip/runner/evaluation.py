"""A suite's gates in one run: the scores so far, and the schedule that asks for more."""

import numpy as np

from noslip.config.tiers import Tier
from noslip.core.records import Sample
from noslip.gates.base import GateContext
from noslip.gates.gate_set import GateSet
from noslip.gates.never import NeverOptions
from noslip.gates.reference import Reference
from noslip.gates.score_matrix import ScoreMatrix
from noslip.runner.results.run_totals import RunTotals
from noslip.runner.sampling.schedule import FullSchedule, SequentialSchedule
from noslip.runner.suites.prepared import PreparedSuite
from noslip.stats.basics import Floats, Mask

_TRIES_WHEN_SEQUENTIAL = 3  # the default k of pass@k in a tier that samples until decided
# New cases that are always sampled, up to a tenth of the tier's samples: the headline scores them.
_NEW_CASES_SEEN = 30


class SuiteEvaluation:
    def __init__(
        self,
        suite: PreparedSuite,
        tier: Tier,
        alpha: float,
        seed: int = 0,
        repeats: int | None = None,
        reference: Reference | None = None,
    ) -> None:
        """`alpha` is each gate's share. `repeats` overrides the tier's."""
        dataset, state = suite.dataset, suite.baseline_state
        self.suite, self.tier, self.totals = suite, tier, RunTotals()
        self.reference = reference or Reference(state.baseline, dataset.ids, state.allowances)
        self.quarantined: Mask = np.array([case_id in state.quarantine for case_id in dataset.ids])
        recorded = None
        if suite.available is not None:
            recorded = np.array([suite.available.get(case_id, 1) for case_id in dataset.ids])
        wanted = repeats or (tier.repeats if recorded is None else int(recorded.max()))
        k = min(wanted, _TRIES_WHEN_SEQUENTIAL) if tier.sequential else wanted
        context = GateContext(dataset, self.reference, k, alpha)
        self.gate_set = GateSet(suite.gates, suite.metrics, context, self.quarantined)

        wanted = max(wanted, self.gate_set.tries, suite.fewest_repeats)
        planned = most = np.full(len(dataset), wanted)
        if recorded is not None:
            planned = most = np.minimum(planned, recorded)
        elif not tier.sequential and self.reference.exists:
            most = np.maximum(planned, tier.max_repeats or 2 * planned)
        self.matrix = ScoreMatrix(suite.metrics, len(dataset), int(most.max()))
        self.schedule: FullSchedule | SequentialSchedule
        if tier.sequential:
            self.schedule = SequentialSchedule(
                self.gate_set,
                self.matrix,
                tier,
                most,
                strata=_strata(suite, self.reference),
                pinned=_pinned(suite, tier, self.reference, seed),
                observed=self.quarantined,
                every_case=any(isinstance(g, NeverOptions) and not g.tag for g in suite.gates),
                seed=seed,
            )
        else:
            self.schedule = FullSchedule(self.gate_set, self.matrix, planned, most, seed)

    def add(self, position: int, sample: Sample, stored: Sample) -> None:
        """`stored` is the sample without what must not be shown."""
        self.matrix.add(position, stored)
        if self.suite.dataset.held_out[position]:  # its trace is not stored
            self.matrix.shown |= sample.output.shown()


def _strata(suite: PreparedSuite, reference: Reference) -> Floats:
    """By slice, and within a slice by the baseline's score."""
    strata = np.zeros(len(suite.dataset))
    for number, cases in enumerate(suite.dataset.groups("slice").values(), 1):
        strata[cases] = 2 * number
    bounded = (suite.metrics[g.metric] for g in suite.gates if suite.metrics[g.metric].bounds)
    metric = next(bounded, None)
    expected = None if metric is None else reference.expected(metric)
    return strata if expected is None else strata + np.nan_to_num(expected)


def _pinned(suite: PreparedSuite, tier: Tier, reference: Reference, seed: int) -> Mask:
    tags = tier.pinned_tags
    tags += [gate.tag for gate in suite.gates if isinstance(gate, NeverOptions) and gate.tag]
    pinned = np.zeros(len(suite.dataset), bool)
    for tag in tags:
        pinned[suite.dataset.groups("tags").get(tag, [])] = True
    new = np.random.default_rng(seed).permutation(np.flatnonzero(reference.new))
    room = tier.max_samples // 10 if tier.max_samples else _NEW_CASES_SEEN
    pinned[new[: min(_NEW_CASES_SEEN, room)]] = True
    return pinned
