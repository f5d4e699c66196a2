"""`isolation: process`: a Python agent in worker processes, which can be killed.

A worker imports the agent once and takes one sample at a time. Its side is `isolated_handler`.
"""

import time
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from noslip.agents.base import AgentContext
from noslip.agents.failures import ClassifiedFailure
from noslip.agents.remote.requirements import MissingItem
from noslip.agents.tool_recording import ToolRecording
from noslip.agents.tools import ToolingOptions, check_tools
from noslip.agents.trial import Trial
from noslip.core.credentials import declare_secret
from noslip.core.errors import NoslipError, Unavailable
from noslip.core.http import HttpRequest, Response
from noslip.core.records import Case, Chunk, Failure, Output, ToolCall, Trace, plain
from noslip.providers.attempt import SampleClock
from noslip.usercode.dependencies import FileHashes, absolute, merge_hashes
from noslip.workers.client import START_SECONDS, Worker, WorkerError, WorkerExited, WorkerLost
from noslip.workers.local import LocalPool, try_start

HANDLER = "noslip.agents.remote.isolated_handler:IsolatedHandler"
_MOST_LOSSES = 3  # in a row; by then it may be the sample that takes its machines down


class ImportRequest(Struct):
    root: str
    options: dict[str, Any]
    clock: bool  # whether any sample has a frozen clock
    modules: list[str] = []  # to hash; by default the agent's own


class ImportReport(Struct):
    files: list[str]
    loaded: FileHashes  # by path from the project's folder
    secrets: list[str]  # sent now, since a worker that hangs sends no result
    # The rest is only for an agent with an executor.
    imported: list[str] = []  # the files of the user's modules that have run
    modules: dict[str, str] = {}  # the hash of each
    missing: list[MissingItem] = []
    variables: list[str] = []  # the names in the environment
    sys_path: list[str] = []


class TurnRequest(Struct):
    case: Case
    repeat: int
    run_seed: int
    turn: int
    conversation: str
    now: datetime | None


class TurnResult(Struct):
    seconds: float
    output: Output | None
    failure: Failure | None
    from_spans: Trace | None
    state: Any
    real_calls: list[ToolCall]
    secrets: list[str]  # that the worker knows, and that must be masked
    loaded: FileHashes | None  # None if nothing is new
    missing: list[MissingItem]


# Events are sent as they happen, since the worker may be killed before its sample ends.
class StepsEvent(Struct, tag=True):
    tool_calls: list[ToolCall]
    chunks: list[Chunk]


class TrialEvent(Struct, tag=True):
    """A call of a method of the worker's `Trial`, to be made on noslip's."""

    method: str
    arguments: tuple[Any, ...]


class MeteredCallEvent(Struct, tag=True):
    """The worker is notified of the number and the `Response`."""

    number: int
    request: HttpRequest


_decode_event = msgspec.json.Decoder(StepsEvent | TrialEvent | MeteredCallEvent).decode


class IsolatedAgent:
    """Its workers are on this machine. `ClusterAgent` overrides how they are got and checked."""

    def __init__(self, options: ToolingOptions, context: AgentContext) -> None:
        check_tools(options, context)
        clock = options.clock is not None or "clock" in context.dataset.fields
        self._import = ImportRequest(str(context.root), plain(options), clock)
        self._report = _try_import(self._import)
        self.files = [Path(file) for file in self._report.files]
        self._root, self._loaded = context.root, FileHashes()
        self._note(self._report)
        self._pool = LocalPool()
        # A trial keeps its worker between turns, since the agent may remember them in its process.
        self._workers: dict[Trial, Worker] = {}
        self._recording = None
        context.scope.push_async_callback(self._pool.close)
        if options.recording and options.record:
            self._recording = ToolRecording(context.root / options.recording, must_exist=False)
            context.scope.callback(self._recording.save)

    def loaded(self) -> FileHashes:
        return self._loaded

    def _note(self, message: ImportReport | TurnResult) -> None:
        for secret in message.secrets:
            declare_secret(secret)
        if loaded := message.loaded:
            files = {absolute(name, self._root): old for name, old in loaded.files.items()}
            self._loaded = merge_hashes([self._loaded, FileHashes(files, loaded.complete)])

    async def answer(self, case: Case, trial: Trial) -> Output:
        trial.on_end = partial(self._end, trial)
        result = await self._run(replace(case, expected=None, graders={}), trial)
        self._note(result)
        trial.trace.from_spans = result.from_spans or trial.trace.from_spans
        trial.trace.state = result.state
        if self._recording:
            self._recording.add(case.id, trial.repeat, result.real_calls)
        if result.failure:
            raise ClassifiedFailure(result.failure)
        return result.output or Output()

    async def _run(self, case: Case, trial: Trial) -> TurnResult:
        for _ in range(_MOST_LOSSES):
            worker = self._workers.pop(trial, None)
            try:
                if worker is None:
                    with trial.attempt.clock.paused():
                        worker = await self._take(trial.attempt.clock)
                        if not worker.started:
                            await self._start(worker)
                result = self._checked(worker, await _run_turn(worker, case, trial))
                self._workers[trial] = worker
                return result
            except BaseException as error:
                if worker:
                    await worker.kill()
                if not isinstance(error, WorkerLost):
                    raise
                trial.attempt.clock.restart()
        raise Unavailable(f"{_MOST_LOSSES} workers in a row were lost as they ran this sample")

    def _end(self, trial: Trial) -> None:
        if worker := self._workers.pop(trial, None):
            self._release(worker)

    async def _take(self, clock: SampleClock) -> Worker:
        try:
            return await self._pool.take_idle() or await self._pool.launch()
        except OSError as error:
            raise Unavailable(f"a worker could not start: {error}") from None

    async def _start(self, worker: Any) -> None:
        """The agent imported a moment ago, so a failure is the machine's fault."""
        try:
            await worker.start(HANDLER, self._import)
        except (WorkerError, WorkerExited, TimeoutError) as error:
            raise Unavailable(f"a worker could not start: {error}") from None

    def _checked(self, worker: Any, result: TurnResult) -> TurnResult:
        return result

    def _release(self, worker: Any) -> None:
        self._pool.release(worker)


def _try_import(request: ImportRequest) -> ImportReport:
    """Bad config must show before any call."""
    try:
        return msgspec.json.decode(try_start(HANDLER, request), type=ImportReport)
    except TimeoutError:
        raise NoslipError(f"Importing the agent took over {START_SECONDS} s.") from None
    except WorkerExited as error:
        raise NoslipError(f"The process died as it imported the agent.\n{error.detail}") from None


async def _run_turn(worker: Worker, case: Case, trial: Trial) -> TurnResult:
    turn = TurnRequest(
        case, trial.repeat, trial.run_seed, trial.turn, trial.conversation, trial.now
    )
    began, can_restart = time.monotonic(), trial.turn == 0

    def reply(number: int, response: Future[Response]) -> None:
        if not response.cancelled():
            worker.notify((number, response.result()))

    def on_event(body: Raw) -> None:
        nonlocal can_restart
        can_restart = False
        match _decode_event(body):
            case StepsEvent(tool_calls, chunks):
                trial.trace.tool_calls += tool_calls
                trial.trace.chunks += chunks
                trial.check()
            case TrialEvent(method, arguments):
                getattr(trial, method)(*arguments)
            case MeteredCallEvent(number, request) if trial.relay:
                trial.relay(request).add_done_callback(partial(reply, number))

    try:
        result = msgspec.json.decode(await worker.request(turn, on_event), type=TurnResult)
    except WorkerLost as lost:
        if not can_restart:  # the runner retries the whole sample, with a new trial
            raise Unavailable(str(lost)) from None
        raise
    trial.attempt.clock.exclude(began + result.seconds, time.monotonic())  # time in transit
    return result
