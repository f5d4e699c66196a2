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

from msgspec.structs import replace

from noslip.config.tiers import Tier
from noslip.core.git import current_commit, unmerged_ci_ref
from noslip.core.results import Notice, RunRecord, RunResult, SuiteResult
from noslip.gates.gate_set import alpha_share
from noslip.gates.verdict import Conclusion, conclude_run
from noslip.runner.execute import Execution, Progress
from noslip.runner.gate_setup import set_up_gates
from noslip.runner.options import RunOptions
from noslip.runner.retake import Retaking
from noslip.runner.suite import PreparedSuite
from noslip.runner.summary import summarise
from noslip.runtime.output import contained
from noslip.store.runs import Store
from noslip.store.writer import SampleWriter


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass
class Session:
    config: Path  # its folder holds `.noslip/`; the file need not exist
    store: Store
    tier: Tier
    request: RunOptions
    alpha: float = 0.01
    progress: Progress | None = None
    id: str = field(default_factory=new_run_id)
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    setup: Any = None  # stored with the run
    notices: Sequence[Notice] = ()
    afterword: Callable[[], Iterable[Notice]] = tuple  # notices that are known only at the end
    _halted: Conclusion | None = None

    async def run(
        self, suites: Sequence[PreparedSuite], skipped: Sequence[SuiteResult] = ()
    ) -> RunResult:
        began, root, request = time.perf_counter(), self.config.parent, self.request
        self.store.begin_run(self.id, self.config.name, self.started, request.tier, self.setup)
        record = RunRecord(
            id=self.id, started=self.started, tier=request.tier, commit=current_commit(root)
        )
        alpha = alpha_share(self.alpha, [gate for suite in suites for gate in suite.gates])
        with contained(), _terminate_as_interrupt():
            results = [await self._run_suite(suite, alpha, record) for suite in suites]
        results += sorted(skipped, key=lambda result: result.verdict == "skipped")
        conclusion = conclude_run(results)
        result = RunResult(
            verdict=conclusion.verdict,
            cause=conclusion.cause,
            reason=conclusion.reason,
            exit_code=conclusion.exit_code,
            deciding_suite=conclusion.deciding,
            tier=request.tier,
            id=self.id,
            started=self.started,
            seconds=round(time.perf_counter() - began, 3),
            seed=request.seed,
            config=self.config.name,
            commit=record.commit,
            unmerged_ref=unmerged_ci_ref(root),
            suites=tuple(results),
            notices=(*self.notices, *self.afterword()),
        )
        self.store.finish_run(result)
        return result

    async def _run_suite(
        self, suite: PreparedSuite, alpha: float, record: RunRecord
    ) -> SuiteResult:
        if stop := suite.obstacle or self._halted:
            return replace(stop.of_suite(suite.name), notices=tuple(suite.notices))
        result = await self._gate(suite, alpha, record)
        on_answers = result.blocks and result.cause not in ("stopped", "no_baseline")
        if suite.sampler and result.samples.cached and on_answers:
            retaking = Retaking(suite, self.store, self.id)
            if retaking.is_needed(suite):
                result = await self._gate(retaking.applied_to(suite), alpha, record)
                result = replace(result, cost_usd=result.cost_usd + retaking.drop_unused())
        return result

    async def _gate(self, suite: PreparedSuite, alpha: float, record: RunRecord) -> SuiteResult:
        request = self.request
        plan = set_up_gates(
            suite, self.tier, alpha=alpha, seed=request.seed, repeats=request.repeats
        )
        writer = SampleWriter(self.store, self.id, suite.name)
        execution = Execution(suite, plan, self.tier, writer, self.progress)
        try:
            await execution.run()
        except asyncio.CancelledError:
            execution.halted = "The run was interrupted."
        if execution.halted:
            reason = f"{execution.halted} `noslip run --resume` carries it on."
            self._halted = Conclusion.error("stopped", reason)
        result, table = summarise(suite, plan, self.tier, execution.totals, self._halted, record)
        self.store.finish_suite(self.id, suite.name, table)
        return result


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
