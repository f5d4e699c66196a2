"""`isolation: process`: a Python agent in worker processes, which can be killed.

A worker imports the agent once and takes one sample at a time.
"""

import asyncio
import subprocess
import sys
import tempfile
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from noslip.agents.base import AgentContext
from noslip.agents.command import kill, tail_of
from noslip.agents.failures import Named
from noslip.agents.isolation import notes
from noslip.agents.recording import Recording
from noslip.agents.tools import check_tools
from noslip.agents.trial import Trial
from noslip.errors import AgentFailed, NoslipError, Unavailable
from noslip.providers.endpoint import Response
from noslip.records import Case, Output, plain
from noslip.text import declare_secret

if TYPE_CHECKING:
    from noslip.agents.python import PythonOptions

_COMMAND = sys.executable, "-P", "-m", "noslip.agents.isolation.worker"
_IMPORT_SECONDS = 300


class Pool:
    def __init__(self, options: "PythonOptions", context: AgentContext) -> None:
        check_tools(options, context)
        clock = options.clock is not None or "clock" in context.dataset.fields
        self._load = notes.Load(str(context.root), plain(options), clock)
        self.files = _try_import(self._load)
        self._idle: list[_Worker] = []
        self._talking: dict[str, _Worker] = {}  # by conversation, between its turns
        self._workers: set[_Worker] = set()
        self._recording = None
        context.models.closing.push_async_callback(self._close)
        if options.recording and options.record:
            self._recording = Recording(context.root / options.recording, must_exist=False)
            context.models.closing.callback(self._recording.save)

    async def answer(self, case: Case, trial: Trial) -> Output:
        worker = self._talking.pop(trial.conversation, None) or await self._free_worker(trial)
        seen = replace(case, expected=None, graders={})
        run = notes.Run(
            seen, trial.repeat, trial.run_seed, trial.turn, trial.conversation, trial.now
        )
        try:
            done = await worker.run(run, trial)
        except BaseException:
            await self._retire(worker)
            raise
        if not trial.in_conversation:
            self._idle.append(worker)
        else:  # the agent may remember the conversation in its process
            self._talking[trial.conversation] = worker
            trial.on_end = partial(self._release, trial.conversation)
        for secret in done.secrets:
            declare_secret(secret)
        trial.trace.from_spans = done.from_spans or trial.trace.from_spans
        trial.trace.state = done.state
        if self._recording:
            self._recording.add(case.id, trial.repeat, done.real_calls)
        if done.failure:
            raise Named(done.failure)
        return done.output or Output()

    def _release(self, conversation: str) -> None:
        if worker := self._talking.pop(conversation, None):
            self._idle.append(worker)

    async def _free_worker(self, trial: Trial) -> "_Worker":
        while self._idle:
            if (worker := self._idle.pop()).alive:
                return worker
            await self._retire(worker)
        worker = _Worker()
        self._workers.add(worker)
        try:
            with trial.attempt.paused():
                async with asyncio.timeout(_IMPORT_SECONDS):
                    await worker.start(self._load)
        except (
            AgentFailed,
            OSError,
        ) as error:  # it imported a moment ago, so the machine is at fault
            await self._retire(worker)
            raise Unavailable(f"a worker could not start: {error}") from None
        return worker

    async def _retire(self, worker: "_Worker") -> None:
        await worker.kill()
        self._workers.discard(worker)

    async def _close(self) -> None:
        await asyncio.gather(*(worker.finish() for worker in self._workers))


def _try_import(load: notes.Load) -> list[Path]:
    """Bad config must show before any call. Returns the agent's files."""
    with tempfile.TemporaryFile() as log:
        try:
            done = subprocess.run(
                _COMMAND,
                input=notes.framed(load),
                stdout=subprocess.PIPE,
                stderr=log,
                timeout=_IMPORT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise NoslipError(f"Importing the agent took over {_IMPORT_SECONDS} s.") from None
        if not done.stdout:
            raise NoslipError(f"The process died as it imported the agent.\n{tail_of(log)}")
    ready = notes.from_worker.decode(done.stdout[notes.LENGTH_BYTES :])
    if ready.error:
        raise NoslipError(ready.error)
    return [Path(file) for file in ready.files]


class _Worker:
    _process: asyncio.subprocess.Process | None = None

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def start(self, load: notes.Load) -> None:
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *_COMMAND, stdin=pipe, stdout=pipe, stderr=self._log, start_new_session=True
        )
        self._tell(load)
        if error := (await self._hear()).error:
            raise AgentFailed(error)

    async def run(self, run: notes.Run, trial: Trial) -> notes.Done:
        self._log.seek(0)
        self._log.truncate()
        self._tell(run)
        while not isinstance(note := await self._hear(), notes.Done):
            if isinstance(note, notes.Steps):
                trial.trace.tool_calls += note.tool_calls
                trial.trace.chunks += note.chunks
                trial.check()
            elif isinstance(note, notes.Unmetered):
                trial.unmetered_call(opening=note.opening, fault=note.fault)
            elif trial.relay:
                trial.relay(note.request).add_done_callback(partial(self._reply, note.number))
        return note

    def _reply(self, number: int, future: "Future[Response]") -> None:
        if not future.cancelled() and self.alive:
            self._tell(notes.Reply(number, future.result()))

    def _tell(self, note: Any) -> None:
        assert self._process and self._process.stdin
        self._process.stdin.write(notes.framed(note))

    async def _hear(self) -> Any:
        assert self._process and self._process.stdout
        read = self._process.stdout.readexactly
        try:
            body = await read(int.from_bytes(await read(notes.LENGTH_BYTES)))
        except asyncio.IncompleteReadError:
            message = f"its process ended with status {await self._process.wait()}"
            raise AgentFailed(message, tail_of(self._log)) from None
        return notes.from_worker.decode(body)

    async def finish(self) -> None:
        """Give its exit handlers, such as a tracer's last flush, a moment."""
        if self._process and self._process.stdin and self.alive:
            self._process.stdin.close()
            await asyncio.wait([asyncio.ensure_future(self._process.wait())], timeout=3)
        await self.kill()

    async def kill(self) -> None:
        if self._process:
            await kill(self._process)
        self._log.close()
