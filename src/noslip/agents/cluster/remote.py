"""Worker processes on a cluster's machines, as the pool sees them."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from noslip.agents.cluster import host
from noslip.agents.cluster.connection import Connection, Lease
from noslip.agents.cluster.shipment import Shipment
from noslip.agents.isolation import notes
from noslip.agents.isolation.workers import IMPORT_SECONDS, Worker, WorkerLost
from noslip.agents.trial import Trial
from noslip.core.errors import AgentFailed, Halt, Unavailable


class Cluster:
    def __init__(self, connection: Connection, shipment: Shipment, timeout: float) -> None:
        self.connection, self.shipment = connection, shipment
        # A machine that stops answering must be noticed well within the agent's time limit.
        self.poll_seconds = min(1.0, timeout / 8)
        self._sending: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._errands: set[asyncio.Task[None]] = set()

    async def take(self, trial: Trial) -> Worker:
        with trial.attempt.paused():
            lease = await self.connection.lease()
            worker = _Remote(self, lease, trial)
            try:
                if lease.folder is None:
                    await self._start(worker, lease)
            except BaseException:
                await worker.kill()
                raise
        return worker

    async def _start(self, worker: "_Remote", lease: Lease) -> None:
        call, shipment = self.connection.call, self.shipment
        async with self._sending[lease.address]:  # the files go to each worker once
            folder = await call(lease, host.launch, shipment.launch, None)
            folder = folder or await call(lease, host.launch, shipment.launch, shipment.archive)
        if isinstance(folder, Exception):
            raise Halt(f"The Dask worker {lease.address} cannot run the agent: {folder}.")
        lease.folder = folder
        worker.tell(shipment.load_in(folder))
        try:
            async with asyncio.timeout(IMPORT_SECONDS):
                ready = await worker.hear()
        except (AgentFailed, TimeoutError) as error:
            why = str(error) or "the import took too long"
            raise Unavailable(f"the agent could not start on {lease.address}: {why}") from None
        shipment.check_import(ready, folder, lease.address)
        shipment.check_loaded(ready.loaded, folder, lease.address)

    def errand(self, work: Coroutine[Any, Any, None]) -> None:
        self._errands.add(task := asyncio.create_task(work))
        task.add_done_callback(self._errands.discard)

    async def close(self) -> None:
        if self._errands:
            await asyncio.wait(self._errands, timeout=1)
        for errand in self._errands:
            errand.cancel()
        await self.connection.close()


class _Remote(Worker):
    def __init__(self, cluster: Cluster, lease: Lease, trial: Trial) -> None:
        self._cluster, self._lease, self._attempt = cluster, lease, trial.attempt
        self._call = cluster.connection.call
        self._told, self._heard = b"", deque[bytes]()
        self._listening = self._left_trace = self._lost = False

    async def run(self, run: notes.Run, trial: Trial) -> notes.Done:
        shipment, address, folder = self._cluster.shipment, self._lease.address, self._lease.folder
        assert folder
        try:
            done = await super().run(run, trial)
        except WorkerLost:
            if self._left_trace:  # the runner tries it again, from the start
                raise Unavailable(f"the Dask worker {address} was lost") from None
            raise
        for lack in filter(None, [done.lack, *done.misses]):
            shipment.check_lack(lack, folder, address)
        if done.loaded:
            shipment.check_loaded(done.loaded, folder, address)
        if failure := done.failure:
            message, detail = (
                shipment.localised(t, folder) for t in (failure.message, failure.detail)
            )
            done.failure = replace(failure, message=message, detail=detail)
        return done

    def tell(self, note: Any) -> None:
        if self._listening:
            self._cluster.errand(self._send(notes.framed(note)))
        else:
            self._told += notes.framed(note)

    async def _send(self, told: bytes) -> None:
        try:
            await self._call(self._lease, host.exchange, told, 0)
        except (WorkerLost, Halt):
            self._lost = True

    async def hear(self) -> Any:
        while not self._heard:
            if self._lost:
                raise WorkerLost
            self._heard += await self._listen()
        note = notes.from_worker.decode(self._heard.popleft())
        if isinstance(note, notes.Ended):
            raise note.error()
        self._left_trace |= not isinstance(note, notes.Ready)
        return note

    async def _listen(self) -> list[bytes]:
        """A worker answers in time even with nothing to say. While it is late, the clock stops."""
        seconds, told, self._told = self._cluster.poll_seconds, self._told, b""
        due, self._listening = time.monotonic() + seconds, True
        call = asyncio.create_task(self._call(self._lease, host.exchange, told, seconds))
        try:
            if not (await asyncio.wait([call], timeout=2 * seconds))[0]:
                self._attempt.excuse(due, time.monotonic())
                with self._attempt.paused():
                    await asyncio.wait([call])
            return list(call.result())
        finally:
            self._listening = False
            call.cancel()

    def release(self) -> None:
        self._cluster.errand(self._release())

    async def _release(self) -> None:
        with suppress(WorkerLost, Halt):
            await self._call(self._lease, host.release)
        self._lease.task.release()

    async def kill(self) -> None:
        self._lease.task.release()
