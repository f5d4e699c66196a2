"""A run's scores as the figures that reports show: means, and what moved."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from noslip.core.records import Metric
from noslip.core.results import Audit, Estimate, Move
from noslip.gates.level import weighted_level
from noslip.gates.score_matrix import natural, oriented
from noslip.runner.evaluation import SuiteEvaluation
from noslip.stats.basics import Floats, Indices, Mask, Moments

_MOST_MOVED = 20
_BEYOND_CHANCE = 5  # times as many as chance explains, so that most of those listed are real


class Estimates:
    def __init__(self, evaluation: SuiteEvaluation) -> None:
        self._evaluation, suite = evaluation, evaluation.suite
        self._dataset, self._matrix = suite.dataset, evaluation.matrix
        self._reference, self._totals = evaluation.reference, evaluation.totals
        self.graded = [metric for metric in suite.metrics.values() if metric.bounds]
        self.held_out: Mask = np.array(suite.dataset.held_out)
        self.now: dict[str, Floats] = {}  # each case's mean, or NaN
        self.before: dict[str, Floats] = {}
        for name, metric in suite.metrics.items():
            moments = Moments.of(self._matrix.values[name])
            self.now[name] = np.where(moments.n > 0, moments.mean, np.nan)
            if window := self._reference.forecasts(metric).get("window"):
                self.before[name] = np.where(window.known, natural(metric, window.mean), np.nan)

    def estimate(self, metric: Metric, cases: Mask | Indices | slice = slice(None)) -> Estimate:
        matrix, reference = self._matrix, self._reference
        values, expected = matrix.values[metric.name][cases], reference.expected(metric)
        expected = None if expected is None else expected[cases]
        scores = oriented(metric, matrix.corrected(metric.name, values, cases))
        found = weighted_level(metric, scores, matrix.inclusion[cases], expected)
        mean = low = high = None
        if found:
            mean = natural(metric, found.mean)
            if all(map(math.isfinite, ends := found.interval())):
                low, high = sorted(natural(metric, end) for end in ends)
                low = low if metric.bounds else max(low, 0.0)
        correction = reference.audit(metric).correction if metric.is_cascade else 0.0
        levels = {
            name: _level(metric, forecast.mean[cases][forecast.known[cases]], correction)
            for name, forecast in reference.forecasts(metric).items()
            if forecast.known[cases].any()
        }
        scored, taken = ~np.isnan(values), matrix.taken[cases]
        unmeasured = matrix.missing[metric.name][cases] & taken
        return Estimate(
            mean,
            low,
            high,
            cases=found.cases if found else 0,
            samples=int(scored.sum()),
            unmeasured=int(unmeasured.sum()),
            not_applicable=int((taken & ~scored & ~unmeasured).sum()),
            baseline=levels.get("window"),
            anchor=levels.get("anchor", levels.get("window")),
        )

    def audits(self) -> dict[str, Audit]:
        found = {}
        for metric in (metric for metric in self.graded if metric.is_cascade):
            cases = Moments.of(self._matrix.corrections_of(metric))
            if cases.n.any():
                correction = round(float(cases.mean[cases.n > 0].mean()), 6)
                due = round(float(cases.n.sum()) * metric.audit, 2)
                found[metric.name] = Audit(correction, due)
        return found

    def slices(self) -> tuple[Move, ...]:
        return _worst_first(
            Move(name, metric.name, e.mean, e.baseline, e.cases, low=e.low, high=e.high)
            for name, cases in self._dataset.groups("slice").items()
            for metric in self.graded
            if (e := self.estimate(metric, np.array(cases))).mean is not None
        )

    def broken(self) -> tuple[Move, ...]:
        """The cases that broke in this run, and then those that were broken already."""
        fresh = (
            move
            for metric in self._compared()
            for move in self._moves(metric, self._is_broken(metric) & self._listed(metric))
        )
        return (*fresh, *(move for m in self._compared() for move in self._still_broken(m)))

    def _listed(self, metric: Metric) -> Mask:
        listed, positions = ~self._evaluation.quarantined & ~self.held_out, self._dataset.positions
        accepted = self._evaluation.suite.baseline_state.accepted_broken(metric.name)
        listed[[positions[case] for case in accepted & positions.keys()]] = False
        return listed

    def _still_broken(self, metric: Metric) -> Iterator[Move]:
        dataset, now = self._dataset, oriented(metric, self.now[metric.name])
        low, high = metric.bounds or (0.0, 1.0)
        marked = self._reference.broken(metric) & self._listed(metric) & ~(now > 1e-9)
        for case in np.flatnonzero(marked).tolist():
            said = self._totals.reason(dataset.ids[case], metric.name)
            reason = f"broken before this change: {said or 'no score in this run'}"
            yield Move(dataset.ids[case], metric.name, low, high, 1, dataset.slices[case], reason)

    def moved(self) -> tuple[Move, ...]:
        """The largest drops not listed as broken. Without a baseline, the lowest scores."""
        moves: list[Move] = []
        for metric in self.graded:
            now = oriented(metric, self.now[metric.name])
            before = oriented(metric, self.before[metric.name]) if metric in self._compared() else 1
            fall = np.nan_to_num(before - now) * ~self._evaluation.quarantined * ~self.held_out
            if metric in self._compared():
                fall *= ~self._is_broken(metric) & ~self._reference.broken(metric)
            worst = np.zeros(len(fall), bool)
            worst[np.argsort(-fall, kind="stable")[:_MOST_MOVED]] = True
            moves.extend(self._moves(metric, worst & (fall > 1e-6)))
        return _worst_first(moves)[:_MOST_MOVED]

    def quarantined(self) -> tuple[Move, ...]:
        return tuple(
            m for metric in self.graded for m in self._moves(metric, self._evaluation.quarantined)
        )

    def _compared(self) -> list[Metric]:
        return [metric for metric in self.graded if metric.name in self.before]

    def _is_broken(self, metric: Metric) -> Mask:
        before, now = (oriented(metric, side[metric.name]) for side in (self.before, self.now))
        matrix, reliable = self._matrix, (before >= 1 - 1e-9) & ~self._reference.broken(metric)
        broken: Mask = reliable & (now <= 1e-9)
        if outage := self._evaluation.gate_set.outage(matrix):
            broken &= (matrix.taken & ~outage.samples).any(1)
        # A run that stops early tries most cases once, and a few of those fail by chance.
        once = matrix.taken.sum(1) == 1
        expected = self._reference.expected(metric)
        assert expected is not None
        by_chance = float((1 - expected[reliable & once]).sum())
        if matrix.taken.shape[1] > 1 and (broken & once).sum() < _BEYOND_CHANCE * by_chance:
            broken[once] = False
        return broken

    def _moves(self, metric: Metric, chosen: Mask) -> Iterator[Move]:
        dataset, now, before = self._dataset, self.now[metric.name], self.before.get(metric.name)
        for case in np.flatnonzero(chosen & ~self.held_out & ~np.isnan(now)).tolist():
            yield Move(
                dataset.ids[case],
                metric.name,
                float(now[case]),
                None if before is None or np.isnan(before[case]) else float(before[case]),
                slice=dataset.slices[case],
                reason=self._totals.reason(dataset.ids[case], metric.name),
            )


def _level(metric: Metric, means: Floats, correction: float) -> float:
    mean = float(means.mean()) + correction
    return natural(metric, min(max(mean, 0.0), 1.0) if metric.bounds else mean)


def _worst_first(moves: Iterable[Move]) -> tuple[Move, ...]:
    def change(move: Move) -> float:
        return 0.0 if move.before is None else round(move.now - move.before, 9)

    return tuple(sorted(moves, key=lambda move: (change(move), move.now, move.name)))
