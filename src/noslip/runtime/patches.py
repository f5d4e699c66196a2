"""The lifetime of patches: each is installed when first needed, and undone with the last run."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def patch_scope() -> Iterator[None]:
    """Scopes may nest and overlap, also across threads."""
    yield
