"""A sampler for each commit's agent. The search comes back to commits, so the latest stay alive."""

import asyncio
from collections.abc import Sequence

from noslip.agents.remote.commit import CommitAgent, agent_at
from noslip.bisection.history import Commit
from noslip.bisection.probes import DoesNotRun
from noslip.core.files import digest
from noslip.runner.sampling.sampler import Sampler
from noslip.runner.suites.spec import SuiteSpec
from noslip.workers.client import WorkerError
from noslip.workers.worktree import WorktreeLauncher

_MOST_PROCESSES = 4


class CommitSamplers:
    def __init__(
        self,
        spec: SuiteSpec,
        history: Sequence[Commit],
        launcher: WorktreeLauncher,
        seed: int,
        concurrency: int | None,
    ) -> None:
        self.spec, self.history, self.budget = spec, history, spec.scope.models.gateway.budget
        self._launcher, self._seed, self._concurrency = launcher, seed, concurrency
        self._alive: dict[int, tuple[Sampler, CommitAgent]] = {}  # the last used is last
        self._most = _MOST_PROCESSES
        self.used_fallback: set[int] = set()  # the commits that ran the checkout's agent section

    async def at(self, commit: int) -> tuple[Sampler, CommitAgent]:
        if commit not in self._alive:
            await self.close(keep=self._most - 1)
            try:
                agent = await self._start(self.history[commit].hash)
            except WorkerError as error:
                raise DoesNotRun(commit, str(error)) from None
            if agent.used_fallback:
                self.used_fallback.add(commit)
            # An agent that heeds its seed must not repeat one commit's luck at the next.
            seed = int(digest([self._seed, commit]), 16) % 2**31
            sampler = Sampler(agent.agent, self.spec.grading, seed, self._concurrency)
            self._alive[commit] = sampler, agent
        self._alive[commit] = self._alive.pop(commit)
        return self._alive[commit]

    async def _start(self, commit: str) -> CommitAgent:
        spec, launcher = self.spec, self._launcher
        await launcher.check_out(commit)
        try:
            return await agent_at(commit, launcher, spec.scope, spec.name, spec.dataset)
        except WorkerError:
            if not self._alive:
                raise
        # Another commit's process may hold a port, a lock or the memory that it needs.
        await self.close()
        agent = await self._start(commit)
        self._most = 1
        return agent

    async def close(self, keep: int = 0) -> None:
        oldest = list(self._alive)[: max(len(self._alive) - keep, 0)]
        await asyncio.gather(*(self._alive.pop(commit)[1].close() for commit in oldest))
