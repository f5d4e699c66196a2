"""An agent's answer under its time limit. Waiting for a server is not held against the agent."""

import asyncio
import time
from contextlib import suppress

from noslip.agents.base import Agent
from noslip.agents.failures import Named
from noslip.agents.trial import Trial
from noslip.core.errors import Outage
from noslip.core.records import Case, Failure, Output
from noslip.providers.budget import Budget
from noslip.runtime.call_context import Stopped

_LOOK_AGAIN_SECONDS = 0.1
# Of the time limit. An agent that loops is nearly always in some call, but never in a long one.
_HANG_SHARE = 0.5


class SampleTimeout:
    def __init__(self, agent: Agent, trial: Trial, budget: Budget) -> None:
        self._agent, self._trial, self._budget = agent, trial, budget
        self._loop = asyncio.get_running_loop()
        self._limit: asyncio.Timeout | None = None
        self._held_up = False  # by a provider, when the time ran out

    async def answer(self, case: Case) -> Output:
        """When it is cut short, `trial.stopped` says why."""
        trial = self._trial
        trial.on_stop = self._interrupt
        trial.attempt.patience = self._agent.options.timeout
        self._look_in(self._agent.options.timeout)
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

    def _look_in(self, seconds: float) -> None:
        self._timer = self._loop.call_later(min(seconds, self._budget.seconds_left()), self._look)

    def _look(self) -> None:
        trial, timeout = self._trial, self._agent.options.timeout
        attempt, now = trial.attempt, time.monotonic()
        left = timeout - attempt.elapsed()
        hanging = now - min(attempt.in_flight, default=now) > _HANG_SHARE * timeout
        if self._budget.seconds_left() <= 0 and (halt := self._budget.spent()):
            trial.stop(halt)
        elif attempt.waiting or left > 0:
            self._held_up = self._held_up and left <= 0
            self._look_in(_LOOK_AGAIN_SECONDS if attempt.waiting else left)
        elif hanging and not trial.unmetered_calls:  # the call will be cut and sent again
            self._held_up = True
            self._look_in(_LOOK_AGAIN_SECONDS)
        elif hanging or self._held_up:
            trial.stop(Outage(f"the provider gave no reply within the agent's {timeout:g} s"))
        elif trial.network_wait() > _HANG_SHARE * timeout:
            trial.stop(Outage(f"a server gave no reply within the agent's {timeout:g} s"))
        else:
            trial.stop(Named(Failure("timeout", f"no answer within {timeout:g} s")))

    def _interrupt(self) -> None:
        with suppress(RuntimeError):  # the run ended as an abandoned thread got here
            self._loop.call_soon_threadsafe(self._expire)

    def _expire(self) -> None:
        if self._limit:
            self._limit.reschedule(0)
