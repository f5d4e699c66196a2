"""The cache of model calls and answers. Losing or damaging its file costs only money."""

import re
import sqlite3
import sys
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from noslip.core.errors import NoslipError, StorageError
from noslip.core.masking import SecretScanner
from noslip.core.records import ModelCall
from noslip.store.database import CACHE_FILE, FOLDER, connect
from noslip.store.disk_space import shrink
from noslip.store.rewriting import files_of

UNUSED_DAYS = 30  # then an entry is dropped
FILE_LIST = "(files)"  # in place of a model, for an entry that lists what an agent loaded
_DAY = 86_400
_STREAMED = re.compile(rb'"(?:content|text|delta|arguments|partial_json)": ?"((?:\\.|[^"\\])*+)"')
_MIGRATIONS = {
    "first": """
        CREATE TABLE entries (
            key BLOB PRIMARY KEY, model TEXT NOT NULL, used INTEGER NOT NULL,
            checksum INTEGER NOT NULL, entry BLOB NOT NULL);
        CREATE TABLE held_out (hash TEXT PRIMARY KEY)
    """
}


class CacheEntry(Struct, frozen=True):
    body: bytes  # a provider's response, or an agent's `Output`
    journal: str  # the run and suite that stored it
    began: float  # seconds into its sample
    seconds: float
    call: ModelCall | None = None  # None for a whole answer
    content_type: str = "application/json"
    inputs: bytes | None = None  # the key of the entry that lists the files behind a whole answer


class CacheUsage(NamedTuple):
    model: str  # empty for whole answers
    entries: int
    size: int


_entries = msgspec.msgpack.Decoder(CacheEntry)


class Cache:
    def __init__(self, root: Path) -> None:
        self.path = root / FOLDER / CACHE_FILE
        self.problem: str | None = None  # why it was reset or disabled
        self._db: sqlite3.Connection | None = None
        self._opens_left = 2  # once as it is, and once after deleting it
        self._hits: dict[bytes, str] = {}  # the journal of each entry that was read

    @cached_property
    def _secrets(self) -> SecretScanner:
        """Made on first use, since importing an agent may load keys into the environment."""
        return SecretScanner()

    @property
    def usable(self) -> bool:
        return bool(self._db or self._opens_left)

    def get(self, key: bytes) -> CacheEntry | None:
        sql = "SELECT checksum, entry FROM entries WHERE key = ?"
        for checksum, stored in self._execute(sql, key):
            with suppress(msgspec.DecodeError, TypeError):
                if zlib.crc32(stored) == checksum:
                    entry = _entries.decode(stored)
                    self._hits[key] = sys.intern(entry.journal)
                    return entry
        return None

    def origins(self, keys: Iterable[bytes]) -> set[str]:
        """The ids of the runs that stored these entries. Entries that were not read are ignored."""
        return {self._hits[key].partition("/")[0] for key in keys if key in self._hits}

    def put(self, key: bytes, entry: CacheEntry, kind: str = "") -> None:
        """Commits at once, so that a kill loses no paid call. Skips a body that holds a secret."""
        # A stream may split a secret over several events.
        pieces = _STREAMED.findall(entry.body) if "event-stream" in entry.content_type else ()
        if not self._secrets.found_in(entry.body + b"".join(pieces)):
            stored, model = msgspec.msgpack.encode(entry), entry.call.model if entry.call else kind
            row = key, model, int(time.time()), zlib.crc32(stored), stored
            self._execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", *row)

    def forget(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self._execute("DELETE FROM entries WHERE key = ?", key)

    def hold_out(self, cases: set[str]) -> None:
        """Empties the cache if a case is newly held out, as entries do not record their case."""
        if not cases:
            return
        if new := cases - {content for (content,) in self._execute("SELECT hash FROM held_out")}:
            if self._execute("DELETE FROM entries RETURNING 1"):
                self._execute("VACUUM")
            listed = msgspec.json.encode(new).decode()
            self._execute("INSERT OR IGNORE INTO held_out SELECT value FROM json_each(?)", listed)

    def usage(self) -> list[CacheUsage]:
        sql = "SELECT model, count(*), sum(length(entry)) FROM entries GROUP BY model"
        return [CacheUsage(*row) for row in self._execute(sql) if row[0] != FILE_LIST]

    def prune(self, unused_days: float) -> int:
        """Drop what no run has used for this long, and return how many entries that was.

        Call it while the cache is closed. It works on a full disk, and raises where it cannot.
        """
        sql, oldest = "DELETE FROM entries WHERE used <= ?", time.time() - unused_days * _DAY
        return shrink(self.path, _MIGRATIONS, lambda db: db.execute(sql, [oldest]))

    def close(self) -> None:
        if self._db is None:
            return
        with suppress(sqlite3.Error):
            now = int(time.time())
            self._db.execute("BEGIN")
            self._db.executemany(
                "UPDATE entries SET used = ? WHERE key = ? AND used < ?",
                ((now, key, now - _DAY // 24) for key in self._hits),
            )
            self._db.execute("DELETE FROM entries WHERE used < ?", [now - UNUSED_DAYS * _DAY])
            self._db.execute("COMMIT")
        self._db.close()
        self._db, self._opens_left, self._hits = None, 2, {}

    def _execute(self, sql: str, *values: Any) -> Sequence[Any]:
        while self.usable:
            try:
                return self._connection().execute(sql, values).fetchall()
            except (sqlite3.Error, NoslipError) as error:
                self._reset_or_disable(error)
        return ()

    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            self._opens_left -= 1
            self._db = connect(self.path, _MIGRATIONS)
            self._db.isolation_level = None
            self._db.execute("PRAGMA secure_delete = ON")  # deleted entries may be sensitive
        return self._db

    def _reset_or_disable(self, error: Exception) -> None:
        if self._db:
            self._db.close()
        self._db = None
        cause = error.__context__ if isinstance(error, StorageError) else error
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
        if damaged and self._opens_left:
            self.problem = "The cache was damaged, so it was started afresh."
            for file in files_of(self.path):
                with suppress(OSError):
                    file.unlink()
        else:
            self.problem, self._opens_left = f"The cache is not in use: {cause}", 0
