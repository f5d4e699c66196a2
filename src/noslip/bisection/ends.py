"""Is BAD worse than GOOD at all? The suite's regression gates say, with GOOD as their baseline.

Both ends are sampled alike, afresh and alternately, so that a provider's drift is not blamed on a
commit. The test is group sequential: a few sizes set beforehand, each with a share of alpha.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from noslip.bisection.probes import Probes
from noslip.core.records import Metric
from noslip.core.results import GateResult, Verdict
from noslip.datasets.dataset import Dataset
from noslip.gates.base import GateContext, Stage
from noslip.gates.coverage import unseen_trace
from noslip.gates.gate_set import GateSet, alpha_share
from noslip.gates.reference import ConcurrentControl
from noslip.gates.regression import RegressionOptions
from noslip.gates.score_matrix import ScoreMatrix, outcomes
from noslip.gates.verdict import roll_up
from noslip.stats.aggregate import Tries
from noslip.stats.basics import Floats, Indices, Mask, Moments

# Each look's size and its share of alpha. A size of 1 is 1/detect^2 observations at each end, where
# fair coin tosses would have a standard error of 0.7 detect. Looks at growing data are correlated,
# so shares that add up to more than 1 still spend less than alpha.
_LOOKS = {0.5: 0.1, 1: 0.2, 1.5: 0.2, 2: 0.2, 3: 0.2, 4: 0.15, 6: 0.1, 8: 0.1}
_MIN_UNIT = 200  # observations in a size of 1: the search uses only cases sampled at the ends
# Shares of alpha for retests of the cases that differ, each with one more observation of them.
_RETESTS, _RETEST_AT_SIZE = (0.05, 0.1, 0.05), 1
_MAX_DIFFERING = 1 / 3  # of the cases; beyond it a retest saves nothing
_MAX_OBSERVATIONS = 24  # of one case
_ALTERNATE_AFTER = 200  # samples at one end, before the other gets the same
_TRIES = 3  # what k means in a gate's `aggregate`


@dataclass(frozen=True)
class Loss:
    """What got worse: one metric, on the whole suite or on one group of its cases."""

    metric: Metric
    tries: Tries | None
    cases: Indices
    size: float  # as a share of the score's range, or of a quantity's level at GOOD

    def values(self, matrix: ScoreMatrix) -> Floats:
        return outcomes(self.metric, matrix.values[self.metric.name], self.tries)


@dataclass(frozen=True)
class Ends:
    verdict: Verdict
    gates: list[GateResult]  # the one that decided comes first
    loss: Loss | None = None


@dataclass(frozen=True)
class EndGates:
    """The suite's regression gates, applied to BAD's scores with GOOD's as a concurrent control."""

    dataset: Dataset
    metrics: Mapping[str, Metric]
    gates: Sequence[RegressionOptions]
    quarantined: Mask
    alpha: float = 0.01

    def compare(
        self, gates: Sequence[RegressionOptions], good: ScoreMatrix, bad: ScoreMatrix, share: float
    ) -> Ends:
        """`gates` are the suite's or rescaled copies, and `share` is this look's part of alpha."""
        control = ConcurrentControl(good, self.dataset.ids, name="GOOD")
        context = GateContext(self.dataset, control, _TRIES, alpha_share(self.alpha, self.gates))
        gate_set = GateSet(gates, self.metrics, context, self.quarantined)
        found = (self._if_traced(r, good, bad) for r in gate_set.results(bad, Stage(share=share)))
        results = [r for r in found if r.blocking or r.cause == "not_applicable"]
        if all(result.verdict == "skipped" for result in results):
            return Ends("skipped", results)
        verdict = roll_up(results).verdict
        # Unlike a report, the search prefers the whole suite to a slice: it has more cases to use.
        results.sort(
            key=lambda r: (r.counts_as != verdict, r.by is not None, -abs(r.estimate or 0))
        )
        return Ends(verdict, results, self.loss(results[0]) if verdict == "fail" else None)

    def _if_traced(self, result: GateResult, good: ScoreMatrix, bad: ScoreMatrix) -> GateResult:
        """The gates check only that BAD's trace can be seen, and GOOD's matters as much."""
        for end, matrix in (("BAD", bad), ("GOOD", good)):
            if unseen := unseen_trace(self.metrics[result.metric], matrix):
                fields = unseen._replace(reason=f"At {end}: {unseen.reason}")._asdict()
                fields |= {key: getattr(result, key) for key in ("type", "metric", "slice", "by")}
                return GateResult(**fields)
        return result

    def loss(self, result: GateResult) -> Loss:
        dataset, metric, by = self.dataset, self.metrics[result.metric], result.by
        members = dataset.groups(by)[result.slice or ""] if by else range(len(dataset))
        cases = np.array([case for case in members if not self.quarantined[case]])
        named = [gate for gate in self.gates if (gate.metric, gate.by) == (result.metric, by)]
        tries = next((t for g in named if (t := g.tries(_TRIES))), None) if result.measure else None
        change = result.estimate or 0.0
        return Loss(metric, tries, cases, -change if metric.higher_is_better else change)


class EndSampler:
    def __init__(self, probes: Probes, suite: EndGates) -> None:
        self._probes, self._suite = probes, suite
        self._metrics = {gate.metric: suite.metrics[gate.metric] for gate in suite.gates}
        self._block = max(tries.k if (tries := g.tries(_TRIES)) else 1 for g in suite.gates)
        self._due = np.zeros(probes.cases, int)  # samples of each case, at the current look

    async def compare(self, seed: int) -> Ends:
        suite, dataset = self._suite, self._suite.dataset
        order = np.random.default_rng(seed).permutation(np.flatnonzero(~suite.quarantined))
        units = (len(dataset) / g.smallest_group(dataset) / g.to_detect**2 for g in suite.gates)
        unit, most, done = max(_MIN_UNIT, *units), _MAX_OBSERVATIONS * len(order), 0
        # The user has reason to think that there is a loss, so an early pass must rule out more.
        strict = [replace(gate, detect=gate.to_detect / 2) for gate in suite.gates]
        for size, share in _LOOKS.items():
            observations = min(round(size * unit), most)
            np.add.at(self._due, order[np.arange(done, observations) % len(order)], self._block)
            done = observations
            await self._sample(np.maximum(self._due - self._probes.asked(0), 0))
            good, bad = self._matrices()
            ends = suite.compare(strict, good, bad, share)
            settled = ("pass", "skipped") if done >= len(order) else ("pass",)
            open_gates = (g for g in ends.gates if g.verdict not in settled)
            if ends.verdict == "fail" or all(g.cause == "unseen_trace" for g in open_gates):
                return ends
            if size == _RETEST_AT_SIZE and (found := await self._retest_differing(ends)):
                return found
        return suite.compare(suite.gates, good, bad, share)

    async def _sample(self, counts: Indices) -> None:
        cases = np.repeat(np.arange(len(counts)), counts)
        for start in range(0, len(cases), _ALTERNATE_AFTER):
            for end in (0, self._probes.last):
                await self._probes.take(end, cases[start : start + _ALTERNATE_AFTER])

    async def _retest_differing(self, overall: Ends) -> Ends | None:
        """When a few cases broke, fresh samples of those that differed prove it cheaply.

        Cases that rose count like cases that fell, so that gains and losses still cancel.
        The loss on them must reach `min_effect` of all the cases, as the suite's estimate must.
        """
        whole = {r.metric: r for r in overall.gates if r.by is None and r.estimate is not None}
        suspects = [
            (loss.size / gate.to_detect, gate, loss)
            for gate in self._suite.gates
            if gate.by is None and gate.metric in whole
            if (loss := self._suite.loss(whole[gate.metric])).metric.bounds
            and loss.size >= max(gate.min_effect, gate.to_detect / 4)
        ]
        if not suspects:
            return None
        _, gate, loss = max(suspects, key=lambda suspect: suspect[0])
        before, after = (Moments.of(loss.values(matrix)) for matrix in self._matrices())
        compared = (before.n > 0) & (after.n > 0)
        differing = compared & (before.mean != after.mean)
        if (part := differing.sum() / compared.sum()) > _MAX_DIFFERING:
            return None
        scaled = replace(gate, min_effect=gate.min_effect / part, detect=gate.to_detect / part)
        since = self._probes.asked(0)
        for share in _RETESTS:
            await self._sample(differing * self._block)
            good, bad = self._matrices(since)
            (retest,) = self._suite.compare([scaled], good, bad, share).gates
            if retest.verdict == "fail":
                return Ends("fail", [_confirmed(whole[gate.metric], retest, loss.metric)], loss)
            if -(retest.estimate or 0.0) < scaled.min_effect:
                break
        return None

    def _matrices(self, since: Indices | None = None) -> list[ScoreMatrix]:
        """A look leaves out retest samples that are not yet due: they would dilute the drop."""
        until, ends = self._due if since is None else None, (0, self._probes.last)
        return [self._probes.matrix(end, self._metrics, since, until) for end in ends]


def _confirmed(overall: GateResult, retest: GateResult, metric: Metric) -> GateResult:
    reason = (
        f"Down about {metric.show_change(-(overall.estimate or 0.0))} from GOOD's "
        f"{metric.show(overall.baseline or 0.0)}. Fresh samples of the {retest.cases} cases that "
        "differed show a loss that noise does not explain."
    )
    return replace(overall, verdict="fail", cause="drop", reason=reason)
