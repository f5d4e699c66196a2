"""Captures what user code prints, so that it stays out of the CI log, and traps its exits."""

import io
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

from noslip.runtime.call_context import CURRENT_CALL, abandoned_call_runs, following_threads
from noslip.runtime.hooks import exit_raising, in_forked_children
from noslip.runtime.patches import attribute_set, shared_patch, undo_after

SHOW_OUTPUT = "NOSLIP_SHOW_OUTPUT"  # set it to debug with print() or breakpoint()

containment: ExitStack | None = None  # closes when users' code is no longer contained
_consoles: dict[int, int] = {}  # descriptors of the real stdout and stderr, while those are muted
_null_streams: list[Any] = []


class _Router:
    """A stream that gives users' text to their own call, and everyone else's to `target`."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def write(self, text: str) -> int:
        if (call := CURRENT_CALL.get()) is None:
            return int(self.target.write(text) or 0)
        call.note_printed(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        if self.target is not None:
            self.target.flush()

    def __getattr__(self, name: str) -> Any:
        if CURRENT_CALL.get() and name in ("buffer", "fileno", "close", "detach"):
            return getattr(_null_stream(), name)
        return getattr(self.target, name)


def _null_stream() -> Any:
    """One that users' code may write bytes to, hand to a child, wrap or close."""
    if not _null_streams or _null_streams[-1].buffer is None or _null_streams[-1].closed:
        _null_streams.append(open(os.devnull, "w"))  # noqa: PTH123, SIM115
    return _null_streams[-1]


def console(number: int) -> int:
    """A descriptor for what was stdout (1) or stderr (2) before users' code was contained."""
    return _consoles.get(number, number)


@shared_patch
def contained() -> Iterator[None]:
    global containment
    with following_threads(), exit_raising(), ExitStack() as stack:
        for name in () if os.environ.get(SHOW_OUTPUT) else ("stdout", "stderr"):
            stack.enter_context(_routed(name))
        stack.enter_context(_callers_children_unmuted())
        containment = stack
        yield
        containment = None


def _callers_children_unmuted() -> AbstractContextManager[None]:
    """A process that the calling program starts meanwhile inherits the real console."""
    real = subprocess.Popen.__init__

    @wraps(real)
    def init(process: Any, *args: Any, **options: Any) -> None:
        if CURRENT_CALL.get() is None and len(args) < 5:  # the fifth is stdout
            for name, number in (("stdout", 1), ("stderr", 2)):
                if options.get(name) is None:
                    options[name] = _consoles.get(number)
        real(process, *args, **options)

    return attribute_set(subprocess.Popen, "__init__", init)


@contextmanager
def _routed(name: str) -> Iterator[None]:
    stream = getattr(sys, name)
    stream = stream.target if isinstance(stream, _Router) else stream
    setattr(sys, name, router := _Router(stream))

    def restore() -> None:
        if getattr(sys, name) is router:
            setattr(sys, name, stream)

    # In a notebook or a test runner, the file descriptor is theirs to capture.
    is_console = stream is not None and stream is getattr(sys, f"__{name}__")
    try:
        with _descriptor_muted(stream, router) if is_console else nullcontext():
            yield
    finally:
        setattr(sys, name, router)  # a stream that users' code has set would swallow the report
        undo_after(abandoned_call_runs, restore)


@contextmanager
def _descriptor_muted(stream: io.TextIOWrapper, router: _Router) -> Iterator[None]:
    """Child processes and C libraries bypass sys.stdout. The router writes to a duplicate."""
    number = stream.fileno()
    with ExitStack() as stack:
        real = stack.enter_context(
            os.fdopen(os.dup(number), "w", 1, stream.encoding, stream.errors)
        )
        stack.enter_context(attribute_set(router, "target", real))
        # The calling program's logging handlers hold the stream itself.
        stack.enter_context(attribute_set(stream, "write", router.write))
        stream.flush()
        stack.enter_context(attribute_set(stream, "flush", router.flush))
        # A forked child that held the console open would keep CI waiting for the run's end.
        stack.enter_context(in_forked_children(partial(_mute, real.fileno())))
        _mute(number)
        _consoles[number] = real.fileno()
        try:
            yield
        finally:
            del _consoles[number]
            stream.buffer.flush()
            os.dup2(real.fileno(), number)


def _mute(descriptor: int) -> None:
    os.dup2(_null_stream().fileno(), descriptor)
