"""The lifetime of patches: each is installed when first needed, and undone with its last user.

A patch is a context manager. It must do nothing outside users' code, and no harm when applied
twice: one that another library has wrapped or copied meanwhile cannot be taken out.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVarTuple

_Args = TypeVarTuple("_Args")
_INHERITED = object()
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 2.0

_lock = threading.RLock()
_installed: set[Hashable] = set()
_undo_installed = ExitStack()
_postponed: dict[Callable[[], bool], list[Callable[[], object]]] = {}  # by what they wait for


def shared_patch(
    steps: Callable[[*_Args], Iterator[None]],
) -> Callable[[*_Args], AbstractContextManager[None]]:
    """Like `contextmanager`, but blocks with equal arguments share one use of it.

    They may nest and overlap, also across threads. The first one in applies the patch, and the
    last one out undoes it.
    """
    users, undo = Counter[Hashable](), dict[Hashable, ExitStack]()
    lock = _lock  # a block that is still open at exit ends after Python has cleared the globals

    @contextmanager
    def use(*args: *_Args) -> Iterator[None]:
        with lock:
            if not users[args]:
                (stack := ExitStack()).enter_context(contextmanager(steps)(*args))
                undo[args] = stack
            users[args] += 1
        try:
            yield
        finally:
            with lock:
                users[args] -= 1
                if not users[args]:
                    del users[args]
                    undo.pop(args).close()

    return use


@shared_patch
def patch_scope() -> Iterator[None]:
    """Every run holds it open. When the last one ends, all that `install` applied is undone."""
    with _undo_installed:
        yield
        _installed.clear()


def install(patch: Callable[..., AbstractContextManager[object]], *args: Hashable) -> None:
    """Applies the patch, once, until the last run ends."""
    if (patch, args) not in _installed:
        with _lock:
            if (patch, args) not in _installed:
                _undo_installed.enter_context(patch(*args))
                _installed.add((patch, args))


@contextmanager
def attribute_set(owner: object, name: str, value: object) -> Iterator[None]:
    """Restores the attribute afterwards, unless other code has set it meanwhile."""
    before = vars(owner).get(name, _INHERITED)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value and before is _INHERITED:
            delattr(owner, name)
        elif vars(owner).get(name) is value:
            setattr(owner, name, before)


def undo_after(is_running: Callable[[], bool], undo: Callable[[], object]) -> None:
    """Undoes a patch once the code that needs it has ended, which may be after its run.

    One thread waits for each condition, however many runs end while a sample hangs.
    """
    with _lock:
        if not is_running():
            undo()
        elif is_running in _postponed:
            _postponed[is_running].append(undo)
        else:
            _postponed[is_running] = [undo]
            threading.Thread(
                target=_wait, args=[is_running], name="noslip-undo", daemon=True
            ).start()


def _wait(is_running: Callable[[], bool]) -> None:
    seconds = _FIRST_POLL_SECONDS
    while True:
        time.sleep(seconds)
        seconds = min(2 * seconds, _LONGEST_POLL_SECONDS)
        with _lock:
            if not is_running():
                for undo in reversed(_postponed.pop(is_running)):
                    undo()
                return
