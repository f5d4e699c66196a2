"""Reading, writing and hashing files, with errors that a person can act on."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from noslip.core.errors import LocatedError, NoslipError, StorageError

T = TypeVar("T")

_shown_from: ContextVar[tuple[Path, str] | None] = ContextVar("shown_from", default=None)


def shown(path: Path) -> str:
    """The path as the user would type it from where they stand."""
    folder, prefix = _shown_from.get() or (Path.cwd(), "")
    return f"{prefix}{path.relative_to(folder)}" if path.is_relative_to(folder) else str(path)


@contextmanager
def shown_as(folder: str, prefix: str) -> Iterator[None]:
    """Have messages name the temporary copies in `folder` by a prefix, such as a git revision."""
    token = _shown_from.set((Path(folder), prefix))
    try:
        yield
    finally:
        _shown_from.reset(token)


@contextmanager
def reading(path: Path) -> Iterator[IO[str]]:
    """Open a user's text file, with or without a byte-order mark."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise NoslipError(
            f"{shown(path)} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)."
        ) from None
    except OSError as error:
        raise NoslipError(f"Cannot read {shown(path)}: {error.strerror}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file atomically: readers see the old content or all of the new."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {shown(path)}: {error.strerror}.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


class LoadedFiles(msgspec.Struct, frozen=True):
    """All that a run's agent and graders loaded of the repository."""

    setup: str  # a hash of their options and the cases
    files: dict[str, str]  # content hashes, by path from the config's folder


class _Versioned(msgspec.Struct):
    format: int


def read_stored(path: Path, shape: type[T], newest_format: int) -> T:
    """Read a versioned JSON file that noslip wrote and people commit."""
    with reading(path) as file:
        text = file.read()
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).format) > newest_format:
            raise NoslipError(
                f"{shown(path)} has format {version}, from a newer noslip. This one reads up to "
                f"format {newest_format}: upgrade it."
            )
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        if (marker := f"\n{text}".find("\n<<<<<<< ")) >= 0:
            line = text.count("\n", 0, marker) + 1
            raise LocatedError(
                f"{shown(path)}, line {line}: a merge conflict is unresolved. "
                "Take the default branch's copy of the file."
            ) from None
        raise NoslipError(f"{shown(path)} is damaged ({error}). Restore it from git.") from None


def digest(value: Any) -> str:
    """A short content hash of JSON-like data, whatever the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def digest_files(root: Path, paths: Iterable[Path]) -> dict[str, str]:
    """A content hash for each file, by its path from `root`. Line endings do not count."""
    return {
        Path(os.path.relpath(path, root)).as_posix(): digest_file(path)
        for path in sorted(set(paths))
    }


def digest_file(path: Path) -> str:
    """In pieces, since a file of recorded answers can be larger than all the rest of a run."""
    content = hashlib.sha256()
    with path.open("rb") as file:
        while lines := file.read(2**20) + file.readline():
            content.update(lines.replace(b"\r\n", b"\n"))
    return content.hexdigest()[:16]


def matching(root: Path, patterns: Iterable[str]) -> list[Path]:
    """The files under `root` that the glob patterns name. A folder stands for all in it."""
    files: set[Path] = set()
    for pattern in patterns:
        from wcmatch import glob

        if not pattern or Path(pattern).anchor or re.search(r"[^/\\]\*\*|\*\*[^/\\]", pattern):
            raise NoslipError(
                f'"{pattern}" is not a glob from the config\'s folder, such as "src/**/*.py".'
            )
        # To wcmatch a backslash is an escape, and here it is not.
        own = Path(pattern.removesuffix("/**")).as_posix().replace("\\", "\\\\")
        globs = [f"{own}/**/*"] if pattern.endswith("/") else [own, f"{own}/**/*"]
        names = glob.iglob(globs, flags=glob.GLOBSTAR | glob.DOTGLOB, root_dir=root)
        files.update(root / name for name in names)
    unwatched = {"__pycache__", ".git", ".noslip"}
    return sorted(file for file in files if file.is_file() and unwatched.isdisjoint(file.parts))
