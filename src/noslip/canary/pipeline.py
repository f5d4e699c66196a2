"""One suite's canary: each step moves stored traffic a stage on, and looks at the evidence."""

import math
import sqlite3
import time
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from noslip.canary.actions import ROLLBACK, delivered
from noslip.canary.grading import LiveGrading
from noslip.canary.inbox import Inbox, counter
from noslip.canary.intake import Intake, today
from noslip.canary.options import CanaryOptions
from noslip.canary.rollout import Rollout
from noslip.canary.ruler import LiveRuler
from noslip.canary.traffic import Labelling
from noslip.canary.verdicts import Look, Verdicts, now
from noslip.core.records import to_json
from noslip.store.canary import CanaryStatus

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
        db: sqlite3.Connection,
        suite: str,
        ruler: LiveRuler,
        options: CanaryOptions,
        alpha: float,
        named: Rollout,
        warn: Callable[[str], None],
    ) -> None:
        self.db, self._suite, self._ruler, self._options = db, suite, ruler, options
        ruler.recall_models(db)
        labelling = Labelling(options.columns, {gate.by for gate in ruler.gates if gate.by})
        self.inbox = Inbox(db, options.settle_seconds, labelling.keys)
        self._intake = Intake(db, self.inbox, labelling, options)
        self._marking = LiveGrading(db, ruler, self.inbox.sealer, options, warn)
        self.verdicts = Verdicts(db, ruler, alpha, named, options.min_conversations)
        self.latest = Look(verdict="inconclusive", reason="No conversation has been graded.")
        self._observed: Counter[str | None] = Counter()
        self._expired = -math.inf
        with db:  # what an outage postponed is worth a try at once
            db.execute("UPDATE turns SET due = at WHERE due > at")

    def admit_all(self) -> None:
        """No more spans will come."""
        while self._intake.admit(math.inf):
            pass

    def reset(self) -> None:
        """Forget all of the new deployment, with the traffic that the last start left ungraded."""
        self.admit_all()
        self.verdicts.reset()
        self._intake.discard(self.verdicts.rollout.new)

    async def step(self, *, ending: bool = False) -> bool:
        """False when there was nothing to do. When `ending`, no conversation goes on."""
        admitted = self._intake.admit(time.time())
        graded = await self._marking.grade_batch()
        keys = [self._ruler.key(name) for name in self._ruler.graders]
        closed, observations = self._intake.observe(math.inf if ending else time.time(), keys)
        self.verdicts.add(observations)
        self._observed.update(observation.deployment for observation in observations)
        return admitted or graded or closed

    @property
    def observed(self) -> int:
        """Conversations of the new deployment that this process has counted."""
        return self._observed[self.verdicts.rollout.new]

    @property
    def arrived(self) -> int:
        """Turns of the new deployment that came to this process, and not to an earlier one."""
        return self._intake.fresh[self.verdicts.rollout.new]

    def look(self, *, last: bool = False, may_pass: bool = True) -> Look:
        stalled = self._marking.stalled
        try:
            look = self.verdicts.look(stalled, last=last, may_pass=may_pass)
        finally:  # the retention limit holds even while no look can be had
            if time.monotonic() > self._expired + _EXPIRY_SECONDS:
                self._intake.expire(self.verdicts.rollout)
                self._expired = time.monotonic()
        cause = self._marking.last_cause
        if look.verdict == "inconclusive" and self._out_of_budget(look.deployment):
            limit = self._options.daily_budget.conversations
            reason = f"Today's budget of {limit:,} conversations is spent. {look.reason}"
            look = replace(look, verdict="error", reason=reason)
        elif look.verdict == "error" and cause and not stalled(look.deployment):
            look = replace(look, reason=f"{look.reason} Latest cause: {cause}")
        self.latest = look
        return look

    def _out_of_budget(self, deployment: str | None) -> bool:
        query = "SELECT 1 FROM deployments WHERE name = ? AND day = ? AND today >= ?"
        limit = self._options.daily_budget.conversations
        return self.db.execute(query, (deployment, today(), limit)).fetchone() is not None

    def status(self) -> CanaryStatus:
        look = self.latest
        return CanaryStatus(
            suite=self._suite,
            verdict=look.verdict,
            reason=look.reason,
            updated=now(),
            deployment=look.deployment,
            previous=look.previous,
            decided=look.decided,
            rolled_back=delivered(self.db, look, ROLLBACK),
            graded={found.name: found.conversations for found in self.verdicts.deployments()},
            gates=look.gates,
            scales={gate.metric: self._ruler.metrics[gate.metric] for gate in look.gates},
            traces={name: int(counter(self.db, name)) for name in OUTCOMES},
            spent_usd=self._marking.spent_today(),
            queued=self.db.execute("SELECT count(*) FROM failures").fetchone()[0],
        )

    def publish(self) -> CanaryStatus:
        """For `noslip view`."""
        status = self.status()
        with self.db:
            self.db.execute("INSERT OR REPLACE INTO status VALUES (0, ?)", (to_json(status),))
        return status
