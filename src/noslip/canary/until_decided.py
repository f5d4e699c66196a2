"""`--until-decided`: telling this rollout's verdict from one that an earlier rollout left.

Without `--new`, the newest deployment at the start may still be the last rollout's. Its verdict
must neither end the command nor roll anything back while the next deployment is about to appear.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime

from noslip.canary.inbox import TRACE_TIMEOUT
from noslip.canary.live_gate import NOTABLE_LOSS
from noslip.canary.pipeline import Pipeline
from noslip.canary.rollout import AmbiguousRollout, is_role_name
from noslip.store.canary.results import Look

# Stored like deliveries. A decision with only the first was left by a command that was killed.
_ENDING, _ENDED = "step ending", "step ended"


class UntilDecided:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._results = pipeline, pipeline.store.results
        self._options, self._named = pipeline.options, bool(pipeline.named.new)
        self._started = time.monotonic()

    def may_pass(self) -> bool:
        """Not while many traces lack an answer: they are counted last, and may be failures."""
        inbox = self._pipeline.inbox
        notable = 1 + int(NOTABLE_LOSS * inbox.received)
        waited = time.monotonic() > self._started + 2 * TRACE_TIMEOUT
        return waited or inbox.incomplete(notable) < notable

    def inherits_a_verdict(self) -> bool:
        """Whether a past rollout was judged under the name that this one has, such as `canary`."""
        with suppress(AmbiguousRollout):
            if (earlier := self._pipeline.stored_decision()) and is_role_name(earlier.deployment):
                return self._is_old(earlier)
        return False

    def ends_with(self, look: Look) -> bool:
        """Whether the look is this rollout's decision. If so, that is recorded."""
        if ends := look.decided is not None and self._is_this_rollouts(look):
            self._results.save_delivery(look, _ENDING)
        return ends

    def _is_this_rollouts(self, decision: Look) -> bool:
        if decision.key in self._pipeline.decided_here:
            return True
        if decision.verdict == "pass":
            return self._named and not is_role_name(decision.deployment)
        still_serving = self._pipeline.arrived >= self._options.min_conversations
        marks = self._results.delivered(decision)
        killed = _ENDING in marks and _ENDED not in marks and not self._is_old(decision)
        return self._named or still_serving or killed

    def _is_old(self, decision: Look) -> bool:
        age = datetime.now(UTC) - datetime.fromisoformat(str(decision.decided))
        return age.total_seconds() > 60 * self._options.max_minutes

    def finish(self, look: Look) -> None:
        """Record that the rollback and the alerts of the decision are done."""
        if look.decided:
            self._results.save_delivery(look, _ENDED)

    def waiting(self, earlier: Look) -> Look:
        """Inconclusive, in place of an earlier rollout's decision."""
        ended = "failed" if earlier.verdict == "fail" else "passed"
        reason = (
            f"{earlier.deployment} {ended} at {earlier.decided}, and no newer deployment has "
            "appeared. --reset judges it afresh."
        )
        return earlier.undecided("inconclusive", reason)

    def earlier_fail_at_end(self, fail: Look) -> Look:
        """A stored fail is the verdict only if that deployment has sent traffic since the start."""
        if self._pipeline.arrived or self._pipeline.inbox.repeated:
            return fail
        return fail.undecided("error", self.waiting(fail).reason)

    def stopped(self, *, timed_out: bool) -> Look:
        """The verdict when the time limit or a signal ends the wait."""
        look = self._pipeline.look(last=timed_out, may_pass=self.may_pass())
        if self.ends_with(look):
            return look
        undecided = self.waiting(look) if look.decided else look
        if not timed_out:
            return look.undecided("error", f"Stopped undecided. {undecided.reason}")
        if look.verdict == "fail":
            return self.earlier_fail_at_end(look)
        if look.verdict != "error" and not self._pipeline.observed:
            minutes = self._options.max_minutes
            return look.undecided("error", f"Nothing was graded in {minutes:g} minutes.")
        return undecided
