"""Which suites a change can have touched."""

import glob
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from noslip.core.errors import NoslipError
from noslip.core.files import matching
from noslip.core.git import git


def repository_root(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()


def path_in_repository(path: Path) -> str:
    """The same on every machine. Outside a repository, the file's name."""
    top = next((folder for folder in path.parents if (folder / ".git").exists()), path.parent)
    return path.relative_to(top).as_posix()


def fork_point(root: Path, base: str) -> str:
    """The commit where this change left `base`."""
    try:
        return git(root, "merge-base", "--end-of-options", base, "HEAD").strip()
    except NoslipError as error:
        raise NoslipError(
            f'Cannot find where this change left "{base}" ({error}). '
            "In CI, fetch the history first (fetch-depth: 0)."
        ) from None


def committed_text(root: Path, commit: str, path: Path) -> str | None:
    try:
        text = git(root, "show", f"{commit}:{path_in_repository(path)}")
    except NoslipError:
        return None
    return text.removeprefix("\ufeff")


def changed_files(root: Path, base: str) -> list[Path]:
    """What differs from the fork point, uncommitted work included."""
    fork, top = fork_point(root, base), repository_root(root)
    edited = git(top, "diff", "--name-only", "--no-renames", "--ignore-submodules=none", "-z", fork)
    new = git(top, "ls-files", "--others", "--exclude-standard", "-z")
    return [top / name for name in (edited + new).split("\0") if name]


def touches(changed: Iterable[Path], root: Path, watch: Sequence[str], own: Iterable[Path]) -> bool:
    """Errs toward running the suite: here `*` also crosses folders."""
    files = {
        form
        for path in (*own, *matching(root, watch))
        for form in (Path(os.path.normpath(path)), path.resolve())
    }
    # Git names a changed submodule, or a link to a folder, without the files in it.
    present = files | {folder for file in files for folder in file.parents}
    # A suite's baseline, quarantine and amendments share the start of their names.
    families = {_family(file) for file in files if file.suffix == ".json"}
    patterns = [pattern + inside for pattern in _absolute(root, watch) for inside in ("", "/*")]
    return any(
        path in present
        or (not path.exists() and _family(path) in families)
        or any(fnmatchcase(path.as_posix(), pattern) for pattern in patterns)
        for path in changed
    )


def _family(path: Path) -> tuple[Path, str]:
    return path.parent, path.name.partition(".")[0]


def _absolute(root: Path, watch: Sequence[str]) -> list[str]:
    """Patterns catch the deleted files, which no glob finds."""
    folder = Path(glob.escape(str(root)))
    return [Path(os.path.normpath(folder / p.replace("**/", "*"))).as_posix() for p in watch]
