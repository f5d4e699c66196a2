"""Deleting rows and freeing their disk space, even when the disk is full."""

import errno
import os
import sqlite3
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from noslip.store import rewriting
from noslip.store.database import (
    CACHE_FILE,
    connect,
    connect_when_full,
    lacks_space,
    storage_errors,
)

_Delete = Callable[[sqlite3.Connection], object]


def shrink(path: Path, migrations: Mapping[str, str], delete: _Delete) -> int:
    """Returns how many rows `delete` removed. This process must have the file closed.

    VACUUM needs free space of twice what is kept, or of once that with its scratch data in memory.
    If both fail, the file is rewritten in place, which needs only room for a compressed copy.
    """
    deleted = 0
    with storage_errors(path):
        for scratch in ("FILE", "MEMORY"):
            with closing(connect_when_full(path, migrations)) as db:
                try:
                    db.execute(f"PRAGMA temp_store = {scratch}")
                    with db:
                        count = _delete_without_zeroing(db, delete)
                    deleted += count  # none the second time, if the first was committed
                    _vacuum(db, path)
                    return deleted
                except sqlite3.Error as error:
                    if not lacks_space(error):
                        raise
        return deleted + _rewrite_in_place(path, migrations, delete)


def _vacuum(db: sqlite3.Connection, path: Path) -> None:
    if db.total_changes or db.execute("PRAGMA freelist_count").fetchone()[0]:
        db.execute("VACUUM")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if path.name != CACHE_FILE:
        rewriting.drop_copies(path)
        rewriting.keep_reserve(path)


def _rewrite_in_place(path: Path, migrations: Mapping[str, str], delete: _Delete) -> int:
    cache = path.with_name(CACHE_FILE)
    with closing(connect(path, migrations, exclusive=True)) as db:
        db.execute("PRAGMA cache_spill = OFF")  # the deletion stays in memory
        db.execute("BEGIN IMMEDIATE")
        deleted = _delete_without_zeroing(db, delete)
        image = _compact_image(db)
        if len(image) > min(rewriting.size_on_disk(path), _file_size_limit()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if path != cache:
            rewriting.save_copy(path, image, cache)
    if path == cache:
        rewriting.overwrite(path, image)
    else:
        rewriting.finish_rewrite(path)
    return deleted


def _file_size_limit() -> int:
    if sys.platform != "win32":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) >= 0:
            return limit
    return sys.maxsize


def _delete_without_zeroing(db: sqlite3.Connection, delete: _Delete) -> int:
    # Some builds of SQLite would first log every deleted page as zeros, which needs as much free
    # disk as is being deleted. Compacting removes those pages anyway.
    db.execute("PRAGMA secure_delete = OFF")
    delete(db)
    return db.total_changes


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
                placeholders = ", ".join("?" * len(rows.description))
                copy.executemany(f"INSERT INTO {name} VALUES ({placeholders})", rows)
        copy.commit()
        image = bytearray(copy.serialize())
    image[18:20] = b"\2\2"  # marks it as WAL mode, since switching later would need disk space
    return image
