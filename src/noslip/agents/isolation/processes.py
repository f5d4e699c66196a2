"""Worker processes on this machine."""

import asyncio
import subprocess
import tempfile
from typing import Any

from noslip.agents.isolation import notes
from noslip.agents.isolation.workers import COMMAND, IMPORT_SECONDS, Worker
from noslip.agents.trial import Trial
from noslip.core.errors import AgentFailed, NoslipError, Unavailable
from noslip.core.process import kill, tail_of


def try_import(load: notes.Load) -> notes.Ready:
    """Bad config must show before any call."""
    with tempfile.TemporaryFile() as log:
        try:
            done = subprocess.run(
                COMMAND,
                input=notes.framed(load),
                stdout=subprocess.PIPE,
                stderr=log,
                timeout=IMPORT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise NoslipError(f"Importing the agent took over {IMPORT_SECONDS} s.") from None
        if not done.stdout:
            raise NoslipError(f"The process died as it imported the agent.\n{tail_of(log)}")
    ready: notes.Ready = notes.from_worker.decode(done.stdout[notes.LENGTH_BYTES :])
    if ready.error:
        raise NoslipError(ready.error)
    return ready


class Processes:
    def __init__(self, load: notes.Load) -> None:
        self._load = load
        self.idle: list[_Process] = []
        self.running: set[_Process] = set()

    async def take(self, trial: Trial) -> Worker:
        while self.idle:
            if (worker := self.idle.pop()).alive:
                return worker
            await worker.kill()
        worker = _Process(self)
        self.running.add(worker)
        try:
            with trial.attempt.paused():
                async with asyncio.timeout(IMPORT_SECONDS):
                    await worker.start(self._load)
        except (AgentFailed, OSError) as error:
            await worker.kill()  # it imported a moment ago, so the machine is at fault
            raise Unavailable(f"a worker could not start: {error}") from None
        return worker

    async def close(self) -> None:
        await asyncio.gather(*(worker.finish() for worker in self.running))


class _Process(Worker):
    _process: asyncio.subprocess.Process | None = None

    def __init__(self, home: Processes) -> None:
        self._home = home
        self._log = tempfile.TemporaryFile()  # noqa: SIM115

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def start(self, load: notes.Load) -> None:
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *COMMAND, stdin=pipe, stdout=pipe, stderr=self._log, start_new_session=True
        )
        self.tell(load)
        if error := (await self.hear()).error:
            raise AgentFailed(error)

    async def run(self, run: notes.Run, trial: Trial) -> notes.Done:
        self._log.seek(0)
        self._log.truncate()
        return await super().run(run, trial)

    def tell(self, note: Any) -> None:
        assert self._process and self._process.stdin
        if self.alive:
            self._process.stdin.write(notes.framed(note))

    async def hear(self) -> Any:
        assert self._process and self._process.stdout
        read = self._process.stdout.readexactly
        try:
            body = await read(int.from_bytes(await read(notes.LENGTH_BYTES)))
        except asyncio.IncompleteReadError:
            raise notes.Ended(await self._process.wait(), tail_of(self._log)).error() from None
        return notes.from_worker.decode(body)

    def release(self) -> None:
        self._home.idle.append(self)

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
        self._home.running.discard(self)
