"""Noticing that a Python agent is stuck in one network call, by looking at its stacks.

A call that returns leaves its frame, so the same frame at the same instruction is the same call.
Nothing is patched, and a quick sample is never looked at.
"""

import asyncio
import dis
import gc
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from noslip.agents.outages.network import in_client, only_waits, stack_lines, waits_on_network
from noslip.agents.trial import Trial
from noslip.core.errors import Outage
from noslip.runtime.call_context import RUNS_LOOP, CallContext, call_of, run_job, run_thread
from noslip.usercode.loading import users_traceback

_CHECKS = 20  # in a sample's time limit
_FRESH_SECONDS = 0.02  # samples that are looked at together share one snapshot of all the threads
_DRIVERS = ("psycopg2", "pyodbc", "MySQLdb", "oracledb")  # in C, so they have no frames


class _Stack(NamedTuple):
    """Of a thread or a task."""

    frames: list[FrameType]  # the outermost first
    instruction: int
    in_background: bool = False
    blocked_by: object = None  # another task, which was running on its event loop
    native_id: int | None = None  # of a thread


class HangDetector:
    """Looks at an agent's open samples now and then. One timer serves all, as most are quick."""

    def __init__(self, timeout: float) -> None:
        self._open: dict[SampleWatch, bool] = {}  # whether it was open at the last check too
        self._interval = timeout / _CHECKS
        self._loop: asyncio.AbstractEventLoop | None = None  # that has the timer

    def watch(self, trial: Trial) -> "SampleWatch":
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop = loop
            loop.call_later(self._interval, self._check)
        return SampleWatch(trial, self._open)

    def _check(self) -> None:
        if not self._open:
            self._loop = None
            return
        asyncio.get_running_loop().call_later(self._interval, self._check)
        for watch, seen_before in list(self._open.items()):
            self._open[watch] = True
            if seen_before:
                watch.report(watch.seconds_waited())


class SampleWatch:
    """Tells the trial of a long wait while the block runs."""

    def __init__(self, trial: Trial, open_samples: "dict[SampleWatch, bool]") -> None:
        self._trial, self._open = trial, open_samples
        self._since: dict[object, float] = {}
        self._blockers: set[object] = set()
        self._reported = False

    def __enter__(self) -> None:
        self._open[self] = False

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        del self._open[self]
        self.report(0.0)
        if isinstance(error, TimeoutError) and self._left_a_thread_waiting():
            outage = Outage("the agent gave up on a thread that waits for a server's reply")
            outage.detail = f"{users_traceback(error)}\n{error!r}"
            raise outage

    def _left_a_thread_waiting(self) -> bool:
        """A timeout around a thread's job does not say what that thread was doing."""
        mine = _snapshot()[1].get(id(self._trial), ())
        jobs = [s for s in mine if not s.in_background and not _is_task(s.frames[-1])]
        return bool(jobs) and all(map(_on_network, jobs))

    def report(self, seconds: float) -> None:
        if seconds or self._reported:
            self._trial.note_network_wait(seconds or None)
        self._reported = bool(seconds)

    def seconds_waited(self) -> float:
        """For how long it has done nothing but wait for the same network calls."""
        now, stacks = _snapshot()
        mine = [(s, _on_network(s)) for s in stacks.get(id(self._trial), ())]
        # A client's heartbeat is not the agent at work.
        counted = [(s, network) for s, network in mine if network or not s.in_background]
        positions = (
            _position(s) if network else (s.frames[-1], s.instruction) for s, network in counted
        )
        self._since = {position: self._since.get(position, now) for position in positions}
        before, self._blockers = self._blockers, {s.blocked_by for s, _ in counted if s.blocked_by}
        if before & self._blockers:  # its reply may have come long ago
            return 0.0
        if not any(network for _, network in counted):
            return 0.0
        if not all(network or _idle(s) for s, network in counted):
            return 0.0
        return now - max(self._since.values())


def _on_network(stack: _Stack) -> bool:
    lines = stack_lines((frame, frame.f_lineno) for frame in stack.frames)
    return waits_on_network(lines) or _calls_driver(stack.frames[-1], lines[-1].source)


def _position(stack: _Stack) -> object:
    """What stays equal for as long as one network call lasts."""
    frame = stack.frames[-1]
    [last] = stack_lines([(frame, frame.f_lineno)])
    if in_client(last) or only_waits(last) or not _in_loop(frame, stack.instruction):
        return frame, stack.instruction
    try:  # Linux counts how often a thread has run
        return frame, Path(f"/proc/self/task/{stack.native_id}/schedstat").read_text()
    except OSError:
        return object()


def _calls_driver(frame: FrameType, source: str) -> bool:
    return ".execute(" in source and any(
        str(type(value).__module__).startswith(_DRIVERS) for value in frame.f_locals.values()
    )


def _in_loop(frame: FrameType, instruction: int) -> bool:
    """There, the same instruction may be the thousandth call."""
    jumps = (i for i in dis.get_instructions(frame.f_code) if "JUMP_BACKWARD" in i.opname)
    return any(jump.argval <= instruction < jump.offset for jump in jumps)


def _idle(stack: _Stack) -> bool:
    """It waits for another thread or task, and not for time to pass."""
    frame = stack.frames[-1]
    if frame.f_code.co_name == "sleep":
        return False
    return _is_task(frame) or only_waits(stack_lines([(frame, frame.f_lineno)])[0])


def _is_task(frame: FrameType) -> bool:
    return frame.f_back is None  # a suspended coroutine has no caller


_latest: tuple[float, dict[int, list[_Stack]]] = (-1.0, {})


def _snapshot() -> tuple[float, dict[int, list[_Stack]]]:
    """When it was, and the stacks of each call of users' code, by the id of its context."""
    global _latest
    if time.monotonic() - _latest[0] > _FRESH_SECONDS:
        stacks = defaultdict(list)
        for call, stack in _stacks():
            stacks[id(call)].append(stack)
        _latest = time.monotonic(), stacks
        asyncio.get_running_loop().call_later(_FRESH_SECONDS, _forget)
    return _latest


def _forget() -> None:
    """The frames hold users' objects."""
    global _latest
    _latest = (-1.0, {})


def _stacks() -> Iterator[tuple[CallContext | None, _Stack]]:
    current = sys._current_frames()
    for thread in threading.enumerate():
        innermost = current.get(thread.ident or 0)
        if innermost is None or thread is threading.current_thread():
            continue
        frames = [frame for frame, _ in walk_stack(innermost)][::-1]
        owner: CallContext | None = None
        own_thread = False
        for frame in frames:
            if frame.f_code is run_job.__code__ or frame.f_code is run_thread.__code__:
                owner, own_thread = frame.f_locals["call"], frame.f_code is run_thread.__code__
            elif frame.f_code is RUNS_LOOP:
                loop = frame.f_locals["self"]
                tasks = asyncio.all_tasks(loop)
                running = next(filter(_is_running, tasks), None)  # the thread's stack is its own
                owner, own_thread = call_of(running) if running else None, False
                for task in tasks - {running}:
                    if awaited := list(_awaited(task.get_coro())):
                        stack = _Stack(awaited, awaited[-1].f_lasti, blocked_by=running)
                        yield call_of(task), stack
        background = own_thread and thread.daemon
        yield owner, _Stack(frames, innermost.f_lasti, background, native_id=thread.native_id)


def _is_running(task: "asyncio.Task[Any]") -> bool:
    return bool(getattr(task.get_coro(), "cr_running", False))


def _awaited(step: Any) -> Iterator[FrameType]:
    while step is not None:
        for kind, link in (("cr", "cr_await"), ("ag", "ag_await"), ("gi", "gi_yieldfrom")):
            if frame := getattr(step, f"{kind}_frame", None):
                yield frame
                step = getattr(step, link)
                break
        else:  # `async for` and `__await__` put a wrapper between, which has no way in
            wraps = type(step).__name__ in ("async_generator_asend", "coroutine_wrapper")
            step = next(iter(gc.get_referents(step)), None) if wraps else None
