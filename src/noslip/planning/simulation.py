"""A run with drawn scores in place of an agent, through the real schedule and gates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from noslip.config.tiers import Tier
from noslip.core.records import Case, Sample
from noslip.core.results import GateResult, Verdict
from noslip.gates.reference import Reference
from noslip.gates.verdict import evaluate
from noslip.runner.gate_setup import set_up_gates
from noslip.runner.suite import PreparedSuite
from noslip.stats.basics import Floats, Indices

Draw = Callable[[Indices], Mapping[str, Floats]]  # one score by metric for each listed case


@dataclass(frozen=True)
class NoAgent:
    concurrency: int = 1
    available: Mapping[str, int] | None = None

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        raise AssertionError("a rehearsal calls no agent")


class Rehearsal(NamedTuple):
    verdict: Verdict
    gates: list[GateResult]
    waves: list[int]

    @property
    def calls(self) -> int:
        return sum(self.waves)


def rehearse(
    suite: PreparedSuite, tier: Tier, past: Reference, draw: Draw, alpha: float, seed: int
) -> Rehearsal:
    plan, waves = set_up_gates(suite, tier, alpha=alpha, seed=seed, past=past), []
    plan.matrix.shown.update(part for metric in suite.metrics.values() for part in metric.reads)
    while wave := plan.schedule.next_wave():
        waves.append(len(wave))
        plan.matrix.taken[wave.cases, wave.repeats] = True
        for name, scores in draw(wave.cases).items():
            plan.matrix.values[name][wave.cases, wave.repeats] = scores
    conclusion, gates = evaluate(plan.gate_set, plan.matrix, plan.schedule.stage)
    return Rehearsal(conclusion.verdict, gates, waves)
