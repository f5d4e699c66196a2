"""A run with drawn scores in place of an agent, through the real schedule and gates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from noslip.config.tiers import Tier
from noslip.gates.board import Board
from noslip.gates.past import Past
from noslip.records import Case, Sample
from noslip.results import GateResult, Verdict, worst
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
    gates: list[GateResult]
    board: Board
    waves: list[int]

    @property
    def verdict(self) -> Verdict:
        return worst(gate.verdict for gate in self.gates if gate.blocking)

    @property
    def calls(self) -> int:
        return sum(self.waves)


def rehearse(
    suite: Suite, tier: Tier, past: Past, draw: Draw, alpha: float, seed: int
) -> Rehearsal:
    plan, waves = plan_suite(suite, tier, alpha=alpha, seed=seed, past=past), []
    while wave := plan.schedule.next_wave():
        waves.append(len(wave))
        plan.board.taken[wave.cases, wave.repeats] = True
        for name, scores in draw(wave.cases).items():
            plan.board.values[name][wave.cases, wave.repeats] = scores
    return Rehearsal(plan.panel.results(plan.board, plan.schedule.stage), plan.board, waves)
