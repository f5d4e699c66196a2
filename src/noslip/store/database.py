"""Opening a SQLite file in `.noslip/` and bringing its schema up to date."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from noslip.core.errors import NoslipError, StorageError
from noslip.core.files import shown, write_text
from noslip.store.rewriting import finish_rewrite, is_pending

FOLDER = ".noslip"
CACHE_FILE = "cache.db"  # the one database that may be deleted to make room
_LOCK_SECONDS = 60
_PAGE_BYTES = 16_384  # the default page would hold one 2 KB answer, and be half empty


class Database:
    """A connection that raises `StorageError`. Only this package may give it SQL."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._db = path, connection

    def read(self, sql: str, *values: Any) -> Iterator[Any]:
        with storage_errors(self.path):
            # `yield from` would close the cursor, which raises once the connection is closed.
            for row in self._db.execute(sql, values):  # noqa: UP028
                yield row

    def one(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in list(self.read(sql, *values))), None)

    def write(self, *statements: tuple[str, Iterable[Sequence[Any]]]) -> None:
        """Runs each statement for each of its rows, all in one transaction."""
        with storage_errors(self.path), self._db:
            for sql, rows in statements:
                self._db.executemany(sql, rows)

    def close(self) -> None:
        self._db.close()


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
        damaged = type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError)
        advice = (
            "Move the file away to start a new one; baselines are kept elsewhere."
            if damaged
            else "Check the folder's permissions and the free disk space."
        )
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            advice = (
                "What was stored is kept. Free some space, as `noslip prune` does, and then "
                "`noslip run --resume` carries a run on."
            )
        cause = getattr(error, "strerror", None) or error
        raise StorageError(f"Cannot use {shown(path)}: {cause}. {advice}") from None


def lacks_space(error: BaseException | None) -> bool:
    """SQLite reports a spent quota, or no room for the log's index, as an I/O error."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def connect_when_full(path: Path, migrations: Mapping[str, str]) -> sqlite3.Connection:
    """Only for short work that frees space: on a full disk it takes an exclusive lock."""
    try:
        return connect(path, migrations)
    except StorageError as error:
        if not lacks_space(error.__context__):
            raise
    return connect(path, migrations, exclusive=True)


def connect(
    path: Path, migrations: Mapping[str, str], *, exclusive: bool = False
) -> sqlite3.Connection:
    """Migrations are named SQL scripts. Add new ones at the end, and never edit an old one.

    An `exclusive` connection locks the file, and so needs no disk space for the log's index.
    """
    with storage_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (ignore := path.parent / ".gitignore").exists():
            write_text(ignore, "*\n")  # atomically, since an empty one would never be replaced
        if is_pending(path):
            finish_rewrite(path)
        db = sqlite3.connect(path, timeout=_LOCK_SECONDS, check_same_thread=False)
        try:
            db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if exclusive else 'NORMAL'}")
            db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")  # applies only to a new file
            _use_write_ahead_log(db)
            _migrate(db, path, list(migrations.values()))
        except BaseException:
            db.close()
            raise
        if is_pending(path):  # a prune saved its copy while this connection waited for the lock
            db.close()
            return connect(path, migrations, exclusive=exclusive)
        return db


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    # Switching the journal ignores the busy timeout, and two first runs may race for it.
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    db.execute("PRAGMA synchronous = NORMAL")  # a commit survives a killed process


def _migrate(db: sqlite3.Connection, path: Path, scripts: list[str]) -> None:
    def version() -> int:
        return int(db.execute("PRAGMA user_version").fetchone()[0])

    if version() > len(scripts):
        raise NoslipError(f"{shown(path)} was written by a newer noslip. Upgrade this one.")
    if version() < len(scripts):
        with db:
            db.execute("BEGIN IMMEDIATE")
            for script in scripts[version() :]:
                for statement in script.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {len(scripts)}")
