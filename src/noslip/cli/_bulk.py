"""For the commands that hold a whole dataset or run in memory."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 1_000_000  # between collections


@contextmanager
def in_bulk() -> Iterator[None]:
    """Nearly all that they allocate stays in use, so frequent collections would only cost time."""
    before = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
