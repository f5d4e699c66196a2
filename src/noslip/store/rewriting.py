"""Writing a smaller database over a larger one, when the disk has no room for both.

A compressed copy of the new content is saved first, as `NAME.next`. Any process that finds that
file finishes the rewrite, so a kill at any moment loses nothing.
"""

import gzip
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from noslip.core.errors import StorageError
from noslip.core.files import digest, shown

_RESERVE_DIVISOR = 8  # room for half of the runs, if they compress to a quarter
_CHUNK = 2**16
_thread_lock = threading.Lock()  # a file lock does not exclude this process's other threads


def files_of(path: Path) -> list[Path]:
    """A database, its write-ahead log and that log's index."""
    return [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm")]


def size_on_disk(path: Path) -> int:
    """A database's bytes, with its write-ahead log."""
    return _size_of(files_of(path)[:2])


def _size_of(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())


def keep_reserve(path: Path) -> None:
    """Grows a filler file, whose space the copy can later take. The database must be open."""
    with suppress(OSError):
        size = size_on_disk(path) // _RESERVE_DIVISOR + _CHUNK
        held = _size_of([_reserve_of(path)])
        size = min(size, held + shutil.disk_usage(path.parent).free // 4)  # reports need room too
        with _open_for_writing(_reserve_of(path)) as file:
            for _ in range(file.seek(0, os.SEEK_END), size, _CHUNK):
                file.write(os.urandom(_CHUNK))  # some file systems store zeros in no space


def save_copy(path: Path, image: bytearray, cache: Path) -> None:
    """Needs the database's lock. Tries the reserve, the home folder, then the cache's space."""
    packed, draft = gzip.compress(image, 6), _reserve_of(path)
    saved = _try_write(draft, packed) or _try_write_in_home(path, draft, packed)
    if not saved and len(packed) <= shutil.disk_usage(path.parent).free + _size_of(files_of(cache)):
        for file in files_of(cache):
            file.unlink(missing_ok=True)
        saved = _try_write(draft, packed)
    if not saved:
        needed = len(packed) + _size_of(files_of(path)[1:])  # SQLite first empties its log
        raise StorageError(
            f"There is no room to shrink {shown(path)} without risking it. "
            f"Free {needed // 10**6 + 1} MB on its disk, and try again."
        )
    draft.replace(f"{path}.next")


def is_pending(path: Path) -> bool:
    return os.path.lexists(f"{path}.next")


def finish_rewrite(path: Path) -> None:
    with _locked(path) as file:
        if is_pending(path):  # the process that held the lock may have finished it
            copy = Path(f"{path}.next")
            if not copy.exists():
                raise StorageError(
                    f"A prune of {shown(path)} was cut short. Put its copy, {copy.readlink()}, "
                    "back in place to finish it."
                )
            _sync_folder(path)
            _overwrite(path, file, gzip.decompress(copy.read_bytes()))
            copy.unlink()
            _sync_folder(path)  # if a crash restored the copy, it would undo later runs
            drop_copies(path)


def drop_copies(path: Path) -> None:
    """Also deletes the reserve, which may hold part of a copy. The database must be open."""
    with suppress(OSError, RuntimeError):  # there may be no home folder
        _reserve_of(path).unlink(missing_ok=True)
        _copy_in_home(path).unlink(missing_ok=True)


def overwrite(path: Path, image: bytearray) -> None:
    """Saves no copy first, so it is only for a database that is safe to lose."""
    with _locked(path) as file:
        _overwrite(path, file, image)


def _overwrite(path: Path, file: IO[bytes], image: bytes | bytearray) -> None:
    for log in files_of(path)[1:]:
        log.unlink(missing_ok=True)
    _sync_folder(path)
    _write_in_place(file, image)


def _write_in_place(file: IO[bytes], content: bytes | bytearray) -> None:
    """Reuses the disk blocks that the file already holds."""
    file.truncate(len(content))
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def _locked(path: Path) -> Iterator[IO[bytes]]:
    with _thread_lock, path.open("r+b") as file:
        if sys.platform != "win32":  # Windows already refuses to delete a log that is in use
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX)  # it also blocks SQLite's own locks
        yield file


def _try_write(path: Path, content: bytes) -> bool:
    with suppress(OSError):
        with _open_for_writing(path) as file:
            _write_in_place(file, content)
        _sync_folder(path)
        return True
    with suppress(OSError):
        path.unlink()
    return False


def _try_write_in_home(path: Path, link: Path, content: bytes) -> bool:
    with suppress(OSError, RuntimeError):
        copy = _copy_in_home(path)
        # tmpfs and a container's overlay have major device 0, and do not survive a restart.
        if sys.platform == "linux" and os.major(copy.parent.stat().st_dev):
            link.symlink_to(copy)
            if _try_write(copy, content):
                return True
            link.unlink()
    return False


def _open_for_writing(path: Path) -> IO[bytes]:
    if path.is_symlink():
        path.unlink()
    path.touch(0o600)
    return path.open("r+b")


def _reserve_of(path: Path) -> Path:
    return path.with_suffix(".reserve")  # CI caches `runs.db*`, and need not carry this


def _copy_in_home(path: Path) -> Path:
    return Path.home() / f".noslip-{digest([str(path.resolve()), path.stat().st_ino])}.gz"


def _sync_folder(path: Path) -> None:
    if sys.platform != "win32":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
