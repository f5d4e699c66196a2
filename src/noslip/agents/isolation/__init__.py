"""A Python agent in worker processes, which can be killed: on this machine, or on a cluster.

A worker imports the agent once and takes one sample at a time.
"""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from noslip.agents.base import AgentContext
from noslip.agents.failures import Named
from noslip.agents.isolation import notes
from noslip.agents.isolation.processes import Processes, try_import
from noslip.agents.isolation.workers import Worker, WorkerLost, Workers
from noslip.agents.tool_recording import ToolRecording
from noslip.agents.tools import check_tools
from noslip.agents.trial import Trial
from noslip.core.credentials import declare_secret
from noslip.core.errors import Unavailable
from noslip.core.records import Case, Output, plain
from noslip.usercode.dependencies import Loaded, absolute, joined

if TYPE_CHECKING:
    from noslip.agents.python import PythonAgentOptions

_MOST_LOSSES = 3  # in a row; by then it may be the sample that takes its machines down


class Pool:
    def __init__(self, options: "PythonAgentOptions", context: AgentContext) -> None:
        check_tools(options, context)
        clock = options.clock is not None or "clock" in context.dataset.fields
        load = notes.Load(str(context.root), plain(options), clock)
        ready = try_import(load)
        for secret in ready.secrets:
            declare_secret(secret)
        self.files = [Path(file) for file in ready.files]
        self._root, self._loaded = context.root, Loaded()
        self._note(ready.loaded)
        self._workers: Workers = Processes(load)
        if options.executor:
            from noslip.agents.cluster import open_cluster

            with context.section["executor"].blamed():
                self._workers = open_cluster(options, context, load, ready)
        self._talking: dict[str, Worker] = {}  # by conversation, between its turns
        self._recording = None
        context.models.closing.push_async_callback(self._workers.close)
        if options.recording and options.record:
            self._recording = ToolRecording(context.root / options.recording, must_exist=False)
            context.models.closing.callback(self._recording.save)

    def loaded(self) -> Loaded:
        return self._loaded

    def _note(self, more: Loaded) -> None:
        files = {absolute(name, self._root): old for name, old in more.files.items()}
        self._loaded = joined([self._loaded, Loaded(files, more.complete)])

    async def answer(self, case: Case, trial: Trial) -> Output:
        seen = replace(case, expected=None, graders={})
        run = notes.Run(
            seen, trial.repeat, trial.run_seed, trial.turn, trial.conversation, trial.now
        )
        worker, done = await self._run(run, trial)
        if not trial.in_conversation:
            worker.release()
        else:  # the agent may remember the conversation in its process
            self._talking[trial.conversation] = worker
            trial.on_end = partial(self._release, trial.conversation)
        if done.loaded:
            self._note(done.loaded)
        for secret in done.secrets:
            declare_secret(secret)
        trial.trace.from_spans = done.from_spans or trial.trace.from_spans
        trial.trace.state = done.state
        if self._recording:
            self._recording.add(case.id, trial.repeat, done.real_calls)
        if done.failure:
            raise Named(done.failure)
        return done.output or Output()

    async def _run(self, run: notes.Run, trial: Trial) -> tuple[Worker, notes.Done]:
        for _ in range(_MOST_LOSSES):
            worker = self._talking.pop(trial.conversation, None)
            try:
                worker = worker or await self._workers.take(trial)
                return worker, await worker.run(run, trial)
            except BaseException as error:
                if worker:
                    await worker.kill()
                if not isinstance(error, WorkerLost):
                    raise
                trial.attempt.started, trial.attempt.delay = time.monotonic(), 0.0
        raise Unavailable(f"{_MOST_LOSSES} workers in a row were lost as they ran this sample")

    def _release(self, conversation: str) -> None:
        if worker := self._talking.pop(conversation, None):
            worker.release()
