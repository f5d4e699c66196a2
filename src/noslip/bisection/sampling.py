"""Samples of real commits: taken once, counted against the budget, and kept for `--resume`."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from noslip.agents.remote.commit import CommitAgent, agent_in
from noslip.agents.trial_runner import AgentHalted
from noslip.bisection.history import Commit
from noslip.bisection.probes import DoesNotRun
from noslip.core.errors import Halt
from noslip.core.files import digest
from noslip.core.records import Output, Sample
from noslip.core.tasks import for_each
from noslip.runner.sampling.execute import Progress
from noslip.runner.sampling.sampler import Sampler
from noslip.runner.suites.spec import SuiteSpec
from noslip.store.bisect_journal import BisectJournal, CommitSample, Job
from noslip.store.privacy import masked, masker_for, scores_only
from noslip.workers.client import WorkerError
from noslip.workers.worktree import WorktreeLauncher


@dataclass
class CommitSamples:
    spec: SuiteSpec
    history: Sequence[Commit]
    launcher: WorktreeLauncher
    journal: BisectJournal
    seed: int
    concurrency: int | None
    max_calls: int | None
    progress: Progress | None

    def __post_init__(self) -> None:
        self.budget, self.calls = self.spec.scope.models.gateway.budget, 0
        self.reused = 0  # samples from before the search was resumed
        self.same_code = ""  # why the agent may be the same at every commit
        self.used_fallback: set[int] = set()  # the commits that ran the checkout's agent section
        self._stored: dict[int, dict[Job, CommitSample]] = {}
        # The search comes back to commits, so the latest stay alive. The last used is last.
        self._alive: dict[int, tuple[Sampler, CommitAgent]] = {}
        self._most_alive = 4

    async def take(self, commit: int, jobs: Sequence[Job]) -> Mapping[Job, CommitSample]:
        if commit not in self._stored:
            stored = self.journal.samples(self.history[commit].hash).items()
            reads = any(metric.reads for metric in self.spec.grading.metrics.values())
            self._stored[commit] = {job: s for job, s in stored if s.shown is not None or not reads}
        taken = {job: self._stored[commit][job] for job in jobs if job in self._stored[commit]}
        self.reused += len(taken)
        if missing := [job for job in jobs if job not in taken]:
            self._check_budget()
            taken |= await self._take_new(commit, missing)
        reasons = (sample.same_code for sample in taken.values())
        self.same_code = self.same_code or next(filter(None, reasons), "")
        return {job: taken[job] for job in jobs if job in taken}

    def forget(self, commit: int, jobs: Collection[Job]) -> None:
        self.journal.remove(self.history[commit].hash, jobs)

    async def _take_new(self, commit: int, jobs: list[Job]) -> dict[Job, CommitSample]:
        (sampler, agent), dataset = await self._sampler_at(commit), self.spec.dataset
        taken: dict[Job, CommitSample] = {}
        ungraded: dict[Job, Sample] = {}  # their answers get another try at being graded

        async def take_one(job: Job) -> None:
            case, earlier = dataset[job[0]], ungraded.pop(job, None)
            if earlier is None:
                self._check_budget()
                self.calls += 1
            sample = await sampler.take(case, job[1], earlier)
            if self.progress:
                self.progress(self.spec.name, self.calls, max(planned, self.calls))
            if not sample.complete and sample.outcome == "scored":
                ungraded[job] = sample
            taken[job] = _without_output(sample, case.held_out, agent.same_code)
            if sample.complete:
                self.journal.add(self.history[commit].hash, job, taken[job])

        if (available := sampler.agent.available) is not None:
            jobs = [job for job in jobs if job[1] < available.get(dataset.ids[job[0]], 0)]
        try:
            for _ in range(2):  # a sample that is incomplete gets a second try
                planned = self.calls + len(jobs)
                await for_each(jobs, take_one, sampler.concurrency, finish_started=True)
                jobs = [job for job in jobs if not taken[job].complete]
        except AgentHalted:
            if agent.problem:
                raise DoesNotRun(commit, agent.problem) from None
            raise
        return taken

    def _check_budget(self) -> None:
        self.budget.check()
        if self.max_calls is not None and self.calls >= self.max_calls:
            raise Halt(f"The budget of {self.max_calls:,} calls is spent.")

    async def _sampler_at(self, commit: int) -> tuple[Sampler, CommitAgent]:
        if commit not in self._alive:
            await self.close(keep=self._most_alive - 1)
            try:
                agent = await self._start(await self.launcher.check_out(self.history[commit].hash))
            except WorkerError as error:
                raise DoesNotRun(commit, str(error)) from None
            if agent.used_fallback:
                self.used_fallback.add(commit)
            # An agent that uses its seed must not repeat one commit's luck at the next.
            seed = int(digest([self.seed, commit]), 16) % 2**31
            sampler = Sampler(agent.agent, self.spec.grading, seed, self.concurrency)
            self._alive[commit] = sampler, agent
        self._alive[commit] = self._alive.pop(commit)
        return self._alive[commit]

    async def _start(self, worktree: Path) -> CommitAgent:
        spec = self.spec
        try:
            return await agent_in(worktree, self.launcher, spec.scope, spec.name, spec.dataset)
        except WorkerError:
            if not self._alive:
                raise
        # Another commit's process may hold a port, a lock or the memory that it needs.
        await self.close()
        agent = await self._start(worktree)
        self._most_alive = 1
        return agent

    async def close(self, keep: int = 0) -> None:
        oldest = list(self._alive)[: max(len(self._alive) - keep, 0)]
        await asyncio.gather(*(self._alive.pop(commit)[1].worker.close() for commit in oldest))


def _without_output(sample: Sample, held_out: bool, same_code: str) -> CommitSample:
    """The report may quote its error, so that is masked."""
    bare = replace(sample, output=Output())
    bare = scores_only(bare) if held_out else masked(bare, masker_for(sample))
    shown = tuple(sorted(sample.output.shown()))
    return CommitSample(**asdict(bare), shown=shown, same_code=same_code)
