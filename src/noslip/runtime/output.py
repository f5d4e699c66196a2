"""Keeps what users' code prints out of the report and the CI log, and its exits out of the run."""

import io
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NoReturn

from noslip.runtime.call_context import AMBIENT, follow_threads

SHOW_OUTPUT = "NOSLIP_SHOW_OUTPUT"  # set it to debug with print() or breakpoint()

_lock = threading.Lock()
_depth = 0
_undo = ExitStack()
_abandoned = False
_consoles: dict[int, int] = {}  # descriptors of the real stdout and stderr, while those are muted


class _Router:
    """A stream that gives users' text to their own call, and everyone else's to `target`."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def write(self, text: str) -> int:
        if (ambient := AMBIENT.get()) is None:
            return int(self.target.write(text) or 0)
        ambient.note_printed(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        if AMBIENT.get() and name in ("buffer", "fileno", "close", "detach"):
            return getattr(_nowhere(), name)
        return getattr(self.target, name)


_null_streams: list[Any] = []


def _nowhere() -> Any:
    """A stream that users' code may write bytes to, hand to a child, wrap or close."""
    if not _null_streams or _null_streams[-1].buffer is None or _null_streams[-1].closed:
        _null_streams.append(open(os.devnull, "w"))  # noqa: PTH123, SIM115
    return _null_streams[-1]


def note_abandoned() -> None:
    """A call was left running, and may print at any time from now on."""
    global _abandoned
    _abandoned = True


def console(number: int) -> int:
    """A descriptor for what was stdout (1) or stderr (2) before users' code was contained."""
    return _consoles.get(number, number)


def until_uncontained() -> ExitStack | None:
    return _undo if _depth else None


@contextmanager
def contained() -> Iterator[None]:
    """Runs may nest or overlap, so the first one in sets up and the last one out undoes it."""
    global _depth, _abandoned
    with _lock:
        _depth += 1
        if _depth == 1:
            follow_threads()
            _follow_forks()
            _undo.enter_context(_exit_caught())
            for name in () if os.environ.get(SHOW_OUTPUT) else ("stdout", "stderr"):
                _undo.enter_context(_routed(name))
    try:
        yield
    finally:
        with _lock:
            _depth -= 1
            if not _depth:
                _undo.close()
                _abandoned = False


@contextmanager
def _routed(name: str) -> Iterator[None]:
    before = getattr(sys, name)
    router = before if isinstance(before, _Router) else _Router(before)
    stream = router.target
    setattr(sys, name, router)
    try:
        if stream is None or stream is not getattr(sys, f"__{name}__"):
            yield  # a notebook or a test runner has the file descriptor
        else:
            with _descriptor_muted(stream) as router.target:
                yield
    finally:
        router.target = stream
        setattr(sys, name, router if _abandoned else before)


@contextmanager
def _descriptor_muted(stream: io.TextIOWrapper) -> Iterator[io.TextIOWrapper]:
    """Child processes and C libraries write past sys.stdout. Yields a way to the real file."""
    stream.flush()
    number = stream.fileno()
    with os.fdopen(os.dup(number), "w", 1, stream.encoding, stream.errors) as real:
        os.dup2(_nowhere().fileno(), number)
        _consoles[number] = real.fileno()
        try:
            yield real
        finally:
            del _consoles[number]
            stream.flush()
            os.dup2(real.fileno(), number)


@cache
def _follow_forks() -> None:
    """A forked child that held the console open would keep CI waiting for the run's end."""

    def let_go() -> None:
        for descriptor in _consoles.values():
            os.dup2(_nowhere().fileno(), descriptor)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=let_go)


@contextmanager
def _exit_caught() -> Iterator[None]:
    """os._exit(0) in an agent would end the run with a green exit code."""
    real_exit, process = os._exit, os.getpid()

    def leave(status: int) -> NoReturn:
        if AMBIENT.get() and os.getpid() == process:
            raise SystemExit(status)
        (real_exit if os._exit is leave else os._exit)(status)  # the code may have kept `leave`

    os._exit = leave
    try:
        yield
    finally:
        os._exit = real_exit
