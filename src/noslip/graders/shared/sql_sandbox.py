"""A SQLite database that other people's queries can read, and do nothing else with."""

import hashlib
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from noslip.core.errors import NoslipError
from noslip.core.files import digest, reading, shown

Row = tuple[Any, ...]

MAX_VALUE_BYTES = 10_000_000
_SETUP_SECONDS = 60
_STEPS_BETWEEN_CHECKS = 2000
_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
# SQLite asks for these itself when it opens json_each or a full-text table.
_INTERNAL = {(sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version")}


class SqlSandbox:
    """A database file, or a `.sql` script that builds one in memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._image = path, None
        try:
            if path.suffix.lower() == ".sql":
                with reading(path) as file:
                    script = file.read().replace("\r\n", "\n")
                self._image, self.content = _built(script), [digest(script)]
            else:
                log = path.with_name(f"{path.name}-wal")  # commits that have not reached the file
                self.content = [_hashed(path)]
                self.content += [_hashed(log)] if log.exists() and log.stat().st_size else []
            tables = self.rows("SELECT name FROM sqlite_master", 1, _SETUP_SECONDS)
        except OSError as error:
            raise NoslipError(f"Cannot read {shown(path)}: {error.strerror}.") from None
        except (sqlite3.Error, ValueError) as error:
            raise NoslipError(f"Cannot use {shown(path)} as a SQLite database: {error}.") from None
        if not tables:
            raise NoslipError(f"{shown(path)} has no tables.")

    def rows(self, query: str, most: int, seconds: float) -> list[Row]:
        """The first rows of the result. Raises TimeoutError or sqlite3.Error."""
        with closing(self._connect()) as connection:
            _limit_time(connection, seconds)
            try:
                cursor = connection.execute(query)
                if cursor.description is None:
                    raise sqlite3.ProgrammingError("it is not a query")
                return cursor.fetchmany(most)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", None)
                if code == sqlite3.SQLITE_INTERRUPT:
                    raise TimeoutError from None
                if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
                    raise sqlite3.ProgrammingError("only reading is allowed") from None
                raise

    def _connect(self) -> sqlite3.Connection:
        if self._image is None:
            connection = sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)
        else:
            connection = sqlite3.connect(":memory:")
            connection.deserialize(self._image)
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA query_only = ON")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        connection.set_authorizer(_authorize)
        return connection


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    allowed = action in _READING or (action, subject) in _INTERNAL
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _limit_time(connection: sqlite3.Connection, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)


def _built(script: str) -> bytes:
    with closing(sqlite3.connect(":memory:")) as connection:
        _limit_time(connection, _SETUP_SECONDS)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.executescript(f"PRAGMA user_version = 1;\n{script}")  # never an empty image
        connection.commit()
        return connection.serialize()


def _hashed(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
