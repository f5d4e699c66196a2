"""Is BAD worse than GOOD at all? The suite's regression gates say, with GOOD as their baseline.

Both ends are sampled alike, afresh and by turns, so that a provider's drift is not laid on a
commit. The gates look at a few sizes that are set beforehand, and each has its share of alpha.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from noslip.baseline.file import Baseline, CaseRecord
from noslip.baseline.score_text import write_runs
from noslip.bisection.probes import Probes
from noslip.core.records import Metric
from noslip.core.results import GateResult, ReferenceName, Verdict
from noslip.datasets.dataset import Dataset
from noslip.gates.base import GateContext, Stage
from noslip.gates.coverage import unseen_trace
from noslip.gates.gate_set import GateSet, alpha_share
from noslip.gates.reference import Reference
from noslip.gates.regression import RegressionOptions
from noslip.gates.score_matrix import ScoreMatrix, oriented
from noslip.gates.verdict import roll_up
from noslip.stats.aggregate import Tries
from noslip.stats.basics import Floats, Indices, Mask, Moments
from noslip.stats.forecast import Forecast

# Each look's size and its share of alpha. A size of 1 is 1/detect^2 visits at each end, where
# pure coin tosses would have an error of 0.7 detect. Looks at growing data overlap, so shares that
# add up to more than 1 still spend less than alpha.
_LOOKS = {0.5: 0.1, 1: 0.2, 1.5: 0.2, 2: 0.2, 3: 0.2, 4: 0.15, 6: 0.1, 8: 0.1}
_LEAST_UNIT = 200  # the search knows only the cases that the ends have seen
_CLOSE_LOOKS = (0.05, 0.1, 0.05)  # at the cases that differ: each is one more visit
_CLOSE_LOOK_AT = 1
_MOST_DIFFERING = 1 / 3  # of the cases; beyond it a close look saves nothing
_MOST_VISITS = 24  # of one case
_TURN = 200  # samples at one end, before the other gets the same
_TRIES = 3  # what k means in a gate's `aggregate`


@dataclass(frozen=True)
class BisectRuler:
    """What is measured, and how. It is the same at every commit."""

    dataset: Dataset
    metrics: Mapping[str, Metric]
    gates: Sequence[RegressionOptions]
    quarantined: Mask
    alpha: float = 0.01


@dataclass(frozen=True)
class Loss:
    """What got worse: one metric, on the whole suite or on one group of its cases."""

    metric: Metric
    tries: Tries | None
    cases: Indices
    size: float  # as a share of the score's range, or of a quantity's level at GOOD

    def values(self, matrix: ScoreMatrix) -> Floats:
        values = oriented(self.metric, matrix.values[self.metric.name])
        return self.tries.blocks(values) if self.tries else values


@dataclass(frozen=True)
class Ends:
    verdict: Verdict
    gates: list[GateResult]  # the one that decided comes first
    loss: Loss | None = None


async def compare_ends(probes: Probes, ruler: BisectRuler, seed: int) -> Ends:
    return await _Comparison(probes, ruler).run(seed)


class _SameNight(Reference):
    """A gate allows for scores that wander from night to night. The two ends share one night.

    Timing is left its allowance, since it wanders from minute to minute.
    """

    allows_for_load = False

    def __init__(self, baseline: Baseline, ids: Sequence[str]) -> None:
        super().__init__(baseline, ids)
        self.new[:] = False  # a case that GOOD has not run yet, BAD has not either

    def usual_failures(self, key: str) -> float:
        return 1.0  # an outage hits both ends alike, so it excuses neither

    def forecasts(
        self, metric: Metric, tries: Tries | None = None
    ) -> dict[ReferenceName, Forecast]:
        found = super().forecasts(metric, tries)
        if metric.name == "latency":
            return found
        return {
            k: dataclasses.replace(past, night=0.0, night_doubt=0.0) for k, past in found.items()
        }


class _Comparison:
    def __init__(self, probes: Probes, ruler: BisectRuler) -> None:
        self._probes, self._ruler = probes, ruler
        self._metrics = {gate.metric: ruler.metrics[gate.metric] for gate in ruler.gates}
        self._block = max(tries.k if (tries := g.tries(_TRIES)) else 1 for g in ruler.gates)
        self._due = np.zeros(probes.cases, int)  # samples of each case, at the present look

    async def run(self, seed: int) -> Ends:
        order = np.random.default_rng(seed).permutation(np.flatnonzero(~self._ruler.quarantined))
        unit = max(_LEAST_UNIT, *map(self._unit, self._ruler.gates))
        # The user has reason to think that there is a loss, so a pass must clear a higher bar.
        wary = [replace(g, detect=g.to_detect / 2) for g in self._ruler.gates]
        most, done = _MOST_VISITS * len(order), 0
        for size, share in _LOOKS.items():
            visits = min(round(size * unit), most)
            np.add.at(self._due, order[np.arange(done, visits) % len(order)], self._block)
            done = visits
            await self._sample(np.maximum(self._due - self._probes.asked(0), 0))
            ends = self._look(wary, share)
            settled = ("pass", "skipped") if done >= len(order) else ("pass",)
            open_gates = (g for g in ends.gates if g.verdict not in settled)
            if ends.verdict == "fail" or all(g.cause == "unseen_trace" for g in open_gates):
                return ends
            if size == _CLOSE_LOOK_AT and (found := await self._close_look(ends)):
                return found
        return self._look(self._ruler.gates, share)

    def _unit(self, gate: RegressionOptions) -> float:
        dataset = self._ruler.dataset
        return len(dataset) / gate.smallest_group(dataset) / gate.to_detect**2

    async def _sample(self, counts: Indices) -> None:
        cases = np.repeat(np.arange(len(counts)), counts)
        for start in range(0, len(cases), _TURN):
            for end in (0, self._probes.last):
                await self._probes.take(end, cases[start : start + _TURN])

    async def _close_look(self, overall: Ends) -> Ends | None:
        """When a few cases broke, fresh samples of those that differed prove it for little.

        Cases that rose count like cases that fell, so that a mere reshuffle still nets to nothing.
        The loss on them must reach `min_effect` of all the cases, as the suite's estimate must.
        """
        whole = {r.metric: r for r in overall.gates if r.by is None and r.estimate is not None}
        suspects = [
            (loss.size / gate.to_detect, gate, loss)
            for gate in self._ruler.gates
            if gate.by is None and gate.metric in whole
            if (loss := self._loss(whole[gate.metric])).metric.bounds
            and loss.size >= max(gate.min_effect, gate.to_detect / 4)
        ]
        if not suspects:
            return None
        _, gate, loss = max(suspects, key=lambda suspect: suspect[0])
        good, bad = (Moments.of(loss.values(matrix)) for matrix in self._boards())
        compared = (good.n > 0) & (bad.n > 0)
        differing = compared & (good.mean != bad.mean)
        part = differing.sum() / compared.sum()
        if part > _MOST_DIFFERING:
            return None
        scaled = replace(gate, min_effect=gate.min_effect / part, detect=gate.to_detect / part)
        since = self._probes.asked(0)
        for share in _CLOSE_LOOKS:
            await self._sample(differing * self._block)
            (close,) = self._results([scaled], share, since)
            if close.verdict == "fail":
                return Ends("fail", [_confirmed(whole[gate.metric], close, loss.metric)], loss)
            if -(close.estimate or 0.0) < scaled.min_effect:
                break
        return None

    def _look(self, gates: Sequence[RegressionOptions], share: float) -> Ends:
        results = [
            r for r in self._results(gates, share) if r.blocking or r.cause == "not_applicable"
        ]
        weighed = any(result.verdict != "skipped" for result in results)
        verdict: Verdict = roll_up(results).verdict if weighed else "skipped"
        results.sort(
            key=lambda r: (r.counts_as != verdict, r.by is not None, -abs(r.estimate or 0))
        )
        return Ends(verdict, results, self._loss(results[0]) if verdict == "fail" else None)

    def _boards(self, since: Indices | None = None) -> list[ScoreMatrix]:
        """A close look's samples wait for their turn: early, they would dilute the differences."""
        until, ends = self._due if since is None else None, (0, self._probes.last)
        return [self._probes.matrix(end, self._metrics, since, until) for end in ends]

    def _results(
        self, gates: Sequence[RegressionOptions], share: float, since: Indices | None = None
    ) -> list[GateResult]:
        ruler = self._ruler
        good, bad = self._boards(since)
        texts = {
            name: write_runs(values, good.taken & ~good.missing[name])
            for name, values in good.values.items()
        }
        records = {
            ruler.dataset.ids[case]: CaseRecord("", {name: texts[name][case] for name in texts})
            for case in np.flatnonzero(good.taken.any(1))
        }
        past = _SameNight(Baseline(suite="", cases=records), ruler.dataset.ids)
        setting = GateContext(ruler.dataset, past, _TRIES, alpha_share(ruler.alpha, ruler.gates))
        gate_set = GateSet(gates, self._metrics, setting, ruler.quarantined)
        return [self._if_seen(r, good, bad) for r in gate_set.results(bad, Stage(share=share))]

    def _if_seen(self, result: GateResult, good: ScoreMatrix, bad: ScoreMatrix) -> GateResult:
        """The gates look only at BAD's trace, since a run that hid its own is no baseline."""
        for end, matrix in (("BAD", bad), ("GOOD", good)):
            if unseen := unseen_trace(self._metrics[result.metric], matrix):
                return GateResult(
                    type=result.type,
                    metric=result.metric,
                    slice=result.slice,
                    by=result.by,
                    verdict=unseen.verdict,
                    cause=unseen.cause,
                    reason=f"At {end}: {unseen.reason}",
                )
        return result

    def _loss(self, result: GateResult) -> Loss:
        dataset, metric = self._ruler.dataset, self._metrics[result.metric]
        members = (
            dataset.groups(result.by)[result.slice or ""] if result.by else range(len(dataset))
        )
        cases = np.array([case for case in members if not self._ruler.quarantined[case]])
        named = [g for g in self._ruler.gates if (g.metric, g.by) == (result.metric, result.by)]
        tries = next((t for g in named if (t := g.tries(_TRIES))), None) if result.measure else None
        change = result.estimate or 0.0
        return Loss(metric, tries, cases, -change if metric.higher_is_better else change)


def _confirmed(overall: GateResult, close: GateResult, metric: Metric) -> GateResult:
    reason = (
        f"Down about {metric.show_change(-(overall.estimate or 0.0))} from the baseline's "
        f"{metric.show(overall.baseline or 0.0)}. Fresh samples of the {close.cases} cases that "
        "differed show a loss that noise does not explain."
    )
    return replace(overall, verdict="fail", cause="drop", reason=reason)
