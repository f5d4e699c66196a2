"""Runs one trial of an agent under its time limit. A server that hangs is an outage."""

import asyncio
import time
from contextlib import suppress

from msgspec.structs import replace

from noslip.agents.base import Agent, LiveOptions
from noslip.agents.failures import ClassifiedFailure, failure_of
from noslip.agents.outputs import within_limits
from noslip.agents.trial import Trial
from noslip.core.errors import Halt, Outage
from noslip.core.records import Case, Failure, ModelCall, Output
from noslip.providers import Models, prices
from noslip.providers.attempt import Attempt
from noslip.providers.budget import Budget
from noslip.providers.chat import Usage
from noslip.runtime.call_context import Stopped
from noslip.runtime.clock import parse_moment
from noslip.usercode.calling import LoopBlocked

_RECHECK_SECONDS = 0.1


class AgentHalted(Halt):
    """The agent can answer no case, as after a refused key or for a model that is gone."""


def is_hang(waited: float, timeout: float) -> bool:
    """One call that takes half of the time limit. An agent that loops makes many short ones."""
    return waited > timeout / 2


async def run_trial(
    agent: Agent, case: Case, attempt: Attempt, seed: int, budget: Budget
) -> tuple[Trial, Output]:
    """When it fails or is cut short, `trial.stopped` says why."""
    trial = Trial(attempt, seed)
    if isinstance(options := agent.options, LiveOptions):
        trial.max_steps, trial.max_usd = options.budget.steps, options.budget.usd
        if (moment := case.fields.get("clock", options.clock)) is not None:
            trial.now = parse_moment(moment)
    try:
        with attempt:
            return trial, await _TrialTimeout(agent, trial, budget).answer(case)
    except LoopBlocked:  # another sample had the event loop, so this one starts afresh
        if trial.stopped is None:
            raise asyncio.CancelledError from None
        if failure_of(trial.stopped).kind == "timeout":
            attempt.clock.restart()
            attempt.cache.resumed = True
            attempt.cache.keys.clear()
            return await run_trial(agent, case, attempt, seed, budget)
    except Exception as error:
        trial.stop(error)
    return trial, Output()


def full_output(agent: Agent, trial: Trial, output: Output) -> Output:
    """With what the trial recorded, and prices on the calls that the agent or its spans report."""
    if trial.stopped and output.value is None:
        output = trial.trace.so_far("".join(trial.streamed or ()))
    output, unstorable = within_limits(trial.trace.added_to(output))
    if unstorable:
        trial.stop(unstorable)
    if output.trace.model_calls and not trial.trace.model_calls and agent.available is None:
        calls = tuple(_priced(call, agent.models) for call in output.trace.model_calls)
        output = replace(output, trace=replace(output.trace, model_calls=calls))
    return output


def _priced(call: ModelCall, models: Models | None) -> ModelCall:
    if call.cost_usd is not None or not (call.input_tokens or call.output_tokens):
        return call
    usage = Usage(call.input_tokens, call.output_tokens, call.cached_input_tokens)
    given = models.prices if models else {}
    return replace(call, cost_usd=prices.cost(usage, (call.model,), given))


class _TrialTimeout:
    def __init__(self, agent: Agent, trial: Trial, budget: Budget) -> None:
        self._agent, self._trial, self._budget = agent, trial, budget
        self._loop = asyncio.get_running_loop()
        self._limit: asyncio.Timeout | None = None
        self._provider_hung = False  # as the time ran out

    async def answer(self, case: Case) -> Output:
        trial = self._trial
        trial.on_stop = self._interrupt
        trial.attempt.clock.call_timeout = self._agent.options.timeout
        self._check_after(self._agent.options.timeout)
        try:
            async with asyncio.timeout(None) as self._limit:
                return await self._agent.answer(case, trial)
        except (TimeoutError, Stopped):
            if trial.stopped is None:
                raise
            return Output()
        finally:
            self._timer.cancel()
            self._limit = trial.on_stop = None
            if trial.on_end:
                trial.on_end()

    def _check_after(self, seconds: float) -> None:
        self._timer = self._loop.call_later(min(seconds, self._budget.seconds_left()), self._check)

    def _check(self) -> None:
        trial, timeout = self._trial, self._agent.options.timeout
        attempt, now = trial.attempt, time.monotonic()
        left = timeout - attempt.clock.elapsed()
        hanging = is_hang(now - min(attempt.clock.in_flight, default=now), timeout)
        if self._budget.seconds_left() <= 0 and (halt := self._budget.spent()):
            trial.stop(halt)
        elif attempt.clock.waiting or left > 0:
            self._provider_hung = self._provider_hung and left <= 0
            self._check_after(_RECHECK_SECONDS if attempt.clock.waiting else left)
        elif hanging and not trial.unmetered_calls:  # the call will be cut and sent again
            self._provider_hung = True
            self._check_after(_RECHECK_SECONDS)
        elif hanging or self._provider_hung:
            trial.stop(Outage(f"the provider gave no reply within the agent's {timeout:g} s"))
        elif is_hang(trial.network_wait(), timeout):
            trial.stop(Outage(f"a server gave no reply within the agent's {timeout:g} s"))
        else:
            trial.stop(ClassifiedFailure(Failure("timeout", f"no answer within {timeout:g} s")))

    def _interrupt(self) -> None:
        with suppress(RuntimeError):  # the run ended as an abandoned thread got here
            self._loop.call_soon_threadsafe(self._expire)

    def _expire(self) -> None:
        if self._limit:
            self._limit.reschedule(0)
