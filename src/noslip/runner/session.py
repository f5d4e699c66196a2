"""One run of any suites, live or replayed, from its first sample to its stored result."""

import asyncio
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from noslip.config.tiers import Tier
from noslip.gates.panel import alpha_share
from noslip.git import current_commit, unmerged_ci_ref
from noslip.results import Notice, Result, RunRecord, SuiteResult, Verdict, worst
from noslip.runner.execute import Execution, Progress
from noslip.runner.planning import plan_suite
from noslip.runner.request import Request
from noslip.runner.suite import Suite
from noslip.runner.summary import summarise
from noslip.store.runs import Store
from noslip.store.writer import SampleWriter
from noslip.usercode.containment import contained

EXIT_CODES: dict[Verdict, int] = {"fail": 1, "error": 3}
EXIT_INCONCLUSIVE = 4  # only where a tier or gate has `on_inconclusive: block`


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass
class Session:
    config: Path  # its folder holds `.noslip/`; the file need not exist
    store: Store
    tier: Tier
    request: Request
    alpha: float = 0.01
    progress: Progress | None = None
    id: str = field(default_factory=new_run_id)
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    setup: Any = None  # stored with the run
    notices: Sequence[Notice] = ()
    afterword: Callable[[], Iterable[Notice]] = tuple  # notices that are known only at the end
    _halted: str | None = None

    async def run(self, suites: Sequence[Suite], skipped: Sequence[SuiteResult] = ()) -> Result:
        began, root, request = time.perf_counter(), self.config.parent, self.request
        self.store.begin_run(self.id, self.config.name, self.started, request.tier, self.setup)
        record = RunRecord(
            id=self.id, started=self.started, tier=request.tier, commit=current_commit(root)
        )
        alpha = alpha_share(self.alpha, [gate for suite in suites for gate in suite.gates])
        with contained(), _terminate_as_interrupt():
            results = [await self._run_suite(suite, alpha, record) for suite in suites]
        results += [result for result in skipped if result.verdict != "skipped"]
        skipped = [result for result in skipped if result.verdict == "skipped"]
        verdict, reason = _conclude(results)
        result = Result(
            verdict=verdict,
            reason=reason,
            exit_code=self._exit_code(verdict, results),
            tier=request.tier,
            id=self.id,
            started=self.started,
            seconds=round(time.perf_counter() - began, 3),
            seed=request.seed,
            config=self.config.name,
            commit=record.commit,
            unmerged_ref=unmerged_ci_ref(root),
            suites=(*results, *skipped),
            notices=(*self.notices, *self.afterword()),
        )
        self.store.finish_run(result)
        return result

    async def _run_suite(self, suite: Suite, alpha: float, record: RunRecord) -> SuiteResult:
        if change := suite.standing.unacknowledged:
            reason = (
                f"The ruler changed: {change}. Scores are no longer comparable, so the agent was "
                "not called. If you meant it, run `noslip rebaseline` and commit its file."
            )
            return SuiteResult(name=suite.name, verdict="error", reason=reason)
        if self._halted:
            return SuiteResult(name=suite.name, verdict="error", reason=self._halted)
        request = self.request
        plan = plan_suite(suite, self.tier, alpha=alpha, seed=request.seed, repeats=request.repeats)
        writer = SampleWriter(self.store, self.id, suite.name)
        execution = Execution(suite, plan, self.tier, writer, self.progress)
        try:
            await execution.run()
        except asyncio.CancelledError:
            execution.halted = "The run was interrupted."
        if execution.halted:
            self._halted = f"{execution.halted} `noslip run --resume` carries it on."
        result, table = summarise(suite, plan, self.tier, execution.ledger, self._halted, record)
        self.store.finish_suite(self.id, suite.name, table)
        return result

    def _exit_code(self, verdict: Verdict, results: Sequence[SuiteResult]) -> int:
        if verdict != "inconclusive":
            return EXIT_CODES.get(verdict, 0)
        for suite in (result for result in results if result.verdict == verdict):
            open_gates = [g for g in suite.gates if g.blocking and g.verdict == verdict]
            policies = [g.on_inconclusive for g in open_gates] or [self.tier.on_inconclusive]
            if "block" in policies:
                return EXIT_INCONCLUSIVE
        return 0


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """CI cancels a job with SIGTERM. That ends a run as Ctrl-C does: with a result, resumable."""
    task, process = asyncio.current_task(), os.getpid()
    ours = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if task is None or not ours or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if os.getpid() == process:
            task.get_loop().call_soon_threadsafe(task.cancel)
        else:  # a child that the agent forked
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _conclude(results: Sequence[SuiteResult]) -> tuple[Verdict, str]:
    verdict = worst(result.verdict for result in results)
    if verdict == "skipped":
        return "pass", "The change touches no suite."
    if verdict == "pass" and len(results) > 1:
        return verdict, f"All {len(results)} suites passed."
    first = next(result for result in results if result.verdict == verdict)
    return verdict, first.reason if len(results) == 1 else f"{first.name}: {first.reason}"
