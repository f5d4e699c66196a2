"""A run with drawn scores in place of an agent, through the real schedule and gates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from noslip.config.tiers import Tier
from noslip.gates.past import Past
from noslip.gates.verdict import evaluate
from noslip.records import Case, Sample
from noslip.results import GateResult, Verdict
from noslip.runner.planning import plan_suite
from noslip.runner.suite import Suite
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
    suite: Suite, tier: Tier, past: Past, draw: Draw, alpha: float, seed: int
) -> Rehearsal:
    plan, waves = plan_suite(suite, tier, alpha=alpha, seed=seed, past=past), []
    plan.board.shown.update(part for metric in suite.metrics.values() for part in metric.reads)
    while wave := plan.schedule.next_wave():
        waves.append(len(wave))
        plan.board.taken[wave.cases, wave.repeats] = True
        for name, scores in draw(wave.cases).items():
            plan.board.values[name][wave.cases, wave.repeats] = scores
    conclusion, gates = evaluate(plan.panel, plan.board, plan.schedule.stage)
    return Rehearsal(conclusion.verdict, gates, waves)
