"""Which suites a change can have touched."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from noslip.errors import NoslipError
from noslip.git import git


def changed_files(root: Path, base: str) -> list[Path]:
    """What differs from the commit where this change left `base`, uncommitted work included."""
    try:
        fork = git(root, "merge-base", "--end-of-options", base, "HEAD").strip()
    except NoslipError as error:
        raise NoslipError(
            f'Cannot find where this change left "{base}" ({error}). '
            "In CI, fetch the history first (fetch-depth: 0)."
        ) from None
    top = Path(git(root, "rev-parse", "--show-toplevel").strip()).resolve()
    edited = git(top, "diff", "--name-only", "--no-renames", "-z", fork)
    new = git(top, "ls-files", "--others", "--exclude-standard", "-z")
    return [top / name for name in (edited + new).split("\0") if name]


def touches(changed: Iterable[Path], root: Path, watch: Sequence[str], own: Iterable[Path]) -> bool:
    """Errs toward running the suite: here `*` also crosses folders."""
    own_files = {path.resolve() for path in own}
    patterns = [(root / pattern.replace("**/", "*")).resolve().as_posix() for pattern in watch]
    patterns += [f"{pattern}/*" for pattern in patterns]
    return any(
        path in own_files or any(fnmatchcase(path.as_posix(), pattern) for pattern in patterns)
        for path in changed
    )
