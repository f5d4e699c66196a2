"""`sql-equivalent`: whether the answer's query returns the rows that the reference query does."""

import asyncio
import dataclasses
import hashlib
import re
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.files import digest, reading, shown
from noslip.core.records import Output, Score, as_text
from noslip.core.text import clip, plural
from noslip.graders.base import Check, GraderContext, unreadable, verdict
from noslip.graders.values import ValueOptions, hide_forbidden, unfenced, with_reference
from noslip.usercode.calling import Caller

Row = tuple[Any, ...]

MAX_ROWS = 1_000_000
_DIGITS = 10  # significant ones; further digits of a sum depend on the order of addition
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|$)|\w+|\S""", re.S)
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


class SqlOptions(ValueOptions, frozen=True, kw_only=True):
    database: str
    timeout: Annotated[float, Meta(gt=0)] = 5.0  # for each query


def sql_equivalent(options: SqlOptions, context: GraderContext) -> Check:
    path, limit = context.root / options.database, options.timeout
    database = _Sandbox(path)
    call = Caller(database.rows)

    async def run(query: str, most: int) -> list[Row]:
        async with asyncio.timeout(limit):  # SQLite cannot stop inside one long function call
            return list(await call(query, most, limit))

    async def reference_rows(query: str) -> list[Row]:
        try:
            rows = await run(query, MAX_ROWS + 1)
        except TimeoutError:
            raise NoslipError(f"the reference query ran past its limit of {limit:g} s") from None
        except sqlite3.Error as error:
            raise NoslipError(f"the reference query fails: {error}") from None
        if len(rows) > MAX_ROWS:
            raise NoslipError(f"the reference query returns over {MAX_ROWS:,} rows")
        return rows

    async def compare(output: Output, reference: str) -> Score:
        started = time.monotonic()
        wanted = await reference_rows(reference)
        slow = time.monotonic() - started > limit / 2
        try:
            rows = await run(unfenced(output.text), len(wanted) + 1)
        except TimeoutError:
            late = f"the query ran past its limit of {limit:g} s"
            if slow:  # so it may be the machine, not the agent
                raise NoslipError(f"{late}, which the reference nearly did. Raise it.") from None
            return unreadable(late)
        except (sqlite3.Error, ValueError) as error:
            return unreadable(f"the query fails: {clip(str(error))}")
        fault = _difference(rows, wanted)
        if not fault and rows != wanted and (end := _end_of_order(reference)):
            columns = range(1, len(wanted[0]) + 1)
            ties = ("".join(f", {n} {way}" for n in columns) for way in ("ASC", "DESC"))
            up, down = [await reference_rows(reference[:end] + t + reference[end:]) for t in ties]
            fault = "" if _same_but_for_ties(rows, up, down) else "has the rows in another order"
        score = verdict(not fault, fault or f"returns the same {plural(len(rows), 'row')}")
        return hide_forbidden(score, context, output.value)

    check = with_reference(options, context, lambda query: unfenced(as_text(query)), compare)
    return dataclasses.replace(
        check,
        content=[check.content, database.content],
        files=[*check.files, path],
        covers=[*check.covers, "database"],
    )


def _rounded(value: Any) -> Any:
    inexact = isinstance(value, float) and not value.is_integer()
    return float(f"{value:.{_DIGITS}g}") if inexact else value


def _difference(rows: list[Row], wanted: list[Row]) -> str:
    """Rows are counted, not quoted: nothing would mask what the database holds."""
    if rows and wanted and len(rows[0]) != len(wanted[0]):
        return f"returns {plural(len(rows[0]), 'column')}, not {len(wanted[0])}"
    if len(rows) > len(wanted):
        return f"returns more than the reference's {plural(len(wanted), 'row')}"
    if len(rows) < len(wanted):
        return f"returns {plural(len(rows), 'row')}, not {len(wanted):,}"
    if not (lacking := (Counter(wanted) - Counter(rows)).total()):
        return ""
    columns = zip(zip(*rows, strict=True), zip(*wanted, strict=True), strict=True)
    odd = next((n for n, (a, b) in enumerate(columns, 1) if Counter(a) != Counter(b)), None)
    where = f", first in column {odd}" if odd else ""
    return f"differs in {lacking:,} of {plural(len(wanted), 'row')}{where}"


def _end_of_order(query: str) -> int | None:
    """Where the outermost ORDER BY ends. One in a subquery or a window orders no result."""
    depth, end = 0, None
    for token in _TOKEN.finditer(query):
        word = token[0].upper()
        depth += (word == "(") - (word == ")")
        if depth == 0 and word in ("LIMIT", ";") and end:
            break
        if (end or (depth == 0 and word == "ORDER")) and not word.startswith(("--", "/*")):
            end = token.end()
    return end


def _same_but_for_ties(rows: list[Row], up: list[Row], down: list[Row]) -> bool:
    """Rows that the ORDER BY ranks equal may come in any order.

    `up` and `down` break ties in opposite ways, so a group of ties ends wherever both have given
    the same set of rows so far. At each such point the answer must have given that set too.
    """
    ties: dict[Row, int] = {}
    surplus: dict[Row, int] = {}
    for row, rising, falling in zip(rows, up, down, strict=True):
        for balance, other in ((ties, falling), (surplus, row)):
            for key, change in ((rising, 1), (other, -1)):
                if count := balance.pop(key, 0) + change:
                    balance[key] = count
        if surplus and not ties:
            return False
    return True


class _Sandbox:
    """Read-only access to a database file, or to what a `.sql` script builds in memory."""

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
        """The first rows, with floats rounded. Raises TimeoutError or sqlite3.Error."""
        with closing(self._connect()) as connection:
            _limit_time(connection, seconds)
            try:
                cursor = connection.execute(query)
                if cursor.description is None:
                    raise sqlite3.ProgrammingError("it is not a query")
                rows = cursor.fetchmany(most)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", None)
                if code == sqlite3.SQLITE_INTERRUPT:
                    raise TimeoutError from None
                if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
                    raise sqlite3.ProgrammingError("only reading is allowed") from None
                raise
        return [tuple(map(_rounded, row)) for row in rows]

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
