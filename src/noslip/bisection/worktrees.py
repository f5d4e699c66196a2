"""Temporary worktrees, outside the user's checkout and gone when the search ends."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from noslip.core.errors import NoslipError
from noslip.core.git import git

_PREFIX = "noslip-bisect-"
_LOCK, _MARK = "in-use", "made-by-noslip"
# Git sets these for hooks and `rebase --exec`. Heeding them would check out over the user's index.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class Worktrees:
    def __init__(self, checkout: Path, scratch: Path) -> None:
        self.checkout, self.scratch = checkout, scratch

    def add(self, commit: str) -> Path:
        folder = self.scratch / commit[:12]
        no_hooks = f"core.hooksPath={self.scratch / 'no-hooks'}"
        try:
            git(
                self.checkout,
                "-c",
                no_hooks,
                "worktree",
                "add",
                "-q",
                "--detach",
                str(folder),
                commit,
            )
        except NoslipError as error:
            cause = str(error).partition(": ")[2]
            raise NoslipError(
                f"Cannot check out {commit[:10]} in {self.scratch}: {cause}"
            ) from None
        return folder


@contextmanager
def without_git_redirections() -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in _REDIRECTIONS if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def temporary_worktrees(checkout: Path) -> Iterator[Worktrees]:
    _remove_abandoned(checkout)
    with ExitStack() as stack:
        made = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(made)).resolve()
        stack.enter_context(FileLock(scratch / _LOCK))
        (scratch / _MARK).touch()
        stack.callback(_remove, checkout, scratch)
        yield Worktrees(checkout, scratch)


def _listed(checkout: Path) -> list[Path]:
    lines = git(checkout, "worktree", "list", "--porcelain").split("\n")
    folders = (Path(line.partition(" ")[2]) for line in lines if line.startswith("worktree "))
    return [folder for folder in folders if folder.parent.name.startswith(_PREFIX)]


def _remove(checkout: Path, scratch: Path) -> None:
    """One by one: `git worktree prune` would forget the user's own that are on an absent disk."""
    for folder in _listed(checkout):
        if folder.parent == scratch:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(NoslipError):
                git(checkout, "worktree", "remove", "--force", "--force", str(folder))


def _remove_abandoned(checkout: Path) -> None:
    """What a search that was killed left behind. One that is still running holds its lock."""
    for scratch in {folder.parent for folder in _listed(checkout)}:
        if scratch.exists() and not (scratch / _MARK).exists():
            continue  # the user's own, under a like name
        with suppress(Timeout, OSError):
            with FileLock(scratch / _LOCK, timeout=0):
                _remove(checkout, scratch)
            shutil.rmtree(scratch, ignore_errors=True)
