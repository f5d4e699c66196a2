"""A suite's agent as it was at a commit. A run may hold several, and samples each like any agent.

It runs in a worker in that commit's worktree, with that commit's `agent` section and models.
"""

import dataclasses
import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from noslip.agents import build_agent
from noslip.agents.base import Agent, AgentOptions
from noslip.agents.failures import ClassifiedFailure, trial_failure
from noslip.agents.remote.same_code import SameCodeCheck
from noslip.agents.trial import Trial
from noslip.agents.trial_runner import full_output, run_trial
from noslip.config.project import Project, ProjectOptions
from noslip.config.section import Section
from noslip.config.tiers import RunBudget
from noslip.config.yaml_file import read_yaml
from noslip.core.credentials import declare_secret, known_secrets
from noslip.core.errors import Halt
from noslip.core.records import Case, Failure, Output
from noslip.core.text import map_text
from noslip.datasets.dataset import Dataset
from noslip.providers import Models
from noslip.providers.attempt import Attempt
from noslip.run_scope import RunScope
from noslip.runtime.import_guard import CHECKOUT, WORKTREE
from noslip.workers.client import WorkerError, WorkerExited
from noslip.workers.local import LocalWorker
from noslip.workers.worktree import WorktreeLauncher, with_last_line

_SILENT_SECONDS = 900  # beyond a sample's time limit; then the process is taken to have hung


class BuildRequest(Struct):
    config: str  # its path in the worktree, where it may be absent
    suite: str
    fallback: dict[str, Any]  # the checkout's config, for a commit that does not have the suite
    cases: list[Case]
    budget: RunBudget
    changed_files: list[str]


class BuildReport(Struct):
    options: AgentOptions
    available: dict[str, int] | None
    used_fallback: bool


class TrialRequest(Struct):
    case: str
    repeat: int
    run_seed: int


class TrialResult(Struct):
    """All that the runner reads of a finished trial."""

    output: Output
    failure: Failure | None
    failed_calls: list[tuple[tuple[str, str], str]]
    retried: str
    unmetered_calls: int
    overhead_usd: float
    limits: tuple[int | None, float | None]  # of steps and dollars
    secrets: list[str]  # of this commit's config, which only its process knows
    same_code: str


class CommitAgent:
    same_code = ""  # why it may be the same at every commit, from what it has loaded so far
    problem = ""  # why its worker is gone

    def __init__(self, worker: LocalWorker, report: BuildReport, models: Models) -> None:
        self.worker, self._budget = worker, models.gateway.budget
        self.used_fallback = report.used_fallback
        self.agent = Agent(report.options, self._answer, available=report.available, models=models)
        worker.silence_limit = report.options.timeout + _SILENT_SECONDS

    async def _answer(self, case: Case, trial: Trial) -> Output:
        request = TrialRequest(case.id, trial.repeat, trial.run_seed)
        try:
            # The worker keeps the time, as only it sees which waits are not the agent's.
            with trial.attempt.clock.paused():
                body = await self.worker.request(request)
        except (WorkerError, WorkerExited, TimeoutError) as error:
            # Without what it printed, which by now may quote a held-out case.
            self.problem = f"its process {'hung' if isinstance(error, TimeoutError) else 'died'}"
            raise Halt(f"The agent at another commit answers no more: {self.problem}.") from None
        result = msgspec.json.decode(body, type=TrialResult)
        for secret in result.secrets:
            declare_secret(secret)
        self.same_code = self.same_code or result.same_code
        trial.failed_calls, trial.retried = dict(result.failed_calls), result.retried
        trial.max_steps, trial.max_usd = result.limits
        trial.unmetered_calls = result.unmetered_calls
        trial.attempt.overhead_usd = result.overhead_usd
        self._budget.charge(result.overhead_usd, 0)  # the runner charges the rest, from the output
        if result.failure:
            trial.trace.turns, trial.stderr = result.output, result.failure.log
            trial.stop(ClassifiedFailure(result.failure))
        return result.output


async def agent_in(
    worktree: Path, launcher: WorktreeLauncher, scope: RunScope, suite: str, dataset: Dataset
) -> CommitAgent:
    """It spends the budget of the `scope`, and closes with it. `WorkerError` says why it fails."""
    project, models = scope.project, scope.models
    config = worktree / project.path.relative_to(launcher.checkout)
    limits, changed = models.gateway.budget.limits, launcher.changed_files
    request = BuildRequest(str(config), suite, project.section.data, [*dataset], limits, changed)
    worker = await launcher.launch(worktree)
    scope.push_async_callback(worker.close)
    try:
        body = await worker.start(f"{__name__}:CommitHandler", request, _SILENT_SECONDS)
    except BaseException as error:
        await worker.close()
        if isinstance(error, WorkerExited):
            raise WorkerError(with_last_line("its process died", error.detail)) from None
        if isinstance(error, TimeoutError):
            raise WorkerError("its process hung") from None
        raise
    return CommitAgent(worker, msgspec.json.decode(body, type=BuildReport), models)


class CommitHandler:
    """The side in the worker. It answers cases, and grades nothing."""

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
        agent = self._agent = build_agent(section, scope, self._dataset)
        self._shows_tools = agent.shows_tools()
        self._same_code = SameCodeCheck(agent, project.root, build.changed_files)
        available = None if agent.available is None else dict(agent.available)
        options = AgentOptions(concurrency=agent.options.concurrency, timeout=agent.options.timeout)
        return BuildReport(options, available, used_fallback)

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
        """No event is sent to this worker."""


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
