"""A suite's agent as it was at a commit. A run may hold several, and samples each like any agent.

It runs in a worker in that commit's worktree, with that commit's `agent` section and models.
"""

from typing import Any

import msgspec
from msgspec import Struct

from noslip.agents.base import Agent, AgentOptions
from noslip.agents.failures import ClassifiedFailure
from noslip.agents.trial import Trial
from noslip.config.tiers import RunBudget
from noslip.core.credentials import declare_secret
from noslip.core.errors import Halt
from noslip.core.records import Case, Failure, Output
from noslip.datasets.dataset import Dataset
from noslip.providers import Models
from noslip.run_scope import RunScope
from noslip.workers.client import WorkerError, WorkerExited
from noslip.workers.local import LocalWorker
from noslip.workers.worktree import WorktreeLauncher, with_last_line

_HANDLER = "noslip.agents.remote.commit_handler:CommitHandler"
_SILENT_SECONDS = 900  # beyond a sample's time limit; then the process is taken to have hung


class BuildRequest(Struct):
    config: str  # its path in the worktree, where it may be absent
    suite: str
    fallback: dict[str, Any]  # the checkout's config, for a commit that does not have the suite
    cases: list[Case]
    budget: RunBudget
    changed_files: list[str]


class BuildReport(Struct):
    concurrency: int
    timeout: float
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
    problem = ""  # why it answers no more

    def __init__(self, worker: LocalWorker, report: BuildReport, models: Models) -> None:
        self._worker, self._budget = worker, models.gateway.budget
        self.used_fallback = report.used_fallback
        options = AgentOptions(concurrency=report.concurrency, timeout=report.timeout)
        self.agent = Agent(options, self._answer, available=report.available, models=models)
        worker.silence_limit = report.timeout + _SILENT_SECONDS

    async def _answer(self, case: Case, trial: Trial) -> Output:
        try:
            # The worker keeps the time, as only it sees which waits are not the agent's.
            with trial.attempt.clock.paused():
                body = await self._worker.request(
                    TrialRequest(case.id, trial.repeat, trial.run_seed)
                )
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
        trial.unmetered_calls, trial.attempt.overhead_usd = (
            result.unmetered_calls,
            result.overhead_usd,
        )
        self._budget.charge(result.overhead_usd, 0)  # the runner charges the rest, from the output
        if result.failure:
            trial.trace.turns, trial.stderr = result.output, result.failure.log
            trial.stop(ClassifiedFailure(result.failure))
        return result.output

    async def close(self) -> None:
        await self._worker.close()


async def agent_at(
    commit: str, launcher: WorktreeLauncher, scope: RunScope, suite: str, dataset: Dataset
) -> CommitAgent:
    """It spends the budget of the `scope`, and closes with it. `WorkerError` says why it fails."""
    project, models = scope.project, scope.models
    folder = await launcher.check_out(commit)
    config = folder / project.path.relative_to(launcher.checkout)
    limits, changed = models.gateway.budget.limits, launcher.changed_files
    request = BuildRequest(str(config), suite, project.section.data, [*dataset], limits, changed)
    worker = await launcher.launch(folder)
    scope.push_async_callback(worker.close)
    try:
        body = await worker.start(_HANDLER, request, _SILENT_SECONDS)
    except BaseException as error:
        await worker.close()
        if isinstance(error, WorkerExited):
            raise WorkerError(with_last_line("its process died", error.detail)) from None
        if isinstance(error, TimeoutError):
            raise WorkerError("its process hung") from None
        raise
    return CommitAgent(worker, msgspec.json.decode(body, type=BuildReport), models)
