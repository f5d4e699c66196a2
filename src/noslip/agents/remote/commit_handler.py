"""A commit's agent, inside its worker. It answers cases, and grades nothing."""

import dataclasses
import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from noslip.agents import build_agent
from noslip.agents.base import AgentContext
from noslip.agents.failures import trial_failure
from noslip.agents.remote.commit import BuildReport, BuildRequest, TrialRequest, TrialResult
from noslip.agents.remote.same_code import SameCodeCheck
from noslip.agents.trial_runner import full_output, run_trial
from noslip.config.project import Project, ProjectOptions
from noslip.config.section import Section
from noslip.config.yaml_file import read_yaml
from noslip.core.credentials import known_secrets
from noslip.core.text import map_text
from noslip.datasets.dataset import Dataset
from noslip.providers.attempt import Attempt
from noslip.run_scope import RunScope
from noslip.runtime.import_guard import CHECKOUT, WORKTREE


class CommitHandler:
    def __init__(self, hello: Raw, closing: AsyncExitStack) -> None:
        self._build, self._closing = msgspec.json.decode(hello, type=BuildRequest), closing
        self._dataset = Dataset(self._build.cases)

    async def start(self) -> BuildReport:
        build = self._build
        project, used_fallback = _project_at(Path(build.config), build)
        scope = await self._closing.enter_async_context(RunScope(project))
        self._budget = scope.models.gateway.budget
        self._budget.limits = build.budget
        section = project.section["suites"][build.suite]["agent"]
        agent = self._agent = build_agent(section, AgentContext(scope, self._dataset))
        self._shows_tools = agent.shows_tools()
        self._same_code = SameCodeCheck(agent, project.root, build.changed_files)
        available = None if agent.available is None else dict(agent.available)
        options = agent.options
        return BuildReport(options.concurrency, options.timeout, available, used_fallback)

    async def handle(self, body: Raw, emit: Callable[[object], None]) -> TrialResult:
        request, agent = msgspec.json.decode(body, type=TrialRequest), self._agent
        case = self._dataset[self._dataset.positions[request.case]]
        attempt = Attempt(case.id, request.repeat)
        trial, output = await run_trial(agent, case, attempt, request.run_seed, self._budget)
        seconds = attempt.clock.latency() if agent.available is None else None
        output, failure = full_output(agent, trial, output), trial_failure(trial)
        latency = seconds if output.latency is None else output.latency
        return TrialResult(
            replace(output, latency=latency, traced=output.traced or self._shows_tools),
            failure,
            failed_calls=[*trial.failed_calls.copy().items()],
            retried=trial.retried,
            unmetered_calls=trial.unmetered_calls,
            overhead_usd=attempt.overhead_usd,
            limits=(trial.max_steps, trial.max_usd),
            secrets=[*known_secrets()],
            same_code="" if failure else self._same_code.reason(),
        )

    def notify(self, event: Raw) -> None:
        """It is sent none."""


def _project_at(config: Path, request: BuildRequest) -> tuple[Project, bool]:
    """Only the agent's section and the models are read, so the rest need not be valid today."""
    section = read_yaml(config) if config.is_file() else Section(None, config.name)
    if used_fallback := section["suites"][request.suite]["agent"].data is None:
        section = Section(request.fallback, config.name)
    section = dataclasses.replace(section, data=map_text(section.data, _in_worktree))
    return Project(config, section, ProjectOptions(suites={request.suite: {}}), {}), used_fallback


def _in_worktree(text: str) -> str:
    """An absolute path to a file of the checkout stands for this commit's copy."""

    def moved(match: re.Match[str]) -> str:
        copy = os.environ[WORKTREE] + match[1]
        return copy if Path(copy).exists() else match[0]

    return re.sub(re.escape(os.environ[CHECKOUT]) + r"([/\\][^\s:\"']*)", moved, text)
