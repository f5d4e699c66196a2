"""Looks at the evidence, and the decisions that they lead to, each made once."""

import secrets
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from noslip.canary.gate_set import LiveGateSet, Violations
from noslip.canary.intake import Observation
from noslip.canary.rollout import Deployment, Rollout, find_rollout
from noslip.canary.ruler import LiveRuler
from noslip.core.records import to_json
from noslip.core.results import GateResult, Verdict
from noslip.core.text import some
from noslip.gates.verdict import roll_up

_PAST_REPLAYED = 20_000  # observations from before the new deployment's first
_TRACES_NAMED = 50


class Look(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    reason: str
    deployment: str | None = None
    previous: str | None = None
    gates: tuple[GateResult, ...] = ()
    decided: str | None = None  # set, with the key, once the look is a decision
    key: str = ""  # for idempotency

    def withdrawn(self, verdict: Verdict, reason: str) -> "Look":
        """With another verdict, which is no decision and so triggers nothing."""
        return replace(self, verdict=verdict, reason=reason, decided=None, key="")

    def is_older_than(self, minutes: float) -> bool:
        age = datetime.now(UTC) - datetime.fromisoformat(self.decided or now())
        return age.total_seconds() > 60 * minutes


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Verdicts:
    def __init__(
        self, db: sqlite3.Connection, ruler: LiveRuler, alpha: float, named: Rollout, fewest: int
    ) -> None:
        self._db, self._ruler, self._alpha = db, ruler, alpha
        self._named, self._fewest = named, fewest
        self.rollout = Rollout(None, None)
        self.made: set[str] = set()  # the keys of the decisions that this process made
        self._watch: LiveGateSet | None = None

    def deployments(self) -> list[Deployment]:
        rows = self._db.execute("SELECT name, arrival, conversations FROM deployments")
        return [Deployment(*row) for row in rows]

    def add(self, observations: Iterable[Observation]) -> None:
        for deployment, labels, values in observations:
            if self._watch and deployment in self.rollout:
                self._watch.add(values, labels, new=deployment == self.rollout.new)

    def _follow_rollout(self) -> LiveGateSet:
        failed = self._db.execute("SELECT deployment FROM decisions WHERE verdict = 'fail'")
        rollout = find_rollout(self.deployments(), self._named, {name for (name,) in failed})
        watch = self._watch
        if watch is None or rollout != self.rollout or watch.keys != watch.present_keys():
            self.rollout = rollout
            watch = self._watch = LiveGateSet(self._ruler, self._alpha, rollout.previous)
            rows = self._db.execute(
                "SELECT deployment, labels, scores FROM observations WHERE id > coalesce("
                "(SELECT min(id) FROM observations WHERE deployment = ?), "
                "(SELECT max(id) FROM observations)) - ? ORDER BY id",
                (rollout.new, _PAST_REPLAYED),
            )
            decode = msgspec.json.decode
            self.add(Observation(name, decode(a), decode(b)) for name, a, b in rows)
        return watch

    def look(
        self, stalled: Callable[[str | None], Mapping[str, str]], *, last: bool, may_pass: bool
    ) -> Look:
        """A fail is final. After a pass the watch goes on, and may still end in one."""
        watch = self._follow_rollout()
        new, previous = self.rollout
        if decided := self._decision("fail"):
            return decided
        if last:
            watch.finish()
        gates = (*watch.results(self._violations(), stalled(new)), *self._ruler.skipped())
        verdict, _, reason, *_ = roll_up(gates)
        look = Look(verdict=verdict, reason=reason, deployment=new, previous=previous, gates=gates)
        if verdict == "fail":
            return self._decide(look)
        if not watch.conversations:
            reason = self._nothing_graded()
            return replace(look, verdict="error" if last else "inconclusive", reason=reason)
        passed = self._decision("pass")
        if passed and passed.previous == previous and verdict != "error":
            return replace(passed, gates=gates)
        if verdict != "pass":
            return look
        if watch.conversations < self._fewest or not may_pass:
            reason = f"Every gate is clear, on {watch.conversations:,} conversations so far."
            if watch.conversations < self._fewest:
                reason += f" A pass needs {self._fewest:,}."
            return replace(look, verdict="inconclusive", reason=reason)
        return self._decide(look)

    def _nothing_graded(self) -> str:
        new, seen = self.rollout.new, [deployment.name for deployment in self.deployments()]
        reason = f"No conversation{f' of {new}' if new else ''} has been graded."
        return f"{reason} Traffic came from {some(seen)}." if seen and new not in seen else reason

    def _violations(self) -> dict[str, Violations]:
        found = {}
        for name in self._ruler.guards:
            rows = self._db.execute(
                "SELECT trace, count(*) OVER () FROM violations "
                "WHERE deployment = ? AND metric = ? LIMIT ?",
                (self.rollout.new, self._ruler.key(name), _TRACES_NAMED),
            ).fetchall()
            if rows:
                found[name] = Violations(rows[0][1], tuple(trace for trace, _ in rows))
        return found

    def _decision(self, verdict: Verdict) -> Look | None:
        query = "SELECT body FROM decisions WHERE deployment = ? AND verdict = ?"
        row = self._db.execute(query, (self.rollout.new, verdict)).fetchone()
        return msgspec.json.decode(row[0], type=Look) if row else None

    def _decide(self, look: Look) -> Look:
        decision = replace(look, decided=now(), key=secrets.token_hex(16))
        with self._db:
            self._db.execute(
                "INSERT OR REPLACE INTO decisions VALUES (?, ?, ?)",
                (look.deployment, look.verdict, to_json(decision)),
            )
        self.made.add(decision.key)
        return decision

    def baseline_state(self) -> Look | None:
        """The decision on the new deployment, if there has been one."""
        self._follow_rollout()
        return self._decision("fail") or self._decision("pass")

    def reset(self) -> None:
        """Forget the new deployment's scores and decisions, for a second try under its name."""
        self._follow_rollout()
        with self._db:
            for table in ("observations", "violations", "decisions"):
                self._db.execute(f"DELETE FROM {table} WHERE deployment = ?", (self.rollout.new,))
        self._watch = None
