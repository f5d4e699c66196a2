"""Which turns are graded, and when a conversation's turns become one observation."""

import hashlib
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from noslip.agents.outputs import storable_output
from noslip.canary.gate_set import CHECKED, CORRECTED
from noslip.canary.inbox import Inbox, count
from noslip.canary.options import CanaryOptions
from noslip.canary.traffic import Labelling
from noslip.core.files import digest
from noslip.core.masking import redact
from noslip.core.pii import mask_personal
from noslip.core.records import Case, Output, to_json
from noslip.core.text import map_text
from noslip.traces.otel import Interaction

BATCH = 200  # the receiver waits while one is handled
NOT_APPLICABLE = "n/a"
_MOST_DEPLOYMENTS = 100
MOST_OBSERVATIONS = 100_000  # a restart replays them, in a few seconds
_REMEMBER_UNSAMPLED = 3600  # seconds

Scores = dict[str, Any]  # by metric: a number, None when unmeasured, or NOT_APPLICABLE


class Turn(Struct, frozen=True):
    case: Case
    output: Output
    error: str | None


class Observation(NamedTuple):
    deployment: str
    labels: dict[str, list[str]]
    values: dict[str, float | None]


def today() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d}"


def is_sampled(unit: str, rate: float) -> bool:
    """The same in every process, and whatever the deployment."""
    hashed = hashlib.sha256(unit.encode(errors="replace")).digest()
    return int.from_bytes(hashed[:8]) < rate * 2**64


class Intake:
    def __init__(
        self, db: sqlite3.Connection, inbox: Inbox, labelling: Labelling, options: CanaryOptions
    ) -> None:
        self._db, self._inbox, self._labelling, self._options = db, inbox, labelling, options
        self._masked: dict[bytes, bytes] = {}
        self._started = time.time()
        self.fresh: Counter[str | None] = Counter()  # turns that came since then, by deployment

    def admit(self, until: float) -> bool:
        """Sample a batch of the traces that are over by `until`. False when there was none."""
        outcomes: Counter[str] = Counter()
        now, day = time.time(), today()
        with self._db:
            before = self._db.total_changes
            for position, (trace, heard, turn) in enumerate(self._inbox.take(until, BATCH)):
                outcome = self._admit(turn, now + position * 1e-6, day, outcomes)
                outcomes[outcome] += 1
                if turn and outcome in ("sampled", "over_budget") and heard >= self._started:
                    self.fresh[self._labelling.deployment(turn)] += 1
                kept = self._options.retention_days * 86_400
                self._inbox.close(
                    trace, now + (kept if outcome == "sampled" else _REMEMBER_UNSAMPLED)
                )
            count(self._db, outcomes)
        return self._db.total_changes > before

    def _admit(self, turn: Interaction | None, now: float, day: str, counts: Counter[str]) -> str:
        if turn is None:
            return "unreadable"
        if not turn.is_agent:
            return "not_agent"
        conversation = self._labelling.conversation(turn)
        if not is_sampled(conversation or turn.trace_id, self._options.rate):
            return "unsampled"
        deployment = self._labelling.deployment(turn)
        key = digest([deployment, conversation or [turn.trace_id, now]])
        if not self._db.execute("SELECT 1 FROM conversations WHERE id = ?", (key,)).fetchone():
            if not self._charge(deployment, now, day):
                return "over_budget"
            # A fixed time from the first turn. Waiting for the last would count a young
            # deployment's short conversations against an old one's short and long ones.
            closes = now + (60 * self._options.conversation_minutes if conversation else 0)
            self._db.execute(
                "INSERT INTO conversations VALUES (?, ?, ?, '[]', ?, ?)",
                (key, deployment, self._groups(turn), now, closes),
            )
        output, unstorable = storable_output(turn.output)
        error = turn.error or (str(unstorable) if unstorable else None)
        body = self._inbox.sealer.seal(Turn(self._labelling.case(turn), output, error))
        self._db.execute(
            "INSERT INTO turns VALUES (NULL, ?, ?, ?, '{}', 0, ?, ?)",
            (key, deployment, body, now, now),
        )
        counts["bytes"] += len(body)
        return "sampled"

    def _groups(self, turn: Interaction) -> bytes:
        groups = self._labelling.groups(turn)
        if (key := to_json(groups)) not in self._masked:
            if len(self._masked) > 1000:
                self._masked.clear()
            self._masked[key] = to_json(mask_personal(map_text(groups, redact)))
        return self._masked[key]

    def _charge(self, deployment: str, now: float, day: str) -> bool:
        """Count a new conversation against its deployment's budget, if that has room."""
        query = "SELECT today * (day = ?) FROM deployments WHERE name = ?"
        if (row := self._db.execute(query, (day, deployment)).fetchone()) is None:
            census = "SELECT count(*), total(conversations), max(arrival) FROM deployments"
            known, so_far, latest = self._db.execute(census).fetchone()
            if known >= _MOST_DEPLOYMENTS:  # forget the one that has been silent longest
                self._db.execute(
                    "DELETE FROM deployments WHERE heard = (SELECT min(heard) FROM deployments)"
                )
            arrival = max(int(so_far), (latest or 0) + 1) if known else 0
            row = (0,)
            self._db.execute(
                "INSERT INTO deployments VALUES (?, ?, ?, 0, ?, 0)", (deployment, arrival, now, day)
            )
        if row[0] >= self._options.daily_budget.conversations:
            return False
        self._db.execute(
            "UPDATE deployments SET heard = ?, conversations = conversations + 1, day = ?, "
            "today = ? WHERE name = ?",
            (now, day, row[0] + 1, deployment),
        )
        return True

    def observe(self, until: float, graded: Collection[str]) -> tuple[bool, list[Observation]]:
        """Close a batch of conversations, if any is due. A metric still owed is counted later."""
        # Limited first, or each step would read through the whole ungraded backlog.
        query = (
            "SELECT id, deployment, labels, counted FROM "
            "(SELECT * FROM conversations WHERE closes <= ? ORDER BY closes LIMIT ?) AS c WHERE "
            "NOT EXISTS (SELECT 1 FROM turns WHERE conversation = c.id AND tries = 0) "
            "ORDER BY closes"
        )
        with self._db:
            due = self._db.execute(query, (until, 4 * BATCH)).fetchall()
            return bool(due), [found for row in due for found in self._close(graded, *row)]

    def _close(
        self, graded: Collection[str], key: str, deployment: str, labels: bytes, counted: bytes
    ) -> Iterator[Observation]:
        rows = self._db.execute("SELECT scores FROM turns WHERE conversation = ?", (key,))
        turns: list[Scores] = [msgspec.json.decode(scores) for (scores,) in rows]
        owed = {name for name in graded if any(name not in turn for turn in turns)}
        done = set(msgspec.json.decode(counted))
        values = {}
        for name in {name for turn in turns for name in turn} - done:
            scores = [
                turn[name] for turn in turns if turn.get(name, NOT_APPLICABLE) != NOT_APPLICABLE
            ]
            if name.rstrip(CHECKED + CORRECTED) not in owed:
                done.add(name)
                if scores:
                    values[name] = None if None in scores else sum(scores) / len(scores)
        if not owed:
            self._db.execute("DELETE FROM turns WHERE conversation = ? AND due IS NULL", (key,))
        self._db.execute(
            "UPDATE conversations SET counted = ?, closes = NULL WHERE id = ?",
            (to_json(sorted(done)), key),
        )
        if values:
            self._db.execute(
                "INSERT INTO observations VALUES (NULL, ?, ?, ?)",
                (deployment, labels, to_json(values)),
            )
            yield Observation(deployment, msgspec.json.decode(labels), values)

    def discard(self, deployment: str | None) -> None:
        """Drop its traffic that is not counted yet."""
        with self._db as db:
            self._delete_bodies("turns", "deployment = :name", name=deployment)
            db.execute("DELETE FROM conversations WHERE deployment = ?", (deployment,))

    def expire(self, in_play: Collection[str | None]) -> None:
        """Delete text and ids past the retention limit, and scores that are no longer of use."""
        now = time.time()
        limit = now - self._options.retention_days * 86_400
        stale = "SELECT id FROM traces WHERE due IS NOT NULL AND heard < :limit"
        gone = "SELECT name FROM deployments WHERE heard < :limit"
        with self._db as db:
            for (name,) in db.execute(gone, {"limit": limit}).fetchall():
                if name not in in_play:
                    db.execute("DELETE FROM observations WHERE deployment = ?", (name,))
            db.execute(
                "DELETE FROM observations WHERE id <= (SELECT max(id) FROM observations) - ?",
                (MOST_OBSERVATIONS,),
            )
            self._delete_bodies("pieces", f"trace IN ({stale})", limit=limit)
            self._delete_bodies("turns", "at < :limit", limit=limit)
            db.execute(f"DELETE FROM traces WHERE id IN ({stale})", {"limit": limit})
            db.execute("DELETE FROM traces WHERE forget < ?", (now,))
            db.execute("DELETE FROM conversations WHERE opened < ?", (limit,))
            db.execute("DELETE FROM failures WHERE at < ?", (limit,))
            db.execute("DELETE FROM violations WHERE at < ?", (limit,))

    def _delete_bodies(self, table: str, which: str, **values: object) -> None:
        size = f"SELECT total(length(body)) FROM {table} WHERE {which}"
        count(self._db, {"bytes": -self._db.execute(size, values).fetchone()[0]})
        self._db.execute(f"DELETE FROM {table} WHERE {which}", values)
