"""A wall clock that stands still for one call of users' code, and runs for everyone else."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Any

from noslip.core.errors import NoslipError
from noslip.runtime.call_context import CURRENT_CALL
from noslip.runtime.patches import shared_patch

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_moment(text: object) -> datetime:
    """A time without an offset is in UTC, so that it is the same moment on every machine."""
    try:
        moment = datetime.fromisoformat(str(text).strip())
    except ValueError:
        raise NoslipError(f'the clock "{text}" must look like 2026-03-14T09:30:00Z.') from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def per_call_clock() -> AbstractContextManager[None]:
    return _travelling(import_module("time_machine"))  # imported outside the patches' lock


@shared_patch
def _travelling(time_machine: Any) -> Iterator[None]:
    """time-machine has one time for the process, so its clock is replaced by a per-call one."""

    def time_ns() -> int:
        call = CURRENT_CALL.get()
        if call is None or call.now is None:
            return int(time_machine.escape_hatch.time.time_ns())
        return (call.now - _EPOCH) // timedelta(microseconds=1) * 1000

    with time_machine.travel(None) as traveller:
        traveller.time_ns = time_ns
        yield
