"""A wall clock that stands still for one call of users' code, and runs for everyone else."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from noslip.core.errors import NoslipError
from noslip.runtime.call_context import AMBIENT

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_moment(text: object) -> datetime:
    """A time without an offset is in UTC, so that it is the same moment on every machine."""
    try:
        moment = datetime.fromisoformat(str(text).strip())
    except ValueError:
        raise NoslipError(f'the clock "{text}" must look like 2026-03-14T09:30:00Z.') from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@contextmanager
def ambient_clock() -> Iterator[None]:
    """time-machine has one time for the process. Ours asks whose call it is."""
    import time_machine

    def time_ns() -> int:
        ambient = AMBIENT.get()
        if ambient is None or ambient.now is None:
            return time_machine.escape_hatch.time.time_ns()
        return (ambient.now - _EPOCH) // timedelta(microseconds=1) * 1000

    with time_machine.travel(None) as traveller:
        traveller.time_ns = time_ns  # type: ignore[method-assign]
        yield
