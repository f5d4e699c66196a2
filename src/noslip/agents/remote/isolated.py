"""`isolation: process`: a Python agent in worker processes, which can be killed.

A worker imports the agent once and takes one sample at a time.
"""

import time
from concurrent.futures import Future
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from noslip.agents.base import AgentContext
from noslip.agents.failures import ClassifiedFailure
from noslip.agents.python_options import PythonAgentOptions
from noslip.agents.remote import messages
from noslip.agents.remote.messages import ImportReport, ImportRequest, TurnRequest, TurnResult
from noslip.agents.tool_recording import ToolRecording
from noslip.agents.tools import check_tools
from noslip.agents.trial import Trial
from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError, Unavailable
from noslip.core.http import Response
from noslip.core.records import Case, Output, plain
from noslip.providers.attempt import SampleClock
from noslip.usercode.dependencies import FileHashes, absolute, merge_hashes
from noslip.workers.client import START_SECONDS, Worker, WorkerError, WorkerExited, WorkerLost
from noslip.workers.local import LocalPool, try_start

_MOST_LOSSES = 3  # in a row; by then it may be the sample that takes its machines down


class AgentWorkers(Protocol):
    """Where the workers are. Each method is given only workers that `take` returned."""

    async def take(self, stopwatch: SampleClock) -> Worker: ...

    async def start(self, worker: Any, request: ImportRequest) -> None: ...

    def checked(self, worker: Any, result: TurnResult) -> TurnResult: ...

    def release(self, worker: Any) -> None: ...

    async def close(self) -> None: ...


class _LocalWorkers(LocalPool):
    """The agent imported a moment ago, so a worker that cannot start is the machine's fault."""

    async def take(self, stopwatch: SampleClock) -> Worker:
        try:
            return await self.take_idle() or await self.launch()
        except OSError as error:
            raise Unavailable(f"a worker could not start: {error}") from None

    async def start(self, worker: Worker, request: ImportRequest) -> None:
        try:
            await worker.start(messages.HANDLER, request)
        except (WorkerError, WorkerExited, TimeoutError) as error:
            raise Unavailable(f"a worker could not start: {error}") from None

    def checked(self, worker: Worker, result: TurnResult) -> TurnResult:
        return result


class IsolatedAgent:
    def __init__(self, options: PythonAgentOptions, context: AgentContext) -> None:
        check_tools(options, context)
        clock = options.clock is not None or "clock" in context.dataset.fields
        self._import = ImportRequest(str(context.root), plain(options), clock)
        report = _try_import(self._import)
        self.files = [Path(file) for file in report.files]
        self._root, self._loaded = context.root, FileHashes()
        self._note(report.loaded, report.secrets)
        self._pool: AgentWorkers = _LocalWorkers()
        if options.executor:
            with context.section["executor"].blamed():
                self._pool = _cluster_workers(options, context, report)
        self._in_conversation: dict[str, Worker] = {}  # between its turns
        self._recording = None
        context.scope.push_async_callback(self._pool.close)
        if options.recording and options.record:
            self._recording = ToolRecording(context.root / options.recording, must_exist=False)
            context.scope.callback(self._recording.save)

    def loaded(self) -> FileHashes:
        return self._loaded

    def _note(self, loaded: FileHashes | None, secrets: list[str]) -> None:
        for secret in secrets:
            declare_secret(secret)
        if loaded:
            files = {absolute(name, self._root): old for name, old in loaded.files.items()}
            self._loaded = merge_hashes([self._loaded, FileHashes(files, loaded.complete)])

    async def answer(self, case: Case, trial: Trial) -> Output:
        seen = replace(case, expected=None, graders={})
        request = TurnRequest(
            seen, trial.repeat, trial.run_seed, trial.turn, trial.conversation, trial.now
        )
        worker, result = await self._run(request, trial)
        if not trial.in_conversation:
            self._pool.release(worker)
        else:  # the agent may remember the conversation in its process
            self._in_conversation[trial.conversation] = worker
            trial.on_end = partial(self._end_conversation, trial.conversation)
        self._note(result.loaded, result.secrets)
        trial.trace.from_spans = result.from_spans or trial.trace.from_spans
        trial.trace.state = result.state
        if self._recording:
            self._recording.add(case.id, trial.repeat, result.real_calls)
        if result.failure:
            raise ClassifiedFailure(result.failure)
        return result.output or Output()

    async def _run(self, request: TurnRequest, trial: Trial) -> tuple[Worker, TurnResult]:
        for _ in range(_MOST_LOSSES):
            worker = self._in_conversation.pop(trial.conversation, None)
            try:
                if worker is None:
                    with trial.attempt.clock.paused():
                        worker = await self._pool.take(trial.attempt.clock)
                        if not worker.started:
                            await self._pool.start(worker, self._import)
                return worker, self._pool.checked(worker, await _run_turn(worker, request, trial))
            except BaseException as error:
                if worker:
                    await worker.kill()
                if not isinstance(error, WorkerLost):
                    raise
                trial.attempt.clock.restart()
        raise Unavailable(f"{_MOST_LOSSES} workers in a row were lost as they ran this sample")

    def _end_conversation(self, conversation: str) -> None:
        if worker := self._in_conversation.pop(conversation, None):
            self._pool.release(worker)


def _cluster_workers(
    options: PythonAgentOptions, context: AgentContext, report: ImportReport
) -> AgentWorkers:
    if not find_spec("distributed"):
        raise NoslipError("This executor needs noslip's dask extra: `pip install distributed`.")
    from noslip.agents.remote.on_cluster import ClusterWorkers

    return ClusterWorkers(options, context, report)


def _try_import(request: ImportRequest) -> ImportReport:
    """Bad config must show before any call."""
    try:
        return msgspec.json.decode(try_start(messages.HANDLER, request), type=ImportReport)
    except TimeoutError:
        raise NoslipError(f"Importing the agent took over {START_SECONDS} s.") from None
    except WorkerExited as error:
        raise NoslipError(f"The process died as it imported the agent.\n{error.detail}") from None


async def _run_turn(worker: Worker, request: TurnRequest, trial: Trial) -> TurnResult:
    began, left_trace = time.monotonic(), trial.turn > 0

    def reply(number: int, response: Future[Response]) -> None:
        if not response.cancelled():
            worker.notify(messages.MeteredReply(number, response.result()))

    def on_event(body: Raw) -> None:
        nonlocal left_trace
        left_trace = True
        match event := messages.decode_event(body):
            case messages.StepsEvent():
                trial.trace.tool_calls += event.tool_calls
                trial.trace.chunks += event.chunks
                trial.check()
            case messages.TextEvent():
                trial.note_printed(event.printed)
                trial.note_streamed(event.streamed)
            case messages.UnmeteredCallEvent():
                trial.unmetered_call(opening=event.opening, fault=event.fault)
            case messages.NetworkCallEvent():
                trial.note_call(event.layer, event.address, event.failure)
            case messages.NetworkWaitEvent():
                trial.waits_on_network(event.seconds)
            case messages.MeteredCallEvent() if trial.relay:
                trial.relay(event.request).add_done_callback(partial(reply, event.number))

    try:
        result = msgspec.json.decode(await worker.request(request, on_event), type=TurnResult)
    except WorkerLost as lost:
        if left_trace:  # it cannot simply start again, so the runner retries the whole sample
            raise Unavailable(str(lost)) from None
        raise
    trial.attempt.clock.exclude(
        began + result.seconds, time.monotonic()
    )  # the messages' time in transit
    return result
