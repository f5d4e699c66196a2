"""Temporary git worktrees, outside the user's checkout and removed afterwards."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from noslip.core.errors import NoslipError
from noslip.core.git import git

_PREFIX = "noslip-worktrees-"
_LOCK, _MARK = "in-use", "made-by-noslip"
# Git sets these for hooks and `rebase --exec`. Heeding them would check out over the user's index.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class Worktrees:
    def __init__(self, checkout: Path, scratch: Path) -> None:
        self.checkout, self.scratch = checkout, scratch

    def add(self, commit: str, *, empty: bool = False) -> Path:
        """A new worktree at the commit. No hook runs. An `empty` one has no files checked out."""
        folder = self.scratch / commit[:12]
        no_hooks = "-c", f"core.hooksPath={self.scratch / 'no-hooks'}"
        options = "--quiet", "--detach", "--no-checkout" if empty else "--checkout"
        try:
            git(self.checkout, *no_hooks, "worktree", "add", *options, str(folder), commit)
        except NoslipError as error:
            raise NoslipError(
                f"Cannot check out {commit[:10]} in {self.scratch}. {error}"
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
    with without_git_redirections(), ExitStack() as stack:
        _remove_abandoned(checkout)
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
    """What a process that was killed left behind. One that is still running holds its lock."""
    for scratch in {folder.parent for folder in _listed(checkout)}:
        if scratch.exists() and not (scratch / _MARK).exists():
            continue  # the user's own, under a similar name
        with suppress(Timeout, OSError):
            with FileLock(scratch / _LOCK, timeout=0):
                _remove(checkout, scratch)
            shutil.rmtree(scratch, ignore_errors=True)
