"""A run with drawn scores in place of an agent, through the real schedule and gates."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from noslip.config.tiers import Tier
from noslip.core.results import GateResult, Verdict
from noslip.gates.reference import Reference
from noslip.gates.verdict import evaluate
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.suites.prepared import PreparedSuite
from noslip.stats.basics import Floats, Indices

Draw = Callable[[Indices], Mapping[str, Floats]]  # one score by metric for each listed case


class SimulatedRun(NamedTuple):
    verdict: Verdict
    gates: list[GateResult]
    waves: list[int]

    @property
    def calls(self) -> int:
        return sum(self.waves)


def simulate(
    suite: PreparedSuite, tier: Tier, reference: Reference, draw: Draw, alpha: float, seed: int
) -> SimulatedRun:
    evaluation, waves = SuiteEvaluation(suite, tier, alpha, seed, reference=reference), []
    matrix, schedule = evaluation.matrix, evaluation.schedule
    matrix.shown.update(part for metric in suite.metrics.values() for part in metric.reads)
    while wave := schedule.next_wave():
        waves.append(len(wave))
        matrix.taken[wave.cases, wave.repeats] = True
        for name, scores in draw(wave.cases).items():
            matrix.values[name][wave.cases, wave.repeats] = scores
    conclusion, gates = evaluate(evaluation.gate_set, matrix, schedule.stage)
    return SimulatedRun(conclusion.verdict, gates, waves)
