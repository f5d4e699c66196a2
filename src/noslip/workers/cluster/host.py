"""What runs in a Dask worker: it keeps a project's files and processes, and relays their pipes.

Its state belongs to one event loop. The agent never enters the Dask worker's own process.
Errors are returned, not raised: Dask would log the call's arguments, which may hold a case.
"""

import asyncio
import io
import os
import shutil
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from distributed import Status, Worker, get_worker
from msgspec import Struct

from noslip import __version__
from noslip.core.errors import NoslipError
from noslip.workers.client import WorkerExited
from noslip.workers.local import LocalPool, LocalWorker

TOPIC = "noslip"  # of the events that say where a task has started
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 120  # then a client's files are deleted; if it comes back, it sends them again
# A machine that shuts down may kill the agent just before its worker. That is no crash.
_SHUTDOWN_SECONDS = 1


class LaunchSpec(Struct):
    """How to start a worker process. Paths are from the project's folder."""

    version: str
    folder: str | None = None  # where the project is, if it needs no sending
    cwd: str = "."
    import_from: list[str] = []
    variables: dict[str, str] = {}


class _ClientState:
    """What one suite of one run has on this machine. No other run ever uses it."""

    def __init__(self, name: str) -> None:
        self.name, self.slots, self.pool = name, 0, LocalPool()
        self.folder: Path | None = None
        self.copy: Path | None = None
        self.expiry: asyncio.Task[None] | None = None

    async def expire(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        _clients.pop(self.name, None)
        await self.pool.close()
        if self.copy:
            shutil.rmtree(self.copy, ignore_errors=True)


class _Slot:
    """The host's side of a lease."""

    def __init__(self, client: _ClientState, scratch: str, process: LocalWorker | None) -> None:
        self.client, self.scratch, self.process = client, scratch, process
        self.released = asyncio.Event()


_clients: dict[str, _ClientState] = {}
_slots: dict[str, _Slot] = {}
_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Not Dask's own, which on Windows cannot start processes."""
    if sys.platform == "win32":
        loop = asyncio.ProactorEventLoop()
    else:
        loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _submit(work: Coroutine[Any, Any, Any]) -> Future[Any]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop())


async def call(function: Callable[..., Coroutine[Any, Any, Any]], *arguments: Any) -> Any:
    """How a client runs the public coroutines below."""
    return await asyncio.wrap_future(_submit(function(*arguments)))


def hold(name: str, key: str) -> None:
    """The task. Cancelling it kills its process, and Dask does that when the client is gone."""
    _submit(_hold(get_worker(), name, key)).result()


def _is_wanted(worker: Worker, key: str) -> bool:
    closing = worker.status in (Status.closing, Status.closed, Status.failed)
    return not closing and worker.state.tasks[key].state != "cancelled"


async def _hold(worker: Worker, name: str, key: str) -> None:
    client = _clients.setdefault(name, _ClientState(name))
    if client.expiry:
        client.expiry.cancel()
    client.slots += 1
    slot = _slots[key] = _Slot(client, worker.local_directory, await client.pool.take_idle())
    try:
        warm = str(client.folder) if slot.process else ""
        worker.log_event(TOPIC, {"key": key, "address": worker.address, "folder": warm})
        while _is_wanted(worker, key) and not slot.released.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(slot.released.wait(), _POLL_SECONDS)
    finally:
        del _slots[key]
        if slot.process:
            await slot.process.kill()
        client.slots -= 1
        if not client.slots:
            client.expiry = asyncio.create_task(client.expire(_IDLE_SECONDS))


async def launch(key: str, spec: LaunchSpec, archive: bytes | None) -> str | Exception | None:
    """Start the lease's process. Returns the project's folder, or "" to ask for the archive."""
    if spec.version != __version__:
        return NoslipError(f"it has noslip {__version__}, and this is {spec.version}")
    if (slot := _slots.get(key)) is None:
        return None
    client = slot.client
    try:
        if spec.folder:
            client.folder = Path(spec.folder)
        elif client.folder is None:
            if archive is None:
                return ""
            client.copy = Path(tempfile.mkdtemp(prefix="noslip-", dir=slot.scratch)).resolve()
            await asyncio.to_thread(_unpack, archive, client.copy)
            client.folder = client.copy
        (cwd := client.folder / spec.cwd).mkdir(parents=True, exist_ok=True)
        slot.process = await client.pool.launch(cwd=cwd, env=_environment(client.folder, spec))
    except OSError as error:
        return error
    if key not in _slots:
        await slot.process.kill()
        return None
    return str(client.folder)


def _environment(folder: Path, spec: LaunchSpec) -> dict[str, str]:
    variables = os.environ | spec.variables
    paths = [str(folder / path) for path in spec.import_from]
    if paths := [*paths, *filter(None, [variables.get("PYTHONPATH")])]:
        variables["PYTHONPATH"] = os.pathsep.join(paths)
    return variables


def _unpack(archive: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(archive)) as packed:
        for entry in packed.infolist():
            mode = entry.external_attr >> 16  # a script must still be one that can be run
            Path(packed.extract(entry, folder)).chmod(mode & 0o777 | 0o600)


async def exchange(key: str, data: bytes, seconds: float) -> bytes | WorkerExited | None:
    """Write to the process, and wait `seconds` for its output. None if the lease is over."""
    if (slot := _slots.get(key)) is None or (process := slot.process) is None:
        return None
    process.send(data)
    try:
        return await asyncio.wait_for(process.receive(), seconds) if seconds else b""
    except TimeoutError:
        return b""
    except WorkerExited as exited:
        await asyncio.sleep(_SHUTDOWN_SECONDS if exited.status < 0 else 0)
        return exited if key in _slots else None


async def release(key: str) -> None:
    if slot := _slots.get(key):
        if slot.process:
            slot.client.pool.release(slot.process)
        slot.process = None
        slot.released.set()


async def forget(name: str) -> None:
    if client := _clients.get(name):
        for slot in _slots.values():
            if slot.client is client:
                slot.released.set()
        await client.expire(0)
