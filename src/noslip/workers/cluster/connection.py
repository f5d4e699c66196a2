"""The connection to a Dask scheduler. Every wait has a limit, and no fault blames the agent."""

# mypy: allow-untyped-calls

import asyncio
import logging
import math
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from operator import methodcaller
from pkgutil import resolve_name
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm.addressing import parse_address, parse_host_port
from distributed.versions import VersionMismatchWarning
from toolz import pipe  # type: ignore[import-untyped]

from noslip.core.environment import expand
from noslip.core.errors import Halt, NoslipError
from noslip.core.text import clip
from noslip.runtime.patches import install
from noslip.workers.client import WorkerLost
from noslip.workers.cluster import host
from noslip.workers.cluster.options import DaskOptions

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 5
_POLL_SECONDS = 0.5
_LOOPBACK = "127.0.0.1"


@dataclass
class Lease:
    """A thread of a Dask worker, which is ours while its task runs."""

    key: str
    task: Any
    address: str
    folder: str  # the project's there, or "" if the lease comes without a process


class Connection:
    def __init__(self, options: DaskOptions | None) -> None:
        """Without options, it starts a cluster of its own."""
        self._address = _checked_address(expand(options.dask)) if options else None
        self._wait = (options or DaskOptions(dask=_LOOPBACK)).wait
        self._name = os.urandom(8).hex()
        self._client: Any = None
        self._closing = AsyncExitStack()
        self._opening: asyncio.Task[None] | None = None
        self._fatal_error: str | None = None  # why no sample can run any more
        self._starts: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._used: set[str] = set()
        self._departed: set[str] = set()
        self._background: set[asyncio.Task[None]] = set()
        self.uploading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by address

    async def lease(self) -> Lease:
        """Waits in Dask's queue, for as long as the cluster has workers."""
        self._opening = self._opening or asyncio.create_task(self._open())
        await asyncio.shield(self._opening)
        self._check()
        key = f"noslip-{os.urandom(16).hex()}"
        # By name: a worker without noslip would shut down on a task that it cannot unpickle.
        steps = f"{host.__name__}:hold", resolve_name, methodcaller("__call__", self._name, key)
        try:
            task = self._client.submit(pipe, *steps, key=key)
        except Exception as error:
            raise Halt(self._no_scheduler("was lost", error)) from None
        start = self._starts[key] = asyncio.get_running_loop().create_future()
        try:
            while not (await asyncio.wait([start], timeout=_POLL_SECONDS))[0]:
                self._check()
                if task.done():
                    await self._raise_cause(task)
        except BaseException:
            task.release()
            raise
        finally:
            del self._starts[key]
        place = start.result()
        self._used.add(place["address"])
        return Lease(key, task, place["address"], place["folder"])

    async def call(self, lease: Lease, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run one of `host`'s functions where the lease is."""
        megabytes = sum(len(each) for each in arguments if isinstance(each, bytes)) // 2**20
        deadline = time.monotonic() + self._wait + 2 + megabytes
        call = asyncio.create_task(self._run(lease.address, function, lease.key, *arguments))
        try:
            while not (await asyncio.wait([call], timeout=_POLL_SECONDS))[0]:
                self._check()
                if lease.address in self._departed or time.monotonic() > deadline:
                    break
            result = call.result() if call.done() else None
        finally:
            call.cancel()
        if result is None:
            raise WorkerLost(f"the Dask worker {lease.address} was lost")
        return result

    async def _run(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with suppress(Exception):  # Dask has many ways to say that the worker is gone
            results = await self._client.run(host.call, function, *arguments, workers=[address])
            return results[address]

    def _check(self) -> None:
        if self._fatal_error:
            raise Halt(self._fatal_error)

    async def _raise_cause(self, task: Any) -> None:
        """Why a task ended before it reported its worker."""
        try:
            await asyncio.wait_for(task.result(), _CONNECT_SECONDS)
        except (KilledWorker, OSError):
            pass
        except BaseException as error:  # Dask's own cancellation may be asyncio's class
            if (ours := asyncio.current_task()) and ours.cancelling():
                raise
            if not task.cancelled():
                raise Halt(
                    f"The Dask cluster cannot run noslip's task ({_brief(error)}). "
                    "Its workers need the same releases of noslip and Dask as this machine."
                ) from None
        raise WorkerLost

    async def _open(self) -> None:
        install(_dask_silenced)
        seconds = min(_CONNECT_SECONDS, self._wait)
        try:
            address = self._address or await self._start_cluster()
            client = Client(address, asynchronous=True, set_as_default=False, timeout=seconds)
            self._closing.push_async_callback(_close_quickly, client.close)
            self._client = await asyncio.wait_for(client, 2 * seconds)
            client.subscribe_topic(host.TOPIC, self._started)
        except Exception as error:
            self._fatal_error = self._no_scheduler("cannot be reached", error)
        else:
            self._closing.push_async_callback(_close_quickly, self._forget)
            self._closing.callback(asyncio.create_task(self._watch()).cancel)

    async def _start_cluster(self) -> str:
        """One worker in this process is enough, since every sample has a process of its own."""
        cluster = await LocalCluster(
            host=_LOOPBACK,
            protocol="tcp://",
            dashboard_address=f"{_LOOPBACK}:0",  # its HTTP server cannot be turned off
            scheduler_kwargs={"dashboard": False},
            processes=False,
            n_workers=1,
            threads_per_worker=CPU_COUNT,
            memory_limit=0,
            silence_logs=False,
            asynchronous=True,
        )
        self._closing.push_async_callback(_close_quickly, cluster.close)
        return str(cluster.scheduler_address)

    def _started(self, event: tuple[float, dict[str, Any]]) -> None:
        if (start := self._starts.get(event[1]["key"])) and not start.done():
            start.set_result(event[1])

    async def _watch(self) -> None:
        seen, empty_since = set[str](), math.inf
        while True:
            try:
                present = set(await asyncio.wait_for(self._client.nthreads(), self._wait))
            except Exception as error:
                self._fatal_error = self._no_scheduler("was lost", error)
                return
            seen |= present
            self._departed = seen - present
            empty_since = math.inf if present else min(empty_since, time.monotonic())
            if time.monotonic() - empty_since >= self._wait:
                self._fatal_error = (
                    f"The Dask cluster at {self._address} has had no workers for {self._wait:g} s. "
                    "Start some, or raise the executor's `wait`."
                )
                return
            await asyncio.sleep(_POLL_SECONDS)

    def _no_scheduler(self, what: str, error: Exception) -> str:
        return f"The Dask scheduler at {self._address or _LOOPBACK} {what} ({_brief(error)})."

    async def _forget(self) -> None:
        there = () if self._fatal_error else self._used - self._departed
        await asyncio.gather(*(self._run(address, host.forget, self._name) for address in there))

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        if self._background:
            await asyncio.wait(self._background, timeout=1)
        for task in self._background:
            task.cancel()
        if self._opening:
            self._opening.cancel()
            await asyncio.wait([self._opening])
        await self._closing.aclose()


def _checked_address(address: str) -> str:
    try:
        scheme, place = parse_address(address)
        if scheme in ("tcp", "tls") and not parse_host_port(place)[0]:
            raise ValueError
    except ValueError:
        raise NoslipError(
            f'A scheduler\'s address is like tcp://scheduler:8786, not "{address}".'
        ) from None
    return address


def _brief(error: BaseException) -> str:
    return clip(str(error), 200) or type(error).__name__


async def _close_quickly(close: Callable[[], Any]) -> None:
    """A cluster that has gone must not hold up the run's result."""
    with suppress(Exception):
        await asyncio.wait_for(close(), _CLOSE_SECONDS)


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """It logs a traceback for each fault that noslip deals with or reports itself."""
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)
    ignoring, logger = warnings.filters[0], logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)
        with suppress(ValueError):  # the caller may have reset the filters
            warnings.filters.remove(ignoring)  # type: ignore[attr-defined]
