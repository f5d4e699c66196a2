"""Launches workers in commits' worktrees, where imports of the checkout get the commit's code."""

import asyncio
import os
import shutil
import sys
import tempfile
from asyncio.subprocess import DEVNULL, STDOUT
from pathlib import Path

import noslip
from noslip.core.git import git
from noslip.core.process import kill, tail_of
from noslip.core.text import clip
from noslip.core.worktrees import Worktrees
from noslip.runtime import import_guard
from noslip.workers.client import WorkerError
from noslip.workers.local import LocalWorker


class WorktreeLauncher:
    def __init__(
        self, worktrees: Worktrees, root: Path, old: str, new: str, setup: str | None = None
    ) -> None:
        """For commits from `old` to `new`. `setup` is a shell command, run in each one's `root`."""
        self._worktrees, self._setup = worktrees, setup
        self.checkout = checkout = worktrees.checkout
        self._root, cwd = root.relative_to(checkout), Path.cwd().resolve()
        self._cwd = cwd.relative_to(checkout) if cwd.is_relative_to(checkout) else self._root
        self._folders: dict[str, Path] = {}
        self._guard = worktrees.scratch / "guard"
        self._guard.mkdir()
        shutil.copy(import_guard.__file__, self._guard / "sitecustomize.py")
        self.changed_files, modules = _changes(checkout, old, new)
        (worktrees.scratch / import_guard.MODULES).write_text("\n".join(modules), "utf-8")

    async def check_out(self, commit: str) -> Path:
        """The top folder of the commit's worktree, which is made and set up once."""
        if commit not in self._folders:
            folder = self._folders[commit] = await asyncio.to_thread(self._worktrees.add, commit)
            (folder / self._root).mkdir(parents=True, exist_ok=True)
            if self._setup:
                await self._set_up(self._setup, folder)
        return self._folders[commit]

    async def launch(self, folder: Path) -> LocalWorker:
        cwd = folder / (self._cwd if (folder / self._cwd).is_dir() else self._root)
        return await LocalWorker.launch(cwd=cwd, env=self._environment(folder))

    async def _set_up(self, command: str, folder: Path) -> None:
        with tempfile.TemporaryFile() as log:
            process = await asyncio.create_subprocess_shell(
                command,
                stdin=DEVNULL,
                stdout=log,
                stderr=STDOUT,
                cwd=folder / self._root,
                env=self._environment(folder),
                start_new_session=True,
            )
            try:
                status = await process.wait()
            except asyncio.CancelledError:
                await kill(process)
                raise
            if status:
                raise WorkerError(with_last_line(f"--setup exited with {status}", tail_of(log)))

    def _environment(self, folder: Path) -> dict[str, str]:
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = [self._guard, *(Path(entry).absolute() for entry in given)]
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            import_guard.CHECKOUT: str(self.checkout),
            import_guard.WORKTREE: str(folder),
            import_guard.OWN_HOME: str(Path(noslip.__file__).parents[1]),
        }


def with_last_line(problem: str, printed: str) -> str:
    return f"{problem}: {clip(printed.splitlines()[-1], 200)}" if printed else problem


def _changes(checkout: Path, old: str, new: str) -> tuple[list[str], set[str]]:
    """The files that differ, and the names that their packages or modules may be imported by."""
    files = git(checkout, "diff", "--name-only", "--no-renames", "-z", old, new)
    tree = set(git(checkout, "ls-tree", "-r", "--name-only", "-z", new).split("\0"))
    changed, names = files.split("\0")[:-1], set[str]()
    for file in map(Path, changed):
        packages = [p for p in file.parents if (p / "__init__.py").as_posix() in tree]
        if packages or file.suffix == ".py":
            parts = packages[-1].parts if packages else file.with_suffix("").parts
            names.update(".".join(parts[start:]) for start in range(len(parts)))
    return changed, names - sys.stdlib_module_names
