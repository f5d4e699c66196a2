"""The samples taken so far at each commit, and which commits do not run.

Commits are numbered along the history: GOOD is 0 and BAD is the last.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from noslip.agents.trial_runner import AgentHalted
from noslip.core.errors import Halt
from noslip.core.records import RETRIED, Metric, Sample
from noslip.gates.coverage import unseen_trace
from noslip.gates.score_matrix import ScoreMatrix
from noslip.stats.basics import Indices
from noslip.store.bisect_journal import CommitSample, Job

_CONTROL_CASES = 8
_FEWEST_SUSPECTS = 3
_OUTAGE_SAMPLES = 12  # are checked together: among fewer, one bad case would look like an outage


class DoesNotRun(Exception):
    """This commit's agent cannot be measured. The message says why."""

    def __init__(self, commit: int, reason: str) -> None:
        super().__init__(reason)
        self.commit = commit


class CommitSource(Protocol):
    async def take(self, commit: int, jobs: Sequence[Job]) -> Mapping[Job, CommitSample]:
        """Leaves out the jobs that a recorded agent has no answer for."""

    def forget(self, commit: int, jobs: Collection[Job]) -> None:
        """So that a resumed search takes them afresh."""


class Probes:
    def __init__(self, commits: CommitSource, count: int, cases: int) -> None:
        self.last, self.cases = count - 1, cases
        self.skipped: dict[int, str] = {}  # and why
        self.loss_metric: Metric | None = None  # known once the ends are compared
        self._commits = commits
        self._unchecked: list[Sample] = []
        self._check_repeats = itertools.count(10**6)  # for samples that only check for an outage
        self._samples: dict[int, dict[Job, CommitSample]] = defaultdict(dict)
        self._asked: dict[int, Indices] = defaultdict(lambda: np.zeros(cases, int))

    @property
    def sampled(self) -> list[int]:
        return sorted(c for c, taken in self._samples.items() if taken and c not in self.skipped)

    def asked(self, commit: int) -> Indices:
        """How many samples of each case have been asked for."""
        return self._asked[commit].copy()

    async def take(self, commit: int, cases: Iterable[int]) -> None:
        """One more sample for each mention of a case. A commit that does not run is skipped."""
        try:
            if commit not in self.skipped:
                await self._take(commit, cases)
                if self.loss_metric and self.loss_metric.reads and commit not in (0, self.last):
                    await self._check_traced(commit, self.loss_metric)
        except DoesNotRun as error:
            if error.commit in (0, self.last):
                raise
            self.skipped[commit] = str(error)

    async def _take(self, commit: int, cases: Iterable[int]) -> None:
        first = not self._samples[commit]
        at_end = commit in (0, self.last)
        try:
            batch = await self._ask(commit, cases)
            self._unchecked += batch
            unanswered = first and all(sample.outcome == "unmeasured" for sample in batch)
            if unanswered or len(self._unchecked) >= _OUTAGE_SAMPLES:
                latest, self._unchecked = batch if unanswered else self._unchecked, []
                _check_measured(latest)
        except AgentHalted as halt:
            # An outage would strike GOOD as well. If it does not, the fault is this commit's.
            if at_end or not first or not await self._answers_any(0, self._controls()[:2]):
                raise
            raise DoesNotRun(commit, str(halt)) from None
        failures = [sample.failure for sample in batch if sample.failure]
        if not first or not batch or len(failures) < len(batch):
            return
        reason = failures[0].message
        if at_end:
            # As in a run: an agent that always raises has failed, and one that hangs is unmeasured.
            if commit == 0 or all(failure.kind == "timeout" for failure in failures):
                raise DoesNotRun(commit, reason)
        # The crashes may be the loss itself. The commit is broken only if the controls crash too.
        elif (controls := self._controls()) and not await self._answers_any(commit, controls):
            raise DoesNotRun(commit, reason)

    async def _check_traced(self, commit: int, metric: Metric) -> None:
        """A few cases may happen to show no trace, so those that showed one at BAD decide."""
        if unseen_trace(metric, self.matrix(commit, {metric.name: metric})):
            at_bad = self._samples[self.last].items()
            showing = {case for (case, _), s in at_bad if set(metric.reads) <= set(s.shown or ())}
            await self._ask(commit, sorted(showing)[:_CONTROL_CASES])
            if unseen := unseen_trace(metric, self.matrix(commit, {metric.name: metric})):
                raise DoesNotRun(commit, unseen.reason)

    async def _ask(self, commit: int, cases: Iterable[int]) -> list[Sample]:
        asked, jobs = self._asked[commit], []
        for case in cases:
            jobs.append((int(case), int(asked[case])))
            asked[case] += 1
        taken = await self._commits.take(commit, jobs) if jobs else {}
        await self._check_reachable(commit, taken)
        self._samples[commit].update(taken)
        return list(taken.values())

    async def _check_reachable(self, commit: int, taken: Mapping[Job, Sample]) -> None:
        """A call that fails where GOOD's did not is the commit's fault, unless GOOD's fails now."""
        if not any(sample.failed_calls for sample in taken.values()):
            return
        usual: dict[int, set[str]] = defaultdict(set)
        for (case, _), sample in self._samples[0].items():
            usual[case].update(sample.failed_calls)

        def newly_failed(samples: Mapping[Job, Sample]) -> list[Job]:
            known = ((job, s.failed_calls.keys()) for job, s in samples.items() if job[0] in usual)
            return [job for job, keys in known if keys - usual[job[0]] - {RETRIED}]

        if len(suspects := newly_failed(taken)) < max(len(taken) / 4, _FEWEST_SUSPECTS):
            return
        jobs = [(case, next(self._check_repeats)) for case, _ in suspects[:_CONTROL_CASES]]
        again = await self._commits.take(0, jobs)
        if len(failed := newly_failed(again)) >= 0.75 * len(jobs):
            self._commits.forget(commit, taken)
            self._commits.forget(0, jobs)
            problem = next(iter(again[failed[0]].failed_calls.values()))
            raise Halt(f"The agent can no longer get through to a service ({problem}).")

    async def _answers_any(self, commit: int, cases: Sequence[int]) -> bool:
        return any(sample.outcome == "scored" for sample in await self._ask(commit, cases))

    def _controls(self) -> list[int]:
        """Some cases that were answered at both ends, every time."""
        reliable = np.ones(self.cases, bool)
        for end in (0, self.last):
            reliable &= self._asked[end] > 0
            for (case, _), sample in self._samples[end].items():
                reliable[case] &= sample.outcome == "scored"
        return [int(case) for case in np.flatnonzero(reliable)[:_CONTROL_CASES]]

    def matrix(
        self,
        commit: int,
        metrics: Mapping[str, Metric],
        since: Indices | None = None,
        until: Indices | None = None,
    ) -> ScoreMatrix:
        """`since` and `until` narrow it to a range of each case's repeats."""
        matrix = ScoreMatrix(metrics, self.cases, max(int(self._asked[commit].max()), 1))
        for (case, repeat), sample in self._samples[commit].items():
            if (since is None or repeat >= since[case]) and (until is None or repeat < until[case]):
                matrix.add(case, sample)
            matrix.shown.update(sample.shown or ())
        # Every sample is audited, so this gives the judge's own score.
        for name, corrections in matrix.corrections.items():
            matrix.values[name] += corrections
        return matrix


def _check_measured(batch: Sequence[Sample]) -> None:
    """More calls into an outage would be wasted, and what little came back would be biased."""
    missing = [sample for sample in batch if not sample.complete]
    if 2 * len(missing) <= len(batch):
        return
    if failure := missing[0].failure:
        raise AgentHalted(f"The agent is unavailable: {failure.message.rstrip('.')}.")
    name, score = next(item for item in missing[0].scores.items() if item[1].status == "unmeasured")
    raise Halt(f'The grader "{name}" gives no scores: {score.reason.rstrip(".") or "unmeasured"}.')
