"""`noslip run`: validate every suite of a project, sample and gate them, and store the result."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

from msgspec import structs

from noslip.config.project import Project
from noslip.config.tiers import DEFAULT_TIER, Tier, find_tier
from noslip.core.errors import NoslipError
from noslip.core.git import changed_files
from noslip.core.masking import redact
from noslip.core.results import Notice, RunRecord, RunResult, SuiteResult
from noslip.core.text import some
from noslip.gates.gate_set import alpha_share
from noslip.gates.verdict import Conclusion
from noslip.run_scope import RunScope
from noslip.runner.base_ref.review import change_notices, with_review
from noslip.runner.base_ref.watch import check_watch, may_skip
from noslip.runner.evaluation import SuiteEvaluation
from noslip.runner.options import RunOptions
from noslip.runner.results.cost_notices import provider_notices, with_cache_notice
from noslip.runner.results.header import RunHeader
from noslip.runner.results.summary import summarise, without_samples
from noslip.runner.resume import RunSetup, find_earlier, fixed_parts
from noslip.runner.runnable_suite import RunnableSuite
from noslip.runner.sampling.execute import Execution, Progress
from noslip.runner.sampling.retake import RetakeSource
from noslip.runner.shards import shard_of, with_shard_tier
from noslip.runner.suites.baseline_checks import check_baseline
from noslip.runner.suites.spec import SuiteSpec, check_pins, define_suite
from noslip.runtime.output import contained
from noslip.store.runs import Store
from noslip.store.writer import SampleWriter

_NOTHING_TO_RESUME = Notice("resumed", "There was no run to resume, so this one is new.")


async def run_project(
    project: Project, options: RunOptions, progress: Progress | None
) -> RunResult:
    with Store(project.root) as store:
        earlier = find_earlier(store, project.path.name) if options.resume else None
        notices = [_NOTHING_TO_RESUME] if options.resume and not earlier else []
        options = earlier.options(options) if earlier else options
        options = structs.replace(options, tier=options.tier or DEFAULT_TIER)
        review = change_notices(project, options.base)  # first, so that a bad ref costs no calls
        project = _with_tier_of(options, project)
        tier = find_tier(project.tiers, options.tier)
        header = RunHeader.begin(project.path, options.tier, options.seed)
        if earlier:
            header = replace(header, id=earlier.run.id, started=earlier.run.started)
        async with RunScope(project) as scope:
            models = scope.models
            suites, settled = await _prepare(scope, options, store, header.id)
            setup = RunSetup(options, fixed_parts(project, [runnable.suite for runnable in suites]))
            datasets = [runnable.suite.dataset for runnable in suites]
            held_out = {content for d in datasets for content in compress(d.hashes, d.held_out)}
            models.gateway.cache.hold_out(held_out)
            for runnable in suites if options.shard else ():
                runnable.suite = shard_of(runnable.suite, options, tier)
            if earlier:
                notices.append(earlier.resume(setup, suites, store, models.gateway.budget))
            store.begin_run(header.id, header.config, header.started, header.tier, setup)
            runner = _SuiteRunner(store, header.record, tier, options, progress)
            results = await runner.gate(suites, project.options.alpha)
            if tier.cache and options.cache:
                results = [with_cache_notice(each, store, header.config) for each in results]
            results += sorted(settled, key=lambda result: result.verdict == "skipped")
            result = header.result(results, [*notices, *provider_notices(models)])
            result = with_review(result, review, store) if options.base else result
            store.finish_run(result)
            return result


def _with_tier_of(options: RunOptions, project: Project) -> Project:
    """The project with its tier as `--full` and `--shard` change it."""
    if options.full:
        full = find_tier(project.tiers, options.tier).in_full()
        project = replace(project, tiers=project.tiers | {options.tier: full})
    return with_shard_tier(project, options) if options.shard else project


async def _prepare(
    scope: RunScope, options: RunOptions, store: Store, run: str
) -> tuple[list[RunnableSuite], list[SuiteResult]]:
    """The suites to run, and the results of those that need not or cannot."""
    project, tier = scope.project, scope.project.tiers[options.tier]
    changed = changed_files(project.root, options.base) if options.base and tier.watch else None
    specs = _chosen_specs(scope, options)
    agents = [spec.agent() for spec in specs]
    suites, settled = [], []
    for spec, agent in zip(specs, agents, strict=True):
        check_watch(spec, changed)
        if changed is not None and may_skip(spec, agent, changed):
            reason = f"None of its files changed since {options.base}."
            settled.append(Conclusion("skipped", "untouched", reason).of_suite(spec.name))
            continue
        grading = spec.grading
        grading.context.audit_sampler.seed = options.seed
        grading.leave_out(spec.left_out_by(options.tier, tier))
        scope.models.limit(tier.budget)
        runnable = RunnableSuite(spec, agent, tier, options, await grading.fingerprints(), run)
        if options.regrade:
            runnable.regrade(store, options.regrade)
        if grading.obstacle and not runnable.suite.baseline_state.unacknowledged:
            result = Conclusion.error("unmeasured", redact(grading.obstacle)).of_suite(spec.name)
            settled.append(structs.replace(result, notices=tuple(grading.notices())))
            continue
        runnable.suite = check_baseline(runnable.suite, spec, options)
        suites.append(runnable)
    return suites, settled


def _chosen_specs(scope: RunScope, options: RunOptions) -> list[SuiteSpec]:
    specs = [define_suite(scope, name) for name in scope.project.suites(options.suites)]
    if not options.suites:
        check_pins(scope.project, specs)
    if not options.cases:
        return specs
    known = {case for spec in specs for case in options.cases if case in spec.dataset.positions}
    if unknown := [case for case in options.cases if case not in known]:
        raise NoslipError(f"No case has the id {some(unknown)}.")
    return [spec for spec in specs if not known.isdisjoint(spec.dataset.positions)]


@dataclass
class _SuiteRunner:
    """Samples and gates the suites of one run, one after another."""

    store: Store
    run: RunRecord
    tier: Tier
    options: RunOptions
    progress: Progress | None = None
    _halted: Conclusion | None = None

    async def gate(self, suites: Sequence[RunnableSuite], alpha: float) -> list[SuiteResult]:
        share = alpha_share(alpha, [gate for runnable in suites for gate in runnable.suite.gates])
        with contained():
            return [await self._gate_suite(runnable, share) for runnable in suites]

    async def _gate_suite(self, runnable: RunnableSuite, alpha: float) -> SuiteResult:
        if stop := runnable.suite.obstacle or self._halted:
            return without_samples(runnable.suite, stop)
        result = await self._sample(runnable, alpha)
        blocked_by_answers = result.blocks and result.cause not in ("stopped", "no_baseline")
        if runnable.sampler and result.samples.cached and blocked_by_answers:
            retake = RetakeSource(runnable.sampler, self.store, self.run.id, runnable.suite.name)
            if retake.is_needed(runnable.suite):
                runnable.source = retake
                runnable.suite = retake.begin(runnable.suite)
                result = await self._sample(runnable, alpha)
                result = structs.replace(result, cost_usd=result.cost_usd + retake.drop_unused())
        return result

    async def _sample(self, runnable: RunnableSuite, alpha: float) -> SuiteResult:
        suite, options = runnable.suite, self.options
        evaluation = SuiteEvaluation(suite, self.tier, alpha, options.seed, options.repeats)
        writer = SampleWriter(self.store, self.run.id, suite.name)
        execution = Execution(evaluation, runnable.source, writer, self.progress)
        try:
            await execution.run()
        except asyncio.CancelledError:
            execution.halted = "The run was interrupted."
        if execution.halted:
            reason = f"{execution.halted} `noslip run --resume` carries it on."
            self._halted = Conclusion.error("stopped", reason)
        result, table = runnable.with_observations(*summarise(evaluation, self.run, self._halted))
        writer.finish(table)
        return result
