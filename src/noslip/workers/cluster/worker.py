"""A worker on a cluster's machine, as the client sees it."""

import asyncio
import time
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from noslip.core.errors import Halt
from noslip.workers.client import Worker, WorkerExited, WorkerLost
from noslip.workers.cluster import host
from noslip.workers.cluster.connection import Connection, Lease


class Stopwatch(Protocol):
    """Times a request. Waiting for the cluster does not count."""

    call_timeout: float

    def paused(self) -> AbstractContextManager[None]: ...

    def exclude(self, start: float, end: float) -> None: ...


class ClusterWorker(Worker):
    def __init__(self, connection: Connection, lease: Lease, stopwatch: Stopwatch) -> None:
        super().__init__()
        self._connection, self.lease, self._stopwatch = connection, lease, stopwatch
        self.started, self.folder = bool(lease.folder), lease.folder
        self._unsent, self._polling = b"", False

    async def launch(self, spec: host.LaunchSpec, archive: bytes) -> None:
        """Start the process, if the lease came without one."""
        call, lease = self._connection.call, self.lease
        async with self._connection.uploading[lease.address]:  # the files go to each machine once
            folder = await call(lease, host.launch, spec, None)
            folder = folder or await call(lease, host.launch, spec, archive)
        if isinstance(folder, Exception):
            raise Halt(f"The Dask worker {lease.address} cannot run the agent: {folder}.")
        self.folder = folder

    def release(self) -> None:
        """End the lease. The machine keeps the process for a later one."""
        self._connection.in_background(self._release())

    async def _release(self) -> None:
        with suppress(WorkerLost, Halt):
            await self._connection.call(self.lease, host.release)
        self.lease.task.release()

    def send(self, data: bytes) -> None:
        if self._polling:
            self._connection.in_background(self._send_now(data))
        else:  # it goes with the next poll
            self._unsent += data

    async def _send_now(self, data: bytes) -> None:
        try:
            await self._connection.call(self.lease, host.exchange, data, 0)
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
        seconds = min(1.0, self._stopwatch.call_timeout / 8)  # so a stall shows within the limit
        data, self._unsent = self._unsent, b""
        due, self._polling = time.monotonic() + seconds, True
        exchange = self._connection.call(self.lease, host.exchange, data, seconds)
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
