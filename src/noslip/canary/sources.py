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

from msgspec.structs import replace

from noslip.agents.outputs import ENVELOPE_KEYS, from_envelope
from noslip.canary.conversations import LONGEST_LABEL
from noslip.canary.inbox import Arrival, Inbox
from noslip.core.errors import AgentFailed, NoslipError, suggest
from noslip.core.files import reading, shown
from noslip.core.records import Output, as_text, to_json
from noslip.datasets.cases import label, mapped
from noslip.datasets.row import Row
from noslip.traces.documents import documents
from noslip.traces.messages import is_transcript, message_text
from noslip.traces.otel import Interaction
from noslip.traces.spans import is_export, nanoseconds, spans_from_json

OnError = Callable[[NoslipError], None]
_READ_AHEAD = 256  # records; beyond that the writer of the pipe waits


def read_file(path: Path, inbox: Inbox) -> Iterator[Arrival]:
    with reading(path) as file:
        yield from _arrivals(file, shown(path), inbox, None)


async def read_stdin(inbox: Inbox, on_error: OnError) -> AsyncIterator[list[Arrival]]:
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
            for arrival in _arrivals(stream, "standard input", inbox, enqueue):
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
    lines: Iterable[str], name: str, inbox: Inbox, on_error: OnError | None
) -> Iterator[Arrival]:
    history, columns = hashlib.sha256(), inbox.columns

    def from_row(row: Row) -> Arrival:
        try:
            turn = turn_from_row(row, columns)
        except NoslipError as error:
            if on_error is None or "input" not in (values := mapped(row, columns)):
                raise
            on_error(error)  # a turn whose answer cannot be read counts as unmeasured
            labels = {k: v for k, v in values.items() if k not in (*ENVELOPE_KEYS, "input")}
            turn = Interaction(values["input"], attributes=labels)
        # A row without an id is identified by all that came before it. Two equal rows are then two
        # turns, while a file that is read again, or has grown, is not counted again.
        history.update(content := to_json(row.values))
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


def turn_from_row(row: Row, columns: Mapping[str, str]) -> Interaction:
    values = mapped(row, columns)
    wanted = columns.get("output", "output")
    if "output" not in values:  # an empty answer is an answer, and a null one was not recorded
        spellings = (key for key in row.values if key.strip().casefold() == wanted.casefold())
        if (written := next(spellings, None)) is not None and "messages" not in values:
            values["output"] = row.values[written]
        elif values.keys().isdisjoint(("messages", "error")):
            raise row.error(
                f'the record has no "{wanted}". {suggest(wanted, row.values)}\n'
                "Name the answer's key with canary: {columns: {output: NAME}}."
            )
    answered = values.keys() & {"output", "messages", "tool_calls"}
    try:
        output = from_envelope(values) if answered else Output()
    except AgentFailed as error:
        raise row.error(f"{error}.") from None
    asked = values.pop("input", None)
    if asked is None and is_transcript(values.get("messages")):
        users = [message for message in values["messages"] if message.get("role") == "user"]
        asked = next(filter(None, map(message_text, reversed(users))), None)
    failure = values.pop("error", None)
    further = {key: value for key, value in values.items() if key not in ENVELOPE_KEYS}
    return Interaction(
        asked,
        replace(output, metadata=further | output.metadata),
        trace_id=(label(values.get("trace_id", values.get("id"))) or "")[:LONGEST_LABEL],
        start=_start(values.get("timestamp", values.get("time"))),
        error=as_text(failure) if failure else None,
        attributes=further,
    )


def _start(time: Any) -> int:
    """In nanoseconds. It only orders the records, so an unreadable time is 0, not an error."""
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(time, int | float):  # seconds, or any thousandth of them
            while 0 < time < 1e17:
                time *= 1000
        return min(nanoseconds(time), 2**63 - 1) if time else 0
    return 0
