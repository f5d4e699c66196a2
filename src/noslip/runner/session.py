"""Sampling and gating the suites of one run, one after another."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from noslip.config.tiers import Tier
from noslip.core.results import RunRecord, SuiteResult
from noslip.gates.gate_set import alpha_share
from noslip.gates.verdict import Conclusion
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.live_suite import LiveSuite
from noslip.runner.options import RunOptions
from noslip.runner.results.summary import summarise, without_samples
from noslip.runner.sampling.execute import Execution, Progress
from noslip.runner.sampling.retake import RetakeSource
from noslip.runtime.output import contained
from noslip.store.runs import Store
from noslip.store.writer import SampleWriter


@dataclass
class Session:
    store: Store
    run: RunRecord
    tier: Tier
    options: RunOptions
    progress: Progress | None = None
    _halted: Conclusion | None = None

    async def gate(self, suites: Sequence[LiveSuite], alpha: float) -> list[SuiteResult]:
        share = alpha_share(alpha, [gate for live in suites for gate in live.suite.gates])
        with contained():
            return [await self._gate_suite(live, share) for live in suites]

    async def _gate_suite(self, live: LiveSuite, alpha: float) -> SuiteResult:
        if stop := live.suite.obstacle or self._halted:
            return without_samples(live.suite, stop)
        result = await self._sample(live, alpha)
        on_answers = result.blocks and result.cause not in ("stopped", "no_baseline")
        if live.sampler and result.samples.cached and on_answers:
            retake = RetakeSource(live.sampler, self.store, self.run.id, live.suite.name)
            if retake.is_needed(live.suite):
                live.source = retake
                live.suite = retake.begin(live.suite)
                result = await self._sample(live, alpha)
                result = replace(result, cost_usd=result.cost_usd + retake.drop_unused())
        return result

    async def _sample(self, live: LiveSuite, alpha: float) -> SuiteResult:
        suite, options = live.suite, self.options
        evaluation = SuiteEvaluation(suite, self.tier, alpha, options.seed, options.repeats)
        writer = SampleWriter(self.store, self.run.id, suite.name)
        execution = Execution(evaluation, live.source, writer, self.progress)
        try:
            await execution.run()
        except asyncio.CancelledError:
            execution.halted = "The run was interrupted."
        if execution.halted:
            reason = f"{execution.halted} `noslip run --resume` carries it on."
            self._halted = Conclusion.error("stopped", reason)
        result, table = live.with_observations(*summarise(evaluation, self.run, self._halted))
        writer.finish(table)
        return result
