"""Launches workers on this machine."""

import asyncio
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, Self
from weakref import WeakSet

from msgspec import Raw

from noslip.core.process import kill, tail_of
from noslip.workers.client import Worker, WorkerExited

_COMMAND = sys.executable, "-P", "-m", "noslip.workers.server"
_BUFFER_BYTES = 2**30
_EXIT_SECONDS = 3


class LocalWorker(Worker):
    def __init__(self, process: Process, log: IO[bytes]) -> None:
        super().__init__()
        assert process.stdin and process.stdout
        self._process, self._log = process, log
        self._stdin, self._stdout = process.stdin, process.stdout

    @classmethod
    async def launch(cls, *, own_session: bool = True, **place: Any) -> Self:
        """`place` is `cwd` and `env`. With `own_session`, Ctrl-C does not reach the worker."""
        log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            process = await asyncio.create_subprocess_exec(
                *_COMMAND,
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
                limit=_BUFFER_BYTES,
                start_new_session=own_session,
                **place,
            )
        except BaseException:
            log.close()
            raise
        return cls(process, log)

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    def forget_printed(self) -> None:
        self._log.seek(0)
        self._log.truncate()

    def send(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def receive(self) -> bytes:
        if data := await self._stdout.read(_BUFFER_BYTES):
            return data
        status = await self._process.wait()
        raise WorkerExited(status, "" if self._log.closed else tail_of(self._log))

    async def close(self) -> None:
        """Gives its exit handlers, such as a tracer's last flush, a moment."""
        try:
            if self.alive:
                self._stdin.close()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        finally:
            await self.kill()

    async def kill(self) -> None:
        if not self._log.closed:  # only once, as its id may be another process's later
            self._log.close()
            await kill(self._process)
            await super().kill()


class LocalPool:
    """Workers that take one request at a time, and are kept for the next."""

    def __init__(self) -> None:
        self._idle: list[LocalWorker] = []
        self._all = WeakSet[LocalWorker]()

    async def take_idle(self) -> LocalWorker | None:
        while self._idle:
            if (worker := self._idle.pop()).alive:
                worker.forget_printed()
                return worker
            await worker.kill()
        return None

    async def launch(self, **place: Any) -> LocalWorker:
        self._all.add(worker := await LocalWorker.launch(**place))
        return worker

    def release(self, worker: LocalWorker) -> None:
        self._idle.append(worker)

    async def close(self) -> None:
        await asyncio.gather(*(worker.close() for worker in self._all))


def try_start(handler: str, body: object) -> Raw:
    """Starts a worker only to get its hello, and closes it. It blocks the caller."""

    async def start() -> Raw:
        worker = await LocalWorker.launch(own_session=False)
        try:
            return await worker.start(handler, body)
        finally:
            await worker.close()

    with ThreadPoolExecutor(1) as thread:  # the caller's thread may have a running loop
        return thread.submit(asyncio.run, start()).result()
