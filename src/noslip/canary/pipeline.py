"""One suite's canary: sample, grade, count, and reach a verdict. Each decision is made once."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from noslip.baseline.file import today
from noslip.canary.actions import ROLLBACK
from noslip.canary.conversations import Conversations, Labelling
from noslip.canary.grading import LiveGrading
from noslip.canary.inbox import Inbox
from noslip.canary.live_gate import LiveGate
from noslip.canary.options import CanaryOptions
from noslip.canary.rollout import Rollout, find_rollout
from noslip.canary.ruler import LiveRuler
from noslip.core.text import some
from noslip.gates.verdict import roll_up
from noslip.store.canary import CanaryStore
from noslip.store.canary.results import CanaryStatus, Look, Observation

MOST_OBSERVATIONS = 100_000  # a restart replays them, in a few seconds
_EARLIER_OBSERVATIONS = 20_000  # replayed from before the new deployment's first
_EXPIRY_SECONDS = 60
_OUTCOMES = "received", "sampled", "unsampled", "over_budget", "not_agent", "unreadable", "repeated"


def _timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass
class Pipeline:
    store: CanaryStore
    ruler: LiveRuler
    options: CanaryOptions
    named: Rollout  # by --new and --previous
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        store, ruler, options = self.store, self.ruler, self.options
        ruler.model_changes = store.results.model_changes()
        labelling = Labelling(options.columns, {gate.by for gate in ruler.gates if gate.by})
        self.inbox = Inbox(store.traffic, options, labelling.keys)
        self._conversations = Conversations(store, self.inbox, labelling, options)
        self._grading = LiveGrading(store, ruler, self.inbox.codec, options, self.warn)
        self.latest = Look(verdict="inconclusive", reason="No conversation has been graded.")
        self.decided_here: set[str] = set()  # the keys of the decisions that this process made
        self._rollout = Rollout(None, None)
        self._gates: list[LiveGate] = []
        self._gate_keys: list[str] = []  # of the scores that they have counted
        self._observed: Counter[str | None] = Counter()
        self._expired = -math.inf
        with store.transaction():  # turns that an outage postponed are retried at once
            store.traffic.resume_turns()

    def sample_all(self) -> None:
        """Sample every stored trace, without waiting for further spans."""
        while self._conversations.sample(math.inf):
            pass

    def reset(self) -> None:
        """Forget all of the new deployment, with the traffic that the last start left ungraded."""
        self.sample_all()
        deployment = self._follow_rollout().new
        self._gates, self._gate_keys = [], []
        with self.store.transaction():
            self.store.results.forget(deployment)
            self.store.traffic.forget(deployment)

    async def step(self, *, ending: bool = False) -> bool:
        """False when there was nothing to do. With `ending`, every conversation is closed."""
        sampled = self._conversations.sample(time.time())
        graded = await self._grading.grade_batch()
        keys = [self.ruler.key(name) for name in self.ruler.graders]
        until = math.inf if ending else time.time()
        closed, observations = self._conversations.close(until, keys)
        self._count(observations)
        self._observed.update(observation.deployment for observation in observations)
        return sampled or graded or closed

    def _count(self, observations: Iterable[Observation]) -> None:
        for deployment, labels, values in observations:
            if deployment in self._rollout:
                for gate in self._gates:
                    gate.add(values, labels, new=deployment == self._rollout.new)

    def _follow_rollout(self) -> Rollout:
        """When the rollout or a judge changes, new gates count the stored observations."""
        ruler, results, seen = self.ruler, self.store.results, self.store.traffic.deployments()
        rollout = find_rollout(seen, self.named, results.failed_deployments())
        keys = [ruler.key(gate.metric) for gate in ruler.gates]
        if (rollout, keys) != (self._rollout, self._gate_keys):
            self._rollout, self._gate_keys = rollout, keys
            self._gates = [LiveGate(gate, ruler, rollout.previous) for gate in ruler.gates]
            self._count(results.observations_since(rollout.new, _EARLIER_OBSERVATIONS))
        return rollout

    @property
    def observed(self) -> int:
        """Conversations of the new deployment that this process has counted."""
        return self._observed[self._rollout.new]

    @property
    def arrived(self) -> int:
        """Turns of the new deployment that came to this process, and not to an earlier one."""
        return self._conversations.new_turns[self._rollout.new]

    def stored_decision(self) -> Look | None:
        new, results = self._follow_rollout().new, self.store.results
        return results.decision(new, "fail") or results.decision(new, "pass")

    def look(self, *, last: bool = False, may_pass: bool = True) -> Look:
        """The verdict so far, which also becomes `latest`."""
        try:
            look = self._evaluate(last=last, may_pass=may_pass)
        finally:  # the retention limit holds even when the rollout is ambiguous
            if time.monotonic() > self._expired + _EXPIRY_SECONDS:
                self._expire()
        cause = self._grading.last_cause
        undecided = look.verdict == "inconclusive"
        if undecided and self._conversations.is_over_budget(look.deployment, today()):
            limit = self.options.daily_budget.conversations
            reason = f"Today's budget of {limit:,} conversations is spent. {look.reason}"
            look = replace(look, verdict="error", reason=reason)
        elif look.verdict == "error" and cause and not self._grading.obstacles(look.deployment):
            look = replace(look, reason=f"{look.reason} Latest cause: {cause}")
        self.latest = look
        return look

    def _evaluate(self, *, last: bool, may_pass: bool) -> Look:
        """A fail is final. After a pass the gates go on, and may still fail."""
        (new, previous), results = self._follow_rollout(), self.store.results
        if failed := results.decision(new, "fail"):
            return failed
        if last:
            for gate in self._gates:
                gate.finish()
        obstacles = self._grading.obstacles(new)
        found = (result for gate in self._gates for result in gate.results(results, new, obstacles))
        gates = (*found, *self.ruler.skipped)
        conclusion = roll_up(gates)
        verdict, reason = conclusion.verdict, conclusion.reason
        look = Look(verdict=verdict, reason=reason, deployment=new, previous=previous, gates=gates)
        if verdict == "fail":
            return self._decide(look)
        if not (conversations := max(gate.conversations for gate in self._gates)):
            return look.undecided("error" if last else "inconclusive", self._nothing_graded(new))
        passed = results.decision(new, "pass")
        if passed and passed.previous == previous and verdict != "error":
            return replace(passed, gates=gates)
        if verdict != "pass":
            return look
        reason = f"Every gate is clear, on {conversations:,} conversations so far."
        if conversations < (fewest := self.options.min_conversations):
            return look.undecided("inconclusive", f"{reason} A pass needs {fewest:,}.")
        return self._decide(look) if may_pass else look.undecided("inconclusive", reason)

    def _nothing_graded(self, new: str | None) -> str:
        seen = [each.name for each in self.store.traffic.deployments()]
        reason = f"No conversation{f' of {new}' if new else ''} has been graded."
        return f"{reason} Traffic came from {some(seen)}." if seen and new not in seen else reason

    def _decide(self, look: Look) -> Look:
        decision = replace(look, decided=_timestamp(), key=secrets.token_hex(16))
        self.store.results.save_decision(decision)
        self.decided_here.add(decision.key)
        return decision

    def _expire(self) -> None:
        """Delete text and ids past the retention limit, and scores that are no longer of use."""
        now, self._expired = time.time(), time.monotonic()
        before = now - self.options.retention_days * 86_400
        with self.store.transaction():
            self.store.results.expire(before, self._rollout, MOST_OBSERVATIONS)
            self.store.traffic.expire(before, now)

    def status(self) -> CanaryStatus:
        look, traffic, results = self.latest, self.store.traffic, self.store.results
        return CanaryStatus(
            suite=self.ruler.suite,
            verdict=look.verdict,
            reason=look.reason,
            updated=_timestamp(),
            deployment=look.deployment,
            previous=look.previous,
            decided=look.decided,
            rolled_back=ROLLBACK in results.delivered(look),
            graded={found.name: found.conversations for found in traffic.deployments()},
            gates=look.gates,
            scales={gate.metric: self.ruler.metrics[gate.metric] for gate in look.gates},
            traces={name: int(traffic.counter(name)) for name in _OUTCOMES},
            spent_usd=self._grading.spent_today(),
            queued=results.count_failures(),
        )

    def publish(self) -> CanaryStatus:
        """For `noslip view`."""
        self.store.results.save_status(status := self.status())
        return status
