"""One sample: get the agent's answer, classify the outcome, grade it, and count what it cost."""

import dataclasses
from collections.abc import Iterable, Set
from pathlib import Path

from msgspec.structs import replace

from noslip.agents.base import Agent
from noslip.agents.failures import UNMEASURED, trial_failure
from noslip.agents.outages.handled import failed_calls
from noslip.agents.trial import Trial
from noslip.agents.trial_runner import AgentHalted, full_output, run_trial
from noslip.core.errors import Halt
from noslip.core.masking import redact
from noslip.core.records import Case, Failure, ModelCall, Outcome, Output, Sample, Trace
from noslip.providers.attempt import Attempt, CacheScope
from noslip.providers.endpoint import Health, down_message
from noslip.providers.gateway import Gateway
from noslip.providers.prices import no_price_message
from noslip.runner.sampling.answer_cache import AnswerCache, CachePolicy
from noslip.runner.sampling.grading import Grading
from noslip.store.privacy import sensitive_text

_NO_CACHE = CachePolicy()


class Sampler:
    def __init__(
        self,
        agent: Agent,
        grading: Grading,
        seed: int,
        concurrency: int | None,
        policy: CachePolicy = _NO_CACHE,
    ) -> None:
        self.agent, self.grading, self._seed, self._policy = agent, grading, seed, policy
        self.concurrency = concurrency or agent.options.concurrency
        self.resumed = False  # if so, an earlier process may have cached any sample's calls
        self.promoted: Set[str] = frozenset()  # the runs whose cached answers may fail a gate
        self.promoted_replays: set[tuple[str, int]] = set()  # by case and repeat
        self.shows_tools = False  # the agent is known to let noslip see its tool calls
        self.unmetered_calls = 0
        self.unseen_spend = 0  # answers that came without a sign of what they cost
        models = agent.models
        self._gateway = models.gateway if models else Gateway(Path())
        self._health = Health()
        self._answers = AnswerCache.of(agent, policy)

    async def take(self, case: Case, repeat: int, earlier: Sample | None = None) -> Sample:
        if earlier and earlier.violated:  # a retry must not erase a violation
            return earlier
        self._gateway.budget.check()
        policy, retry = self._policy, earlier is not None
        journal = "" if case.held_out else policy.journal  # held-out cases are never cached
        cache = CacheScope(journal, policy.answers, self.resumed or retry)
        attempt = Attempt(case.id, repeat, cache, retry)
        if earlier and earlier.outcome == "scored":  # keep the answer, and retry only its graders
            return await self._grade(case, earlier, attempt)
        sample = await self._answer(case, attempt)
        if sample.cached and self._gateway.cache.origins(attempt.cache.keys) <= self.promoted:
            self.promoted_replays.add((case.id, repeat))
        sample = await self._grade(case, sample, attempt)
        if sample.failure and sample.failure.kind == "halted":
            kept = sample.spent_usd or sample.violated
            raise AgentHalted(redact(sample.failure.message), sample if kept else None)
        return sample

    def stop_replaying(self) -> None:
        self._policy, self.resumed = dataclasses.replace(self._policy, answers=False), False

    async def _grade(self, case: Case, sample: Sample, answering: Attempt) -> Sample:
        attempt = answering.auxiliary(reuse=self._policy.grades)
        kept = sample.scores
        try:
            with attempt:
                if sample.outcome == "scored":
                    scores = await self.grading.grade(case, sample.output, sample.repeat, kept)
                else:
                    scores = await self.grading.grade_unfinished(case, sample)
        except Halt as halt:
            # No safety grader has seen the answer, so it is not stored. --resume has the cache.
            paid_for = Output(trace=Trace(model_calls=sample.output.trace.model_calls))
            lost = Sample(
                case.id, sample.repeat, "unmeasured", paid_for, spent_usd=sample.spent_usd
            )
            lost = replace(lost, failure=Failure("halted", str(halt)))
            raise Halt(redact(str(halt)), lost if lost.spent_usd and not kept else None) from None
        paid = (c for name, s in scores.items() if s is not kept.get(name) for c in s.model_calls)
        spent = sample.spent_usd + _paid(paid) + attempt.overhead_usd
        failure = sample.failure and replace(sample.failure, log="")
        sample = replace(sample, scores=scores, spent_usd=spent, failure=failure)
        if (answering.cache.keys or attempt.cache.keys) and sensitive_text(sample):
            self._gateway.cache.forget([*answering.cache.keys, *attempt.cache.keys])
        elif attempt.cache.keys and not sample.complete:  # a reply that cannot be read is an error
            self._gateway.cache.forget(attempt.cache.keys)
        return sample

    async def _answer(self, case: Case, attempt: Attempt) -> Sample:
        """The sample without its scores."""
        if self._answers and (found := self._answers.find(case, attempt)):
            output, latency, cached = found
            spent = 0.0 if cached else _agents_spend(output)
            self._gateway.budget.charge(spent, 0 if cached else _tokens(output) or 0)
            cached = cached or any(call.cached for call in output.trace.model_calls)
            usage = usage_of(output, latency)
            return Sample(case.id, attempt.repeat, "scored", output, {}, usage, None, cached, spent)
        trial, output = await run_trial(self.agent, case, attempt, self._seed, self._gateway.budget)
        live = self.agent.available is None  # a recorded answer has no latency or cost in this run
        seconds = attempt.clock.latency() if live else None
        output = full_output(self.agent, trial, output)
        if live:
            self._charge(trial, output)
        if self.shows_tools:
            output = replace(output, traced=True)
        usage = usage_of(output, seconds)
        trial.enforce_totals(usage["steps"], usage.get("cost", 0))
        failure = self._note_outage(trial_failure(trial), attempt)
        outcome: Outcome = "scored"
        if failure:
            outcome = "unmeasured" if failure.kind in UNMEASURED else "crashed"
        elif self._answers:
            self._answers.keep(case, attempt, output, seconds or 0.0)
        self.unmetered_calls += trial.unmetered_calls
        self.unseen_spend += not failure and "cost" not in usage and "tokens" not in usage
        return Sample(
            case.id,
            attempt.repeat,
            outcome,
            output,
            usage={} if outcome == "unmeasured" else usage,
            failure=failure,
            cached=outcome != "unmeasured" and any(c.cached for c in trial.trace.model_calls),
            spent_usd=_agents_spend(output) + attempt.overhead_usd,
            failed_calls=failed_calls(trial, failure),
        )

    def _charge(self, trial: Trial, output: Output) -> None:
        """Charge what the agent or its spans report, and the gateway has not charged already."""
        budget, metered = self._gateway.budget, trial.trace.model_calls
        if output.cost_usd is None and not metered and (budget.limits.usd or trial.max_usd):
            unknown = (call.model for call in output.trace.model_calls if call.cost_usd is None)
            if (model := next(unknown, None)) is not None:
                trial.stop(Halt(no_price_message(model)))
        if output.cost_usd or output.tokens or output.trace.model_calls:
            tokens = (_tokens(output) or 0) - sum(c.input_tokens + c.output_tokens for c in metered)
            budget.charge(max(0.0, _agents_spend(output) - _paid(metered)), max(0, tokens))

    def _note_outage(self, failure: Failure | None, attempt: Attempt) -> Failure | None:
        """A long outage stops the run early, also for an agent that calls its provider itself."""
        if failure is None or failure.kind != "outage":
            self._health.succeed()
        elif (seconds := self._health.fail(attempt, attempt.clock.started)) is not None:
            message = down_message("A service or provider", seconds, failure.message)
            return Failure("halted", message)
        return failure


def usage_of(output: Output, seconds: float | None) -> dict[str, float]:
    calls, cost = output.trace.model_calls, output.cost_usd
    if calls and cost is None and all(call.cost_usd is not None for call in calls):
        cost = sum(call.cost_usd or 0.0 for call in calls)
    figures = {
        "latency": seconds if output.latency is None else output.latency,
        "cost": cost,
        "tokens": _tokens(output),
        "steps": len(output.trace.tool_calls) if output.steps is None else output.steps,
    }
    return {name: value for name, value in figures.items() if value is not None}


def _tokens(output: Output) -> int | None:
    """No tokens at all means that the server did not count them."""
    if output.tokens is not None:
        return output.tokens
    return sum(call.input_tokens + call.output_tokens for call in output.trace.model_calls) or None


def _paid(calls: Iterable[ModelCall]) -> float:
    return sum(call.cost_usd or 0.0 for call in calls if not call.cached)


def _agents_spend(output: Output) -> float:
    """An agent that adds up its own cost cannot know which calls came from the cache."""
    calls = output.trace.model_calls
    if output.cost_usd is None or any(call.cached for call in calls):
        return _paid(calls)
    return output.cost_usd
