"""Whether the answer's query returns the rows that the reference query does."""

import asyncio
import dataclasses
import re
import sqlite3
import time
from collections import Counter
from typing import Annotated, Any

from msgspec import Meta

from noslip.core.errors import NoslipError
from noslip.core.records import Output, Score, as_text
from noslip.core.text import clip, plural
from noslip.graders.base import Check, GraderContext, unreadable, verdict
from noslip.graders.shared.reference import hide_forbidden, with_reference
from noslip.graders.shared.sql_sandbox import Row, SqlSandbox
from noslip.graders.shared.values import ValueOptions, unfenced
from noslip.usercode.calling import Caller

MAX_ROWS = 1_000_000
_DIGITS = 10  # sums of floats differ past these with the order of adding
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|$)|\w+|\S""", re.S)


class SqlOptions(ValueOptions, frozen=True, kw_only=True):
    database: str
    timeout: Annotated[float, Meta(gt=0)] = 5.0  # for each query


def sql_equivalent(options: SqlOptions, context: GraderContext) -> Check:
    path, limit = context.root / options.database, options.timeout
    database = SqlSandbox(path)
    call = Caller(lambda query, most: list(map(_rounded, database.rows(query, most, limit))))

    async def run(query: str, most: int) -> list[Row]:
        async with asyncio.timeout(limit):  # SQLite cannot stop inside one long function call
            return list(await call(query, most))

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


def _rounded(row: Row) -> Row:
    def near(value: Any) -> Any:
        inexact = isinstance(value, float) and not value.is_integer()
        return float(f"{value:.{_DIGITS}g}") if inexact else value

    return tuple(map(near, row))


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
    """Rows that the ORDER BY ranks alike may come in any order.

    `up` and `down` break ties in opposite ways, so a run of ties ends where they have had the
    same rows so far. There, the answer must have had them too.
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
