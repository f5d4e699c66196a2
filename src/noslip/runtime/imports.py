"""Hooks into the import system: around each import, and after a chosen module has run."""

import builtins
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

from noslip.runtime.patches import attribute_set
from noslip.runtime.probe.noslip_calls import ImportHook

# Gets the module's name, and whether that is relative. Gives what the import takes place in.
ImportWrapper = Callable[[str, bool], AbstractContextManager[None]]


@contextmanager
def import_hook(hook: ImportHook) -> Iterator[None]:
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        with suppress(ValueError):  # someone has put back an earlier list
            sys.meta_path.remove(hook)


@contextmanager
def wrapping_imports(wrapper: ImportWrapper) -> Iterator[None]:
    """For `import` statements and `importlib.import_module`, however that was imported."""

    def wrapped(real: Callable[..., ModuleType], name: str, *args: Any, **kwargs: Any) -> Any:
        level = kwargs.get("level", args[-1] if args else 0)
        with wrapper(name, isinstance(level, int) and level > 0):
            return real(name, *args, **kwargs)

    with ExitStack() as stack:
        for owner, name in ((builtins, "__import__"), (importlib._bootstrap, "_gcd_import")):
            stack.enter_context(attribute_set(owner, name, partial(wrapped, getattr(owner, name))))
        yield
