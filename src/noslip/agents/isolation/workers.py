"""A worker process as noslip sees it, whether it is on this machine or on another."""

import sys
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from noslip.agents.isolation import notes
from noslip.agents.trial import Trial
from noslip.providers.endpoint import Response

COMMAND = sys.executable, "-P", "-m", "noslip.agents.isolation.worker"
IMPORT_SECONDS = 300


class Worker(ABC):
    async def run(self, run: notes.Run, trial: Trial) -> notes.Done:
        began = time.monotonic()
        self.tell(run)
        while not isinstance(note := await self.hear(), notes.Done):
            if isinstance(note, notes.Steps):
                trial.trace.tool_calls += note.tool_calls
                trial.trace.chunks += note.chunks
                trial.check()
            elif isinstance(note, notes.Said):
                trial.note_printed(note.printed)
                trial.note_streamed(note.streamed)
            elif isinstance(note, notes.Unmetered):
                trial.unmetered_call(opening=note.opening, fault=note.fault)
            elif isinstance(note, notes.Called):
                trial.note_call(note.layer, note.address, note.failure)
            elif isinstance(note, notes.Waiting):
                trial.waits_on_network(note.seconds)
            elif trial.relay:
                trial.relay(note.request).add_done_callback(partial(self._reply, note.number))
        trial.attempt.excuse(began + note.seconds, time.monotonic())  # the notes' way, to and fro
        return note

    def _reply(self, number: int, future: "Future[Response]") -> None:
        if not future.cancelled():
            self.tell(notes.Reply(number, future.result()))

    @abstractmethod
    def tell(self, note: Any) -> None: ...

    @abstractmethod
    async def hear(self) -> Any:
        """The next note. Raises `AgentFailed` if the process has ended."""

    @abstractmethod
    def release(self) -> None:
        """Its sample is over, and it may take another."""

    @abstractmethod
    async def kill(self) -> None: ...


class Workers(Protocol):
    async def take(self, trial: Trial) -> Worker:
        """One that has imported the agent. The wait for it is not the agent's time."""

    async def close(self) -> None: ...


class WorkerLost(Exception):
    """Its machine went away before the sample had left any trace, so it can simply start again."""
