"""What runs in a Dask worker: it keeps a suite's files and processes, and passes notes on.

Its state belongs to the worker's event loop. The agent never enters the worker's own process.
What has a case among its arguments returns its faults, since Dask logs those of a call that raises.
"""

import asyncio
import io
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

from distributed import Status, Worker, get_worker
from msgspec import Struct

from noslip import __version__
from noslip.agents.isolation import notes
from noslip.agents.isolation.workers import COMMAND
from noslip.core.errors import NoslipError
from noslip.core.process import tail_of
from noslip.core.records import to_json

TOPIC = "noslip"  # of the events that say where a task has started
_LOOK_SECONDS = 0.1
_IDLE_SECONDS = 120  # then a suite's noslip is taken for dead; if it is not, it sends all again
_EXIT_SECONDS = 3
# A machine that shuts down may kill the agent just before its worker. That is no crash.
_DYING_SECONDS = 1


class Launch(Struct):
    """How to start a worker process. Paths are from the project's folder."""

    version: str
    folder: str | None = None  # where the project is, if it needs no sending
    start: str = "."
    import_from: list[str] = []
    variables: dict[str, str] = {}


class _Process:
    """Read by a thread: on Windows, Dask's event loop has no subprocesses."""

    def __init__(self, folder: Path, launch: Launch) -> None:
        variables = os.environ | launch.variables
        paths = [str(folder / path) for path in launch.import_from]
        if paths := [*paths, *filter(None, [variables.get("PYTHONPATH")])]:
            variables["PYTHONPATH"] = os.pathsep.join(paths)
        (folder / launch.start).mkdir(parents=True, exist_ok=True)
        self.heard: asyncio.Queue[bytes] = asyncio.Queue()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.popen = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            cwd=folder / launch.start,
            env=variables,
            start_new_session=True,
        )
        self._killed = False
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        assert self.popen.stdout
        with self.popen.stdout as pipe, suppress(RuntimeError):  # the worker's loop has closed
            while body := notes.read_body(pipe):
                loop.call_soon_threadsafe(self.heard.put_nowait, body)
            loop.call_soon_threadsafe(self._ended, self.popen.wait())

    def _ended(self, status: int) -> None:
        if not self._killed:
            body = to_json(notes.Ended(status, tail_of(self.log)))
            delay = _DYING_SECONDS if status < 0 else 0
            asyncio.get_running_loop().call_later(delay, self.heard.put_nowait, body)

    def write(self, data: bytes) -> None:
        assert self.popen.stdin
        with suppress(OSError, ValueError):  # it has ended, which `_read` reports
            self.popen.stdin.write(data)
            self.popen.stdin.flush()

    def finish(self) -> None:
        """Give its exit handlers a moment."""
        assert self.popen.stdin
        with suppress(OSError, subprocess.TimeoutExpired):
            self.popen.stdin.close()
            self.popen.wait(_EXIT_SECONDS)

    def kill(self) -> None:
        self._killed = True
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self.popen.pid, signal.SIGKILL)
            else:
                self.popen.kill()
        self.log.close()


class _Site:
    """What one suite of one run has on this worker. No other run ever uses it."""

    def __init__(self, name: str) -> None:
        self.name, self.leases = name, 0
        self.folder: Path | None = None
        self.copy: Path | None = None
        self.idle: list[_Process] = []
        self.expiry: asyncio.TimerHandle | None = None

    def warm_process(self) -> _Process | None:
        while self.idle:
            if (process := self.idle.pop()).popen.poll() is None:
                process.log.seek(0)
                process.log.truncate()
                return process
            process.kill()
        return None

    def clear(self) -> None:
        if self.expiry:
            self.expiry.cancel()
        _sites.pop(self.name, None)
        while self.idle:
            self.idle.pop().kill()
        if self.copy:
            shutil.rmtree(self.copy, ignore_errors=True)


class _Lease:
    def __init__(self, site: _Site, scratch: str) -> None:
        self.site, self.scratch, self.process = site, scratch, site.warm_process()
        self.released = asyncio.Event()


_sites: dict[str, _Site] = {}
_leases: dict[str, _Lease] = {}


def hold(name: str, key: str) -> None:
    """The task. Cancelling it kills its process, and Dask does that when noslip is gone."""
    worker = get_worker()
    loop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
    asyncio.run_coroutine_threadsafe(_hold(worker, name, key), loop).result()


def _is_wanted(worker: Worker, key: str) -> bool:
    closing = worker.status in (Status.closing, Status.closed, Status.failed)
    return not closing and worker.state.tasks[key].state != "cancelled"


async def _hold(worker: Worker, name: str, key: str) -> None:
    site = _sites.setdefault(name, _Site(name))
    if site.expiry:
        site.expiry.cancel()
    site.leases += 1
    lease = _leases[key] = _Lease(site, worker.local_directory)
    try:
        warm = str(site.folder) if lease.process else None
        worker.log_event(TOPIC, {"key": key, "address": worker.address, "folder": warm})
        while _is_wanted(worker, key) and not lease.released.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(lease.released.wait(), _LOOK_SECONDS)
    finally:
        del _leases[key]
        if lease.process:
            lease.process.kill()
        site.leases -= 1
        if not site.leases:
            site.expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, site.clear)


async def launch(key: str, how: Launch, archive: bytes | None) -> str | Exception | None:
    """Start the lease's process. Returns the project's folder, or "" to ask for the archive."""
    if how.version != __version__:
        return NoslipError(f"it has noslip {__version__}, and this is {how.version}")
    if (lease := _leases.get(key)) is None:
        return None
    site = lease.site
    try:
        if how.folder:
            site.folder = Path(how.folder)
        elif site.folder is None:
            if archive is None:
                return ""
            site.copy = Path(tempfile.mkdtemp(prefix="noslip-", dir=lease.scratch)).resolve()
            await asyncio.to_thread(_unpack, archive, site.copy)
            site.folder = site.copy
        if key not in _leases:
            return None
        lease.process = _Process(site.folder, how)
    except OSError as error:
        return error
    return str(site.folder)


def _unpack(archive: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(archive)) as packed:
        for entry in packed.infolist():
            mode = entry.external_attr >> 16  # a script must still be one that can be run
            Path(packed.extract(entry, folder)).chmod(mode & 0o777 | 0o600)


async def exchange(key: str, told: bytes, seconds: float) -> list[bytes] | None:
    """Pass notes to the process, and wait so long for its own. None if the lease is over."""
    if (lease := _leases.get(key)) is None or (process := lease.process) is None:
        return None
    if told:
        await asyncio.to_thread(process.write, told)
    if not seconds:
        return []
    try:
        async with asyncio.timeout(seconds):
            first = await process.heard.get()
    except TimeoutError:
        return []
    return [first, *(process.heard.get_nowait() for _ in range(process.heard.qsize()))]


async def release(key: str) -> None:
    if lease := _leases.get(key):
        if lease.process:
            lease.site.idle.append(lease.process)
        lease.process = None
        lease.released.set()


async def forget(name: str) -> None:
    if site := _sites.get(name):
        for lease in _leases.values():
            if lease.site is site:
                if lease.process:
                    lease.process.kill()
                lease.released.set()
        await asyncio.gather(*(asyncio.to_thread(process.finish) for process in site.idle))
        site.clear()
