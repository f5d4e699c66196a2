"""Traffic as it arrives: on disk before it is acknowledged, and whole before it is handed on."""

import hashlib
import re
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from noslip.core.credentials import known_secrets
from noslip.core.masking import Masker
from noslip.core.records import as_text, to_json
from noslip.core.text import map_text
from noslip.traces.otel import Interaction, Span, by_trace, interaction

PATIENCE = 300  # seconds of silence after which a trace without its root or its answer is over
_LARGEST_TRACE = 64 * 2**20
_CREDENTIAL = re.compile("header|authorization|cookie|api[._-]?key", re.I)
_STAND_IN = re.compile(rb"\[secret [0-9a-f]{6}\]")


class _Piece(Struct, omit_defaults=True):
    """What one request held of one trace, or a whole log row."""

    spans: list[Span] = []
    turn: Interaction | None = None


class Arrival(NamedTuple):
    trace: str
    body: bytes
    rooted: bool
    start: int  # nanoseconds, or 0


class Sealer:
    """Keeps this process's secrets off the disk, yet lets a grader see that one leaked."""

    def __init__(self) -> None:
        # Digits alone may be a number of the JSON's own.
        secrets = [secret for secret in known_secrets() if re.search(r"[^\d.+-]", secret)]
        self._masker = Masker(secrets=secrets)
        self._secrets = {_stand_in(secret).encode(): to_json(secret)[1:-1] for secret in secrets}

    def seal(self, value: Any) -> bytes:
        if not self._masker.found_in(body := to_json(value)):
            return body
        seal = partial(self._masker.replace, stand_in=_stand_in)
        return to_json(map_text(msgspec.json.decode(body), seal))

    def open(self, body: bytes) -> bytes:
        """An escaped secret comes back as it is in the environment."""
        return _STAND_IN.sub(lambda found: self._secrets.get(found[0], found[0]), body)


def _stand_in(secret: str) -> str:
    return f"[secret {hashlib.sha256(to_json(secret)[1:-1]).hexdigest()[:6]}]"


class Inbox:
    """The caller holds the transaction."""

    def __init__(self, db: sqlite3.Connection, settle: float, labels: Collection[str]) -> None:
        """`labels` are the attributes that are worth keeping of a resource."""
        self._db, self._settle, self._labels = db, settle, labels
        self.sealer = Sealer()
        self._decoder = msgspec.json.Decoder(_Piece)
        self._clock = 0.0
        self.offered = self.repeated = 0  # pieces, since the start

    def of_spans(self, spans: Iterable[Span]) -> Iterator[Arrival]:
        for trace, members in by_trace(spans).items():
            body = self.sealer.seal(_Piece([self._lean(span) for span in members]))
            rooted = any(span.parent_id is None for span in members)
            yield Arrival(trace, body, rooted, min(span.start for span in members))

    def of_turn(self, key: str, turn: Interaction) -> Arrival:
        named = replace(turn, trace_id=turn.trace_id or key)
        return Arrival(key, self.sealer.seal(_Piece(turn=named)), True, turn.start)

    def _lean(self, span: Span) -> Span:
        resource = {k: as_text(span.resource[k])[:200] for k in self._labels if k in span.resource}
        kept = {k: v for k, v in span.attributes.items() if not _CREDENTIAL.search(k)}
        return replace(span, resource=resource, attributes=kept)

    def put(
        self, arrivals: Iterable[Arrival], *, recorded: bool = False, spread: bool = False
    ) -> None:
        """`recorded` traffic is complete, and is taken in the order in which it happened.

        `spread` traffic comes in batches, one deployment at a time, and is mixed before the test.
        """
        counts: Counter[str] = Counter()
        for trace, body, rooted, start in arrivals:
            self.offered += 1
            now = self._clock = max(time.time(), self._clock + 1e-6)  # so that order is kept
            known = self._db.execute("SELECT rooted, due FROM traces WHERE id = ?", (trace,))
            was_rooted, waiting = known.fetchone() or (None, now)
            if waiting is None:
                counts["repeated"] += 1
                self.repeated += 1
                continue
            counts["received"] += was_rooted is None
            counts["bytes"] += len(body)
            rooted = rooted or bool(was_rooted)
            due = now + (self._settle if rooted else max(PATIENCE, self._settle))
            if spread:
                due += self._settle * zlib.crc32(trace.encode()) / 2**32
            if recorded:
                due = min(start / 1e9 or now, now)
            self._db.execute(
                "INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?, NULL)", (trace, rooted, now, due)
            )
            self._db.execute("INSERT INTO pieces VALUES (?, ?)", (trace, body))
        count(self._db, counts)

    def take(self, now: float, most: int) -> Iterator[tuple[str, float, Interaction | None]]:
        """Traces that are over, with when they were last heard of. The caller must `close` them.

        The turn is None if it is too large.
        """
        query = "SELECT id, heard FROM traces WHERE due <= ? ORDER BY due LIMIT ?"
        for trace, heard in self._db.execute(query, (now, most)).fetchall():
            turn, size, of_spans = self._assemble(trace)
            silent = of_spans and turn and turn.output.value is None and not turn.error
            if silent and now < heard + PATIENCE:  # the span with the answer may yet come
                again = "UPDATE traces SET due = ? WHERE id = ?"
                self._db.execute(again, (heard + PATIENCE, trace))
                continue
            self._db.execute("DELETE FROM pieces WHERE trace = ?", (trace,))
            count(self._db, {"bytes": -size})
            yield trace, heard, turn

    def _assemble(self, trace: str) -> tuple[Interaction | None, int, bool]:
        size, spans, turn = 0, [], None
        for (body,) in self._db.execute("SELECT body FROM pieces WHERE trace = ?", (trace,)):
            if (size := size + len(body)) <= _LARGEST_TRACE:
                try:
                    piece = self._decoder.decode(self.sealer.open(body))
                except msgspec.DecodeError:  # one trace must not stop all that come after it
                    continue
                spans += piece.spans
                turn = piece.turn
        if size > _LARGEST_TRACE or not (turn or spans):
            return None, size, False
        return turn or interaction(spans), size, turn is None

    def overdue(self, most: int) -> int:
        """How many traces have gone quiet without their root or their answer, up to `most`."""
        now = time.time()
        query = "SELECT count(*) FROM (SELECT 1 FROM traces WHERE due > ? AND heard <= ? LIMIT ?)"
        limits = now + 2 * self._settle + 1, now - self._settle, most
        return int(self._db.execute(query, limits).fetchone()[0])

    def close(self, trace: str, forget: float) -> None:
        """Until `forget`, whatever comes for this trace is known to be late or repeated."""
        self._db.execute("UPDATE traces SET due = NULL, forget = ? WHERE id = ?", (forget, trace))


def count(db: sqlite3.Connection, changes: Mapping[str, float]) -> None:
    db.executemany(
        "INSERT INTO counters VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + ?",
        [(name, change, change) for name, change in changes.items() if change],
    )


def counter(db: sqlite3.Connection, name: str) -> float:
    row = db.execute("SELECT value FROM counters WHERE name = ?", (name,)).fetchone()
    return float(row[0]) if row else 0.0
