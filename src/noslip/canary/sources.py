"""Files and standard input: log rows and exported spans, in any mixture."""

import asyncio
import hashlib
import io
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from noslip.canary.inbox import Arrival, Inbox
from noslip.canary.traffic import turn_from_row, unanswered
from noslip.core.errors import NoslipError
from noslip.core.files import reading, shown
from noslip.core.records import to_json
from noslip.datasets.row import Row
from noslip.traces.documents import documents
from noslip.traces.otel import Interaction
from noslip.traces.spans import is_export, spans_from_json

OnError = Callable[[NoslipError], None]
_READ_AHEAD = 256  # records; beyond that the writer of the pipe waits


def read_file(path: Path, inbox: Inbox, columns: Mapping[str, str]) -> Iterator[Arrival]:
    with reading(path) as file:
        yield from _arrivals(file, shown(path), inbox, columns, None)


async def read_stdin(
    inbox: Inbox, columns: Mapping[str, str], on_error: OnError
) -> AsyncIterator[list[Arrival]]:
    """A stream may run for weeks, so a bad line is reported and passed over."""
    loop = asyncio.get_running_loop()
    ready: asyncio.Queue[Arrival | Exception | None] = asyncio.Queue()
    room = threading.Semaphore(_READ_AHEAD)

    def enqueue(item: Arrival | Exception | None) -> None:
        room.acquire()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ready.put_nowait, item)

    def read() -> None:
        try:
            # Not sys.stdin: Python cannot exit while a thread waits inside its buffer.
            stream = io.open(os.dup(0), encoding="utf-8-sig", errors="replace")  # noqa: SIM115, UP020
            for arrival in _arrivals(stream, "standard input", inbox, columns, enqueue):
                enqueue(arrival)
        except Exception as error:
            enqueue(error)
        enqueue(None)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items = [await ready.get(), *(ready.get_nowait() for _ in range(ready.qsize()))]
        for item in items:
            if isinstance(item, NoslipError):
                on_error(item)
            elif isinstance(item, Exception):
                raise item
        yield [item for item in items if isinstance(item, Arrival)]
        if items[-1] is None:
            return
        room.release(len(items))


def _arrivals(
    lines: Iterable[str],
    name: str,
    inbox: Inbox,
    columns: Mapping[str, str],
    on_error: OnError | None,
) -> Iterator[Arrival]:
    history = hashlib.sha256()

    def turn_of(row: Row) -> Interaction:
        try:
            return turn_from_row(row, columns)
        except NoslipError as error:
            if on_error is None or (turn := unanswered(row, columns)) is None:
                raise
            on_error(error)
            return turn

    def from_row(row: Row) -> Arrival:
        # A row without an id is known by all that came before it. Two equal rows are then two
        # turns, while a file that is read again, or has grown, is not counted again.
        turn, content = turn_of(row), to_json(row.values)
        history.update(content)
        key = hashlib.sha256(content) if turn.trace_id else history
        return inbox.from_turn(key.hexdigest()[:32], turn)

    def from_document(line: int, document: Any) -> Iterator[Arrival]:
        place = Row(name, line, {})
        if is_export(document):
            try:
                spans = spans_from_json(document)
            except NoslipError as error:
                raise place.error(str(error)) from None
            yield from inbox.from_spans(spans)
            return
        for values in document if isinstance(document, list) else [document]:
            if not isinstance(values, dict):
                raise place.error('a record is an object, such as {"input": ..., "output": ...}.')
            yield from_row(Row(name, line, values))

    for line, document in documents(lines, name, on_error):
        try:
            yield from from_document(line, document)
        except NoslipError as error:
            if on_error is None:
                raise
            on_error(error)
