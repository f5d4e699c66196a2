"""The stages of one suite's canary, joined: sample, grade, count, and look at the evidence."""

import math
import time
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from noslip.canary.actions import ROLLBACK
from noslip.canary.conversations import Conversations, today
from noslip.canary.decisions import Decisions, timestamp
from noslip.canary.grading import LiveGrading
from noslip.canary.inbox import Inbox
from noslip.canary.options import CanaryOptions
from noslip.canary.rollout import Rollout
from noslip.canary.ruler import LiveRuler
from noslip.canary.traffic import Labelling
from noslip.store.canary import CanaryStore
from noslip.store.canary.results import CanaryStatus, Look

MOST_OBSERVATIONS = 100_000  # a restart replays them, in a few seconds
OUTCOMES = (
    "received",
    "sampled",
    "unsampled",
    "over_budget",
    "not_agent",
    "unreadable",
    "repeated",
)
_EXPIRY_SECONDS = 60


class Pipeline:
    def __init__(
        self,
        store: CanaryStore,
        ruler: LiveRuler,
        options: CanaryOptions,
        named: Rollout,
        warn: Callable[[str], None],
    ) -> None:
        self.store, self._ruler, self.options = store, ruler, options
        ruler.model_changes = store.results.model_changes()
        labelling = Labelling(options.columns, {gate.by for gate in ruler.gates if gate.by})
        self.inbox = Inbox(store.traffic, options.settle_seconds, labelling.keys)
        self._conversations = Conversations(store, self.inbox, labelling, options)
        self._grading = LiveGrading(store, ruler, self.inbox.codec, options, warn)
        self.decisions = Decisions(store, ruler, named, options.min_conversations)
        self.latest = Look(verdict="inconclusive", reason="No conversation has been graded.")
        self._observed: Counter[str | None] = Counter()
        self._expired = -math.inf
        with store.transaction():  # what an outage postponed is worth a try at once
            store.traffic.resume_turns()

    def sample_all(self) -> None:
        """No more spans will come."""
        while self._conversations.sample(math.inf):
            pass

    def reset(self) -> None:
        """Forget all of the new deployment, with the traffic that the last start left ungraded."""
        self.sample_all()
        deployment = self.decisions.restart()
        with self.store.transaction():
            self.store.results.forget(deployment)
            self.store.traffic.forget(deployment)

    async def step(self, *, ending: bool = False) -> bool:
        """False when there was nothing to do. When `ending`, no conversation goes on."""
        sampled = self._conversations.sample(time.time())
        graded = await self._grading.grade_batch()
        keys = [self._ruler.key(name) for name in self._ruler.graders]
        until = math.inf if ending else time.time()
        closed, observations = self._conversations.close(until, keys)
        self.decisions.add(observations)
        self._observed.update(observation.deployment for observation in observations)
        return sampled or graded or closed

    @property
    def observed(self) -> int:
        """Conversations of the new deployment that this process has counted."""
        return self._observed[self.decisions.rollout.new]

    @property
    def arrived(self) -> int:
        """Turns of the new deployment that came to this process, and not to an earlier one."""
        return self._conversations.new_turns[self.decisions.rollout.new]

    def look(self, *, last: bool = False, may_pass: bool = True) -> Look:
        obstacles = self._grading.obstacles
        try:
            look = self.decisions.look(obstacles, last=last, may_pass=may_pass)
        finally:  # the retention limit holds even while no look can be had
            if time.monotonic() > self._expired + _EXPIRY_SECONDS:
                self._expire()
        cause = self._grading.last_cause
        undecided = look.verdict == "inconclusive"
        if undecided and self._conversations.is_over_budget(look.deployment, today()):
            limit = self.options.daily_budget.conversations
            reason = f"Today's budget of {limit:,} conversations is spent. {look.reason}"
            look = replace(look, verdict="error", reason=reason)
        elif look.verdict == "error" and cause and not obstacles(look.deployment):
            look = replace(look, reason=f"{look.reason} Latest cause: {cause}")
        self.latest = look
        return look

    def _expire(self) -> None:
        """Delete text and ids past the retention limit, and scores that are no longer of use."""
        now, self._expired = time.time(), time.monotonic()
        before = now - self.options.retention_days * 86_400
        with self.store.transaction():
            self.store.results.expire(before, self.decisions.rollout, MOST_OBSERVATIONS)
            self.store.traffic.expire(before, now)

    def status(self) -> CanaryStatus:
        look, traffic, results = self.latest, self.store.traffic, self.store.results
        return CanaryStatus(
            suite=self._ruler.suite,
            verdict=look.verdict,
            reason=look.reason,
            updated=timestamp(),
            deployment=look.deployment,
            previous=look.previous,
            decided=look.decided,
            rolled_back=ROLLBACK in results.delivered(look),
            graded={found.name: found.conversations for found in traffic.deployments()},
            gates=look.gates,
            scales={gate.metric: self._ruler.metrics[gate.metric] for gate in look.gates},
            traces={name: int(traffic.counter(name)) for name in OUTCOMES},
            spent_usd=self._grading.spent_today(),
            queued=results.count_failures(),
        )

    def publish(self) -> CanaryStatus:
        """For `noslip view`."""
        self.store.results.save_status(status := self.status())
        return status
