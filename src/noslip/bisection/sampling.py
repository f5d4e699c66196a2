"""Samples of real commits: answered there, graded here, counted against the budget, and kept."""

import asyncio
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from noslip.agents.base import Agent, AgentOptions
from noslip.agents.trial import Trial
from noslip.bisection.history import Commit
from noslip.bisection.journal import Journal
from noslip.bisection.probes import SAME, SHOWN, Job
from noslip.bisection.remote import RemoteAgent, RemoteAgents
from noslip.core.errors import Halt
from noslip.core.records import Case, Output, Sample
from noslip.providers.budget import Budget
from noslip.runner.execute import Progress
from noslip.runner.sampler import Sampler
from noslip.runner.spec import SuiteSpec
from noslip.store.privacy import masked, masker_for, scores_only


async def _answered_elsewhere(case: Case, trial: Trial) -> Output:
    raise AssertionError("Agents run in their commits' processes.")


@dataclass
class CommitSamples:
    spec: SuiteSpec
    history: Sequence[Commit]
    agents: RemoteAgents
    journal: Journal
    budget: Budget
    max_calls: int | None = None
    concurrency: int | None = None
    progress: Progress | None = None
    calls: int = 0
    reused: int = 0  # samples from before the search was resumed
    same: str = ""  # why the agent may be the same at every commit
    _planned: int = 0
    _kept: dict[int, dict[Job, Sample]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        no_agent = Agent(AgentOptions(), _answered_elsewhere)
        self._grader = Sampler(no_agent, self.spec.grading, 0, None)

    async def take(self, commit: int, jobs: Sequence[Job]) -> Mapping[Job, Sample]:
        if commit not in self._kept:
            # An older search did not keep what a trace showed.
            kept = self.journal.samples(self.history[commit].hash).items()
            reads = any(metric.reads for metric in self.spec.grading.metrics.values())
            self._kept[commit] = {job: s for job, s in kept if s.output.metadata or not reads}
        taken = {job: self._kept[commit][job] for job in jobs if job in self._kept[commit]}
        self.reused += len(taken)
        if owed := [job for job in jobs if job not in taken]:
            self._check_budget()
            agent, ids = await self.agents.at(commit), self.spec.dataset.ids
            if (available := agent.ready.available) is not None:
                owed = [job for job in owed if job[1] < available.get(ids[job[0]], 0)]
            await self._sample_all(commit, agent, owed, taken)
            again = [job for job in owed if not taken[job].complete]
            await self._sample_all(commit, agent, again, taken)
        reasons = (sample.output.metadata.get(SAME) for sample in taken.values())
        self.same = self.same or next(filter(None, reasons), "")
        return {job: taken[job] for job in jobs if job in taken}

    def forget(self, commit: int, jobs: Collection[Job]) -> None:
        self.journal.remove(self.history[commit].hash, jobs)

    async def _sample_all(
        self, commit: int, agent: RemoteAgent, jobs: Sequence[Job], taken: dict[Job, Sample]
    ) -> None:
        """Calls in flight are paid for, so they are let finish whatever stops the others."""
        waiting, self._planned = deque(jobs), self.calls + len(jobs)

        async def work() -> None:
            try:
                while waiting:
                    job = waiting.popleft()
                    taken[job] = await self._sample(commit, agent, job, taken.get(job))
            finally:
                waiting.clear()

        workers = (work() for _ in jobs[: self.concurrency or agent.ready.concurrency])
        for error in filter(None, await asyncio.gather(*workers, return_exceptions=True)):
            raise error

    async def _sample(
        self, commit: int, agent: RemoteAgent, job: Job, earlier: Sample | None
    ) -> Sample:
        case, grading = self.spec.dataset[job[0]], self.spec.grading
        sample = earlier
        if sample is None or sample.outcome != "scored":
            self._check_budget()
            self.calls += 1
            sample = await agent.answer(job)
            if agent.ready.available is None:  # recorded answers were paid for long ago
                self.budget.charge(sample.spent_usd, int(sample.usage.get("tokens", 0)))
        if sample.outcome == "scored":  # the judges charge the budget themselves
            sample = await self._grader.take(case, job[1], sample)
        else:
            sample = replace(sample, scores=await grading.grade_unfinished(case, sample))
        if self.progress:
            self.progress(self.spec.name, self.calls, max(self._planned, self.calls))
        if not sample.complete and sample.outcome == "scored" and earlier is None:
            return sample  # its answer gets another try at being graded
        facts = Output(metadata={SHOWN: sorted(sample.output.shown()), SAME: agent.same})
        bare = replace(sample, output=Output())
        # The report may quote its error.
        bare = scores_only(bare) if case.held_out else masked(bare, masker_for(sample))
        bare = replace(bare, output=facts)
        if sample.complete:
            self.journal.add(self.history[commit].hash, job, bare)
        return bare

    def _check_budget(self) -> None:
        self.budget.check()
        if self.max_calls is not None and self.calls >= self.max_calls:
            raise Halt(f"The budget of {self.max_calls:,} calls is spent.")
