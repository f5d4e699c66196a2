"""What a canary has found and done: observations, violations, failures, decisions and deliveries.

The methods named `save_*` commit at once. Other writes belong in a `CanaryStore.transaction`.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import replace

from noslip.core.records import Case, Metric, to_json
from noslip.core.results import GateResult, Verdict
from noslip.store.canary.traffic import Labels


class Observation(NamedTuple):
    """One conversation, as the gates count it."""

    deployment: str
    labels: Labels
    values: dict[str, float | None]  # by score key; None when unmeasured


class Violations(NamedTuple):
    total: int
    traces: tuple[str, ...]  # the first few


class Look(Struct, frozen=True, kw_only=True):
    """An interim analysis: the verdict on the traffic so far. One that is final is a decision."""

    verdict: Verdict
    reason: str
    deployment: str | None = None  # the one being judged
    previous: str | None = None  # the one that it is compared with
    gates: tuple[GateResult, ...] = ()
    decided: str | None = None  # when it became a decision, in ISO 8601
    key: str = ""  # a decision's idempotency key

    def undecided(self, verdict: Verdict, reason: str) -> "Look":
        """A copy with another verdict, which is not a decision and so triggers no action."""
        return replace(self, verdict=verdict, reason=reason, decided=None, key="")


class CanaryStatus(Struct, frozen=True, kw_only=True):
    """Where a canary stood at its last look. Times are ISO 8601, UTC."""

    suite: str
    verdict: Verdict
    reason: str
    updated: str
    deployment: str | None = None  # the one being judged
    previous: str | None = None  # the one that it is compared with
    decided: str | None = None  # when the verdict became final
    rolled_back: bool = False  # the rollback action has succeeded
    graded: dict[str, int] = {}  # conversations, by deployment
    gates: tuple[GateResult, ...] = ()
    scales: dict[str, Metric] = {}
    traces: dict[str, int] = {}  # by what became of them
    spent_usd: float = 0.0  # today
    queued: int = 0  # failures that wait for `noslip dataset add`


class ResultTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_observations(self, observations: Iterable[Observation]) -> None:
        rows = ((name, to_json(labels), to_json(values)) for name, labels, values in observations)
        self._db.executemany("INSERT INTO observations VALUES (NULL, ?, ?, ?)", rows)

    def observations_since(self, deployment: str | None, earlier: int) -> Iterator[Observation]:
        """All deployments' observations, starting `earlier` rows before this one's first."""
        rows = self._db.execute(
            "SELECT deployment, labels, scores FROM observations WHERE id > coalesce("
            "(SELECT min(id) FROM observations WHERE deployment = ?), "
            "(SELECT max(id) FROM observations)) - ? ORDER BY id",
            (deployment, earlier),
        )
        return (Observation(name, decode(labels), decode(values)) for name, labels, values in rows)

    def add_violation(self, deployment: str, key: str, trace: str, now: float) -> None:
        query = "INSERT OR IGNORE INTO violations VALUES (?, ?, ?, ?)"
        self._db.execute(query, (deployment, key, trace, now))

    def violations(self, deployment: str | None, key: str, most: int) -> Violations:
        rows = self._db.execute(
            "SELECT trace, count(*) OVER () FROM violations "
            "WHERE deployment = ? AND metric = ? LIMIT ?",
            (deployment, key, most),
        ).fetchall()
        return Violations(rows[0][1] if rows else 0, tuple(trace for trace, _ in rows))

    def add_failures(self, cases: Iterable[Case], now: float, most: int) -> None:
        """Only the latest `most` are kept."""
        rows = ((case.id, to_json(case), now) for case in cases)
        self._db.executemany("INSERT OR REPLACE INTO failures VALUES (?, ?, ?)", rows)
        query = "DELETE FROM failures WHERE rowid <= (SELECT max(rowid) FROM failures) - ?"
        self._db.execute(query, (most,))

    def failures(self) -> list[Case]:
        rows = self._db.execute("SELECT body FROM failures ORDER BY rowid")
        return [decode(body, type=Case) for (body,) in rows]

    def count_failures(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM failures").fetchone()[0])

    def remove_failures(self, ids: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM failures WHERE id = ?", ((case,) for case in ids))

    def save_decision(self, decision: Look) -> None:
        values = decision.deployment, decision.verdict, to_json(decision)
        self._save("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?)", *values)

    def decision(self, deployment: str | None, verdict: Verdict) -> Look | None:
        query = "SELECT body FROM decisions WHERE deployment = ? AND verdict = ?"
        row = self._db.execute(query, (deployment, verdict)).fetchone()
        return decode(row[0], type=Look) if row else None

    def failed_deployments(self) -> set[str]:
        rows = self._db.execute("SELECT deployment FROM decisions WHERE verdict = 'fail'")
        return {name for (name,) in rows}

    def save_delivery(self, decision: Look, target: str) -> None:
        self._save("INSERT OR IGNORE INTO deliveries VALUES (?, ?)", decision.key, target)

    def delivered(self, decision: Look) -> set[str]:
        rows = self._db.execute("SELECT target FROM deliveries WHERE key = ?", (decision.key,))
        return {target for (target,) in rows}

    def save_model_version(self, grader: str, version: str) -> None:
        query = (
            "INSERT INTO served VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE "
            "SET version = ?2, changes = changes + 1 WHERE version != ?2"
        )
        self._save(query, grader, version)

    def model_changes(self) -> dict[str, int]:
        """How often the version of each grader's model has changed."""
        return dict(self._db.execute("SELECT grader, changes FROM served"))

    def save_status(self, status: CanaryStatus) -> None:
        self._save("INSERT OR REPLACE INTO status VALUES (0, ?)", to_json(status))

    def status(self) -> CanaryStatus | None:
        row = self._db.execute("SELECT body FROM status").fetchone()
        return row and replace(decode(row[0], type=CanaryStatus), queued=self.count_failures())

    def forget(self, deployment: str | None) -> None:
        for table in ("observations", "violations", "decisions"):
            self._db.execute(f"DELETE FROM {table} WHERE deployment = ?", (deployment,))

    def expire(self, before: float, compared: Collection[str | None], most: int) -> None:
        """The latest `most` observations stay, if their deployment is active or `compared`."""
        silent = self._db.execute("SELECT name FROM deployments WHERE heard < ?", (before,))
        gone = [row for row in silent if row[0] not in compared]
        self._db.executemany("DELETE FROM observations WHERE deployment = ?", gone)
        query = "DELETE FROM observations WHERE id <= (SELECT max(id) FROM observations) - ?"
        self._db.execute(query, (most,))
        for table in ("failures", "violations"):
            self._db.execute(f"DELETE FROM {table} WHERE at < ?", (before,))

    def _save(self, query: str, *values: object) -> None:
        with self._db:
            self._db.execute(query, values)
