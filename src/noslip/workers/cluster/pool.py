"""Workers on a cluster's machines, as the client sees them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from noslip.core.errors import Halt
from noslip.workers.client import Worker, WorkerExited, WorkerLost
from noslip.workers.cluster import host
from noslip.workers.cluster.connection import Connection, Lease


class Stopwatch(Protocol):
    """Times a request. Waiting for the cluster does not count."""

    def paused(self) -> AbstractContextManager[None]: ...

    def exclude(self, start: float, end: float) -> None: ...


class ClusterPool:
    def __init__(
        self, connection: Connection, spec: host.LaunchSpec, archive: bytes | None, timeout: float
    ) -> None:
        self.connection, self._spec, self._archive = connection, spec, archive
        # A machine that stops answering must be noticed well within a request's time limit.
        self.poll_seconds = min(1.0, timeout / 8)
        self._sending: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._background: set[asyncio.Task[None]] = set()

    async def take(self, stopwatch: Stopwatch) -> "ClusterWorker":
        lease = await self.connection.lease()
        started = lease.folder is not None
        try:
            folder = lease.folder or await self._launch(lease)
        except BaseException:
            lease.task.release()
            raise
        worker = ClusterWorker(self, lease, folder, stopwatch)
        worker.started = started
        return worker

    async def _launch(self, lease: Lease) -> str:
        call = self.connection.call
        async with self._sending[lease.address]:  # the files go to each machine once
            folder = await call(lease, host.launch, self._spec, None)
            folder = folder or await call(lease, host.launch, self._spec, self._archive)
        if isinstance(folder, Exception):
            raise Halt(f"The Dask worker {lease.address} cannot run the agent: {folder}.")
        return str(folder)

    def release(self, worker: "ClusterWorker") -> None:
        self.in_background(self._release(worker.lease))

    async def _release(self, lease: Lease) -> None:
        with suppress(WorkerLost, Halt):
            await self.connection.call(lease, host.release)
        lease.task.release()

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        if self._background:
            await asyncio.wait(self._background, timeout=1)
        for task in self._background:
            task.cancel()
        await self.connection.close()


class ClusterWorker(Worker):
    def __init__(self, pool: ClusterPool, lease: Lease, folder: str, stopwatch: Stopwatch) -> None:
        """`folder` is the project's, on that machine."""
        super().__init__()
        self._pool, self.lease, self.folder, self._stopwatch = pool, lease, folder, stopwatch
        self._unsent, self._polling = b"", False

    def send(self, data: bytes) -> None:
        if self._polling:
            self._pool.in_background(self._send_now(data))
        else:  # it goes with the next poll
            self._unsent += data

    async def _send_now(self, data: bytes) -> None:
        try:
            await self._pool.connection.call(self.lease, host.exchange, data, 0)
        except (WorkerLost, Halt) as error:
            self._fail(error)

    async def receive(self) -> bytes:
        while not (reply := await self._poll()):
            pass
        if isinstance(reply, WorkerExited):
            raise reply
        return reply

    async def _poll(self) -> bytes | WorkerExited:
        """A host answers in time even with nothing to say. While it is late, the clock stops."""
        seconds, data, self._unsent = self._pool.poll_seconds, self._unsent, b""
        due, self._polling = time.monotonic() + seconds, True
        exchange = self._pool.connection.call(self.lease, host.exchange, data, seconds)
        call: asyncio.Task[bytes | WorkerExited] = asyncio.create_task(exchange)
        try:
            if not (await asyncio.wait([call], timeout=2 * seconds))[0]:
                self._stopwatch.exclude(due, time.monotonic())
                with self._stopwatch.paused():
                    await asyncio.wait([call])
            return call.result()
        finally:
            self._polling = False
            call.cancel()

    async def kill(self) -> None:
        self.lease.task.release()
        await super().kill()
