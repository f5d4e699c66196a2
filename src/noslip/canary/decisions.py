"""From the gates' results to a verdict on the rollout, and to decisions that are made once."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from noslip.canary.gate_set import LiveGateSet
from noslip.canary.rollout import Rollout, find_rollout
from noslip.canary.ruler import LiveRuler
from noslip.core.text import some
from noslip.gates.verdict import roll_up
from noslip.store.canary import CanaryStore
from noslip.store.canary.results import Look, Observation

_EARLIER_OBSERVATIONS = 20_000  # replayed from before the new deployment's first
_TRACES_NAMED = 50


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Decisions:
    def __init__(self, store: CanaryStore, ruler: LiveRuler, named: Rollout, fewest: int) -> None:
        """A pass needs `fewest` conversations."""
        self._traffic, self._results, self._ruler = store.traffic, store.results, ruler
        self._named, self._fewest = named, fewest
        self.rollout = Rollout(None, None)
        self.made: set[str] = set()  # the keys of the decisions that this process made
        self._gate_set: LiveGateSet | None = None

    def add(self, observations: Iterable[Observation]) -> None:
        for deployment, labels, values in observations:
            if self._gate_set and deployment in self.rollout:
                self._gate_set.add(values, labels, new=deployment == self.rollout.new)

    def _follow_rollout(self) -> LiveGateSet:
        """The stored observations are replayed when the rollout or a judge changes."""
        failed = self._results.failed_deployments()
        rollout = find_rollout(self._traffic.deployments(), self._named, failed)
        gate_set = self._gate_set
        if gate_set is None or rollout != self.rollout or gate_set.keys != gate_set.current_keys():
            self.rollout = rollout
            gate_set = self._gate_set = LiveGateSet(self._ruler, rollout.previous)
            self.add(self._results.observations_since(rollout.new, _EARLIER_OBSERVATIONS))
        return gate_set

    def look(
        self, obstacles: Callable[[str | None], Mapping[str, str]], *, last: bool, may_pass: bool
    ) -> Look:
        """A fail is final. After a pass the gates go on, and may still fail."""
        gate_set, results, ruler = self._follow_rollout(), self._results, self._ruler
        new, previous = self.rollout
        if failed := results.decision(new, "fail"):
            return failed
        if last:
            gate_set.finish()
        violations = {m: results.violations(new, ruler.key(m), _TRACES_NAMED) for m in ruler.guards}
        gates = (*gate_set.results(violations, obstacles(new)), *ruler.skipped)
        conclusion = roll_up(gates)
        verdict, reason = conclusion.verdict, conclusion.reason
        look = Look(verdict=verdict, reason=reason, deployment=new, previous=previous, gates=gates)
        if verdict == "fail":
            return self._decide(look)
        if not (conversations := gate_set.conversations):
            return look.undecided("error" if last else "inconclusive", self._nothing_graded())
        passed = results.decision(new, "pass")
        if passed and passed.previous == previous and verdict != "error":
            return replace(passed, gates=gates)
        if verdict != "pass":
            return look
        if conversations < self._fewest or not may_pass:
            reason = f"Every gate is clear, on {conversations:,} conversations so far."
            if conversations < self._fewest:
                reason += f" A pass needs {self._fewest:,}."
            return look.undecided("inconclusive", reason)
        return self._decide(look)

    def _nothing_graded(self) -> str:
        new, seen = self.rollout.new, [each.name for each in self._traffic.deployments()]
        reason = f"No conversation{f' of {new}' if new else ''} has been graded."
        return f"{reason} Traffic came from {some(seen)}." if seen and new not in seen else reason

    def _decide(self, look: Look) -> Look:
        decision = replace(look, decided=timestamp(), key=secrets.token_hex(16))
        self._results.save_decision(decision)
        self.made.add(decision.key)
        return decision

    def stored(self) -> Look | None:
        """The decision on the new deployment, if there has been one."""
        self._follow_rollout()
        new = self.rollout.new
        return self._results.decision(new, "fail") or self._results.decision(new, "pass")

    def restart(self) -> str | None:
        """Drop the gates' state, for a second try at the new deployment, which is returned."""
        self._follow_rollout()
        self._gate_set = None
        return self.rollout.new
