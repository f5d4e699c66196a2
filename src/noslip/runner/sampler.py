"""One sample: call the agent under its time limit, name the outcome, and grade it."""

import asyncio
import time
from collections.abc import Mapping

from msgspec.structs import replace

from noslip.agents.base import Agent
from noslip.agents.trial import Trial
from noslip.errors import AgentFailed, Halt, Unavailable
from noslip.records import Case, Failure, Outcome, Output, Sample, Score
from noslip.runner.grading import Grading
from noslip.usercode.calling import LoopBlocked
from noslip.usercode.loading import users_traceback


class Sampler:
    def __init__(self, agent: Agent, grading: Grading, seed: int, concurrency: int | None) -> None:
        self.agent, self.grading, self._seed = agent, grading, seed
        self.concurrency = concurrency or agent.options.concurrency
        self.available = agent.available

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        if earlier and earlier.outcome == "scored":  # only a grader is owed; the answer stands
            scores = await self.grading.grade(case, earlier.output, repeat, earlier.scores)
            return replace(earlier, scores=scores, spent_usd=_spent(earlier.output, scores))
        outcome, output, failure, seconds = await self._answer(case, repeat)
        if outcome == "scored":
            scores = await self.grading.grade(case, output, repeat)
        else:
            scores = self.grading.without_answer(case, crashed=outcome == "crashed")
        timed = seconds if self.available is None else None  # a lookup's time means nothing
        usage = {} if outcome == "unmeasured" else _usage(output, timed)
        spent = _spent(output, scores)
        return Sample(case.id, repeat, outcome, output, scores, usage, failure, spent_usd=spent)

    async def _answer(
        self, case: Case, repeat: int
    ) -> tuple[Outcome, Output, Failure | None, float]:
        trial, timeout = Trial(case.id, repeat, self._seed), self.agent.options.timeout
        outcome: Outcome = "scored"
        output, failure, started = Output(), None, time.perf_counter()
        try:
            async with asyncio.timeout(timeout) as limit:
                output = await self.agent.answer(case, trial)
        except Halt:
            raise
        except LoopBlocked:
            if not limit.expired():
                raise asyncio.CancelledError from None
            return await self._answer(case, repeat)
        except Unavailable as error:
            outcome, failure = "unmeasured", Failure("unavailable", str(error) or "unavailable")
        except AgentFailed as error:
            outcome, failure = "crashed", Failure("failed", str(error), error.detail)
        except Exception as error:
            outcome, kind = "crashed", type(error).__name__
            if limit.expired():
                failure = Failure("timeout", f"no answer within {timeout:g} s")
            else:
                failure = Failure(kind, f"{kind}: {error}", users_traceback(error))
        return outcome, trial.trace.added_to(output), failure, time.perf_counter() - started


def _usage(output: Output, seconds: float | None) -> dict[str, float]:
    calls = output.trace.model_calls
    cost, tokens = output.cost_usd, output.tokens
    if calls and cost is None and all(call.cost_usd is not None for call in calls):
        cost = sum(call.cost_usd or 0.0 for call in calls)
    if calls and tokens is None:
        tokens = sum(call.input_tokens + call.output_tokens for call in calls)
    figures = {
        "latency": seconds if output.latency is None else output.latency,
        "cost": cost,
        "tokens": tokens,
        "steps": len(output.trace.tool_calls) if output.steps is None else output.steps,
    }
    return {name: value for name, value in figures.items() if value is not None}


def _spent(output: Output, scores: Mapping[str, Score]) -> float:
    calls = [call for score in scores.values() for call in score.model_calls]
    if output.cost_usd is None:
        calls += output.trace.model_calls
    return (output.cost_usd or 0.0) + sum(c.cost_usd or 0.0 for c in calls if not c.cached)
