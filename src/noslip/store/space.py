"""Deleting rows and giving their space back, also on a disk that has none left."""

import errno
import os
import signal
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from noslip.store.database import connect, connect_when_full, lacks_space, storage_errors

T = TypeVar("T")

_PROBE_BYTES = 2**20


def size_on_disk(path: Path) -> int:
    """In bytes, with its write-ahead log."""
    return sum(file.stat().st_size for file in (path, _log_of(path)) if file.exists())


def shrink(
    path: Path, migrations: Mapping[str, str], delete: Callable[[sqlite3.Connection], T]
) -> T:
    """Returns what `delete` does. This process must have no other connection to the file."""
    done: list[T] = []
    # The first way needs twice the space of what is kept, the second that much, and the last none.
    for scratch in ("FILE", "MEMORY"):
        with storage_errors(path), closing(connect_when_full(path, migrations)) as db:
            try:
                db.execute(f"PRAGMA temp_store = {scratch}")
                if not done:
                    with db:
                        deleted = _deleting(db, delete)
                    done.append(deleted)
                if db.total_changes or db.execute("PRAGMA freelist_count").fetchone()[0]:
                    db.execute("VACUUM")
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                return done[0]
            except sqlite3.Error as error:
                if not lacks_space(error):
                    raise
    with storage_errors(path):
        with closing(connect(path, migrations, alone=True)) as db:
            db.execute("PRAGMA cache_spill = OFF")  # the deletion stays in memory
            db.execute("BEGIN IMMEDIATE")
            deleted = _deleting(db, delete)
            image = _compact_image(db)
        if len(image) > size_on_disk(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        _overwrite(path, image)
        return done[0] if done else deleted


def _deleting(db: sqlite3.Connection, delete: Callable[[sqlite3.Connection], T]) -> T:
    # Some builds of SQLite would first log every deleted page as zeros, which needs as much free
    # disk as is being deleted. Compacting removes those pages anyway.
    db.execute("PRAGMA secure_delete = OFF")
    return delete(db)


def _compact_image(db: sqlite3.Connection) -> bytearray:
    """The bytes of a database with the rows that this connection sees."""
    with closing(sqlite3.connect(":memory:")) as copy:
        for setting in ("page_size", "user_version"):
            copy.execute(f"PRAGMA {setting} = {db.execute(f'PRAGMA {setting}').fetchone()[0]}")
        schema = db.execute("SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL")
        # SQLite makes its own tables, such as the counters of AUTOINCREMENT. They are filled last.
        for kind, name, sql in sorted(schema, key=lambda row: row[1].startswith("sqlite_")):
            copy.execute(f"DELETE FROM {name}" if name.startswith("sqlite_") else sql)
            if kind == "table":
                rows = db.execute(f"SELECT * FROM {name}")
                places = ", ".join("?" * len(rows.description))
                copy.executemany(f"INSERT INTO {name} VALUES ({places})", rows)
        copy.commit()
        image = bytearray(copy.serialize())
    image[18:20] = b"\2\2"  # the header's mark of a write-ahead log, which takes space to set later
    return image


def _overwrite(path: Path, image: bytearray) -> None:
    """In the space that the old content holds, as there is no other."""
    with path.open("r+b", buffering=0) as file:
        if sys.platform != "win32":  # there, a log that is in use cannot be deleted
            import fcntl
            import resource

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # SQLite's own locks heed this one
            if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < len(image):
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        # A file system that copies on write may have no room even for this. Find out harmlessly.
        start = file.read(_PROBE_BYTES)
        file.seek(0)
        file.write(start)
        os.fsync(file.fileno())
        with _uninterrupted():
            _log_of(path).unlink(missing_ok=True)
            file.truncate(min(len(image), path.stat().st_size))
            written = file.seek(0)
            while written < len(image):
                written += file.write(memoryview(image)[written:])
            os.fsync(file.fileno())


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A Ctrl-C or a cancelled job must not leave half a file."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")
