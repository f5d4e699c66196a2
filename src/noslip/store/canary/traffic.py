"""Traffic on its way to a score: pieces of traces, then the turns of sampled conversations.

Every write here belongs in a `CanaryStore.transaction`.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.json import decode

from noslip.core.records import to_json

Labels = dict[str, list[str]]  # a conversation's values of the fields that gates group by
TurnScores = dict[str, Any]  # by key: a number, None when unmeasured, or "n/a"
_MOST_DEPLOYMENTS = 100


class Deployment(NamedTuple):
    name: str
    arrival: int  # how many conversations other deployments had before its first
    conversations: int


class PendingTurn(NamedTuple):
    id: int
    conversation: str
    deployment: str
    body: bytes
    scores: TurnScores  # those that are final
    tries: int


class DueConversation(NamedTuple):
    id: str
    deployment: str
    labels: Labels
    counted: list[str]  # the keys of the scores that are in an observation already


class TrafficTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.counts: defaultdict[str, float] = defaultdict(float)  # added to `counter` on commit

    def counter(self, name: str) -> float:
        row = self._db.execute("SELECT value FROM counters WHERE name = ?", (name,)).fetchone()
        return float(row[0]) if row else 0.0

    def queue_bytes(self) -> float:
        return self.counter("bytes")

    def trace_state(self, trace: str) -> tuple[bool, bool, bool]:
        """Whether it is known, whether its root span has come, and whether it is closed."""
        row = self._db.execute("SELECT rooted, due FROM traces WHERE id = ?", (trace,)).fetchone()
        return (True, bool(row[0]), row[1] is None) if row else (False, False, False)

    def add_piece(self, trace: str, body: bytes, rooted: bool, now: float, due: float) -> None:
        query = "INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?, NULL)"
        self._db.execute(query, (trace, rooted, now, due))
        self._db.execute("INSERT INTO pieces VALUES (?, ?)", (trace, body))
        self.counts["bytes"] += len(body)

    def due_traces(self, until: float, most: int) -> list[tuple[str, float]]:
        """The id of each, and the time of its latest piece."""
        query = "SELECT id, heard FROM traces WHERE due <= ? ORDER BY due LIMIT ?"
        return self._db.execute(query, (until, most)).fetchall()

    def count_traces(self, due_after: float, quiet_since: float, most: int) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM traces WHERE due > ? AND heard <= ? LIMIT ?)"
        return int(self._db.execute(query, (due_after, quiet_since, most)).fetchone()[0])

    def pieces(self, trace: str) -> Iterator[bytes]:
        rows = self._db.execute("SELECT body FROM pieces WHERE trace = ?", (trace,))
        return (body for (body,) in rows)

    def postpone_trace(self, trace: str, due: float) -> None:
        self._db.execute("UPDATE traces SET due = ? WHERE id = ?", (due, trace))

    def close_trace(self, trace: str, size: int, forget: float) -> None:
        """Deletes its pieces. Its id is kept until `forget`, to recognise late or repeated ones."""
        self._db.execute("DELETE FROM pieces WHERE trace = ?", (trace,))
        self._db.execute("UPDATE traces SET due = NULL, forget = ? WHERE id = ?", (forget, trace))
        self.counts["bytes"] -= size

    def deployments(self) -> list[Deployment]:
        rows = self._db.execute("SELECT name, arrival, conversations FROM deployments")
        return [Deployment(*row) for row in rows]

    def conversations_on(self, day: str, deployment: str | None) -> int:
        query = "SELECT total(today) FROM deployments WHERE name = ? AND day = ?"
        return int(self._db.execute(query, (deployment, day)).fetchone()[0])

    def has_conversation(self, key: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM conversations WHERE id = ?", (key,)).fetchone())

    def add_conversation(
        self, key: str, deployment: str, labels: Labels, day: str, now: float, closes: float
    ) -> None:
        query = "INSERT INTO conversations VALUES (?, ?, ?, '[]', ?, ?)"
        self._db.execute(query, (key, deployment, to_json(labels), now, closes))
        counted = self._db.execute(
            "UPDATE deployments SET heard = :now, conversations = conversations + 1, "
            "today = today * (day = :day) + 1, day = :day WHERE name = :name",
            {"now": now, "day": day, "name": deployment},
        )
        if not counted.rowcount:
            self._add_deployment(deployment, day, now)

    def _add_deployment(self, name: str, day: str, now: float) -> None:
        query = "SELECT count(*), total(conversations), max(arrival) FROM deployments"
        known, so_far, latest = self._db.execute(query).fetchone()
        if known >= _MOST_DEPLOYMENTS:  # forget the one that has been silent longest
            query = "DELETE FROM deployments WHERE heard = (SELECT min(heard) FROM deployments)"
            self._db.execute(query)
        values = name, max(int(so_far), latest + 1) if known else 0, now, day
        self._db.execute("INSERT INTO deployments VALUES (?, ?, ?, 1, ?, 1)", values)

    def add_turn(self, conversation: str, deployment: str, body: bytes, now: float) -> None:
        query = "INSERT INTO turns VALUES (NULL, ?, ?, ?, '{}', 0, ?, ?)"
        self._db.execute(query, (conversation, deployment, body, now, now))
        self.counts["bytes"] += len(body)

    def due_turns(self, until: float, most: int) -> list[PendingTurn]:
        rows = self._db.execute(
            "SELECT id, conversation, deployment, body, scores, tries FROM turns "
            "WHERE due <= ? ORDER BY due LIMIT ?",
            (until, most),
        )
        return [PendingTurn._make((*row, decode(scores), tries)) for *row, scores, tries in rows]

    def postpone_turn(self, turn: PendingTurn, due: float) -> None:
        query = "UPDATE turns SET scores = ?, tries = tries + 1, due = max(due, ?) WHERE id = ?"
        self._db.execute(query, (to_json(turn.scores), due, turn.id))

    def resume_turns(self) -> None:
        """Make those that were postponed due at once."""
        self._db.execute("UPDATE turns SET due = at WHERE due > at")

    def finish_turn(self, turn: PendingTurn, now: float) -> None:
        """Keep only its scores. Its conversation, if closed, is due again to count them."""
        query = (
            "UPDATE turns SET scores = ?, tries = tries + 1, due = NULL, body = NULL WHERE id = ?"
        )
        self._db.execute(query, (to_json(turn.scores), turn.id))
        query = "UPDATE conversations SET closes = ? WHERE id = ? AND closes IS NULL"
        self._db.execute(query, (now, turn.conversation))
        self.counts["bytes"] -= len(turn.body)

    def due_conversations(self, until: float, most: int) -> list[DueConversation]:
        """Only those whose turns have all been sent for grading at least once."""
        # Limited first, or each call would read through the whole ungraded backlog.
        rows = self._db.execute(
            "SELECT id, deployment, labels, counted FROM "
            "(SELECT * FROM conversations WHERE closes <= ? ORDER BY closes LIMIT ?) AS c WHERE "
            "NOT EXISTS (SELECT 1 FROM turns WHERE conversation = c.id AND tries = 0) "
            "ORDER BY closes",
            (until, most),
        )
        return [DueConversation(key, name, decode(a), decode(b)) for key, name, a, b in rows]

    def turn_scores(self, conversation: str) -> list[TurnScores]:
        rows = self._db.execute("SELECT scores FROM turns WHERE conversation = ?", (conversation,))
        return [decode(scores) for (scores,) in rows]

    def close_conversation(self, key: str, counted: Iterable[str], *, complete: bool) -> None:
        if complete:
            self._db.execute("DELETE FROM turns WHERE conversation = ? AND due IS NULL", (key,))
        query = "UPDATE conversations SET counted = ?, closes = NULL WHERE id = ?"
        self._db.execute(query, (to_json(sorted(counted)), key))

    def forget(self, deployment: str | None) -> None:
        self._delete_bodies("turns", "deployment = ?", deployment)
        self._db.execute("DELETE FROM conversations WHERE deployment = ?", (deployment,))

    def expire(self, before: float, now: float) -> None:
        stale = "SELECT id FROM traces WHERE due IS NOT NULL AND heard < ?"
        self._delete_bodies("pieces", f"trace IN ({stale})", before)
        self._delete_bodies("turns", "at < ?", before)
        self._db.execute(f"DELETE FROM traces WHERE id IN ({stale})", (before,))
        self._db.execute("DELETE FROM traces WHERE forget < ?", (now,))
        self._db.execute("DELETE FROM conversations WHERE opened < ?", (before,))

    def _delete_bodies(self, table: str, condition: str, value: object) -> None:
        size = f"SELECT total(length(body)) FROM {table} WHERE {condition}"
        self.counts["bytes"] -= self._db.execute(size, (value,)).fetchone()[0]
        self._db.execute(f"DELETE FROM {table} WHERE {condition}", (value,))
