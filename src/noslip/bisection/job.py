"""Setting up a bisection of a real repository, and taking it down again."""

from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from noslip.bisection.ends import EndGates
from noslip.bisection.history import Commit, checkout_of, read_history
from noslip.bisection.probes import DoesNotRun
from noslip.bisection.report import BisectResult, report_of
from noslip.bisection.sampling import CommitSamples
from noslip.bisection.search import DEFAULT_CONFIDENCE, run_bisection
from noslip.config.project import Project
from noslip.config.tiers import DEFAULT_TIER, find_tier
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import digest
from noslip.core.records import USAGE_METRICS
from noslip.core.text import some
from noslip.core.worktrees import temporary_worktrees, without_git_redirections
from noslip.gates.regression import RegressionOptions
from noslip.run_scope import RunScope
from noslip.runner.sampling.execute import Progress
from noslip.runner.sampling.grading import Unmeasurable
from noslip.runner.suites.spec import SuiteSpec, define_suite
from noslip.runtime.signals import cancel_when_terminated
from noslip.store.bisect_journal import BisectJournal
from noslip.workers.worktree import WorktreeLauncher


@dataclass(frozen=True, kw_only=True)
class BisectOptions:
    good: str
    bad: str
    suite: str | None = None
    metric: str | None = None
    cases: tuple[str, ...] = ()  # default: all
    tier: str = DEFAULT_TIER  # gives the budget
    max_calls: int | None = None
    confidence: float = DEFAULT_CONFIDENCE
    setup: str | None = None
    concurrency: int | None = None
    seed: int | None = None
    resume: bool = False


async def bisect(
    project: Project, options: BisectOptions, progress: Progress | None = None
) -> BisectResult:
    """Once the search has begun, cancelling it gives what is known so far."""
    async with AsyncExitStack() as stack:
        stack.enter_context(cancel_when_terminated())
        stack.enter_context(without_git_redirections())
        checkout = checkout_of(project.root)
        history = read_history(checkout, options.good, options.bad)
        good, bad = history[0].hash, history[-1].hash
        worktrees = stack.enter_context(temporary_worktrees(checkout))
        journal = stack.enter_context(closing(BisectJournal(project.root)))
        scope = await stack.enter_async_context(RunScope(project))
        scope.models.gateway.budget.limits = find_tier(project.tiers, options.tier).budget
        spec = _define(scope, options)
        gates, ruler = await _end_gates(spec, options)
        ends = digest([project.path.name, spec.name, good, bad])
        if options.resume:
            seed = journal.resume(ends, ruler)
        else:
            seed = journal.begin(ends, ruler, options.seed)

        launcher = WorktreeLauncher(worktrees, project.root, good, bad, options.setup)
        limits = options.concurrency, options.max_calls
        samples = CommitSamples(spec, history, launcher, journal, seed, *limits, progress)
        stack.push_async_callback(samples.close)
        try:
            outcome = await run_bisection(samples, len(history), gates, seed, options.confidence)
        except DoesNotRun as error:
            journal.forget([history[error.commit].hash])
            raise _end_does_not_run(error, history) from None
        journal.forget(history[commit].hash for commit in outcome.skipped)
        return report_of(outcome, samples)


async def _end_gates(spec: SuiteSpec, options: BisectOptions) -> tuple[EndGates, str]:
    """What compares the ends, and a hash of the ruler. Drops the graders that no gate reads."""
    dataset, gates = spec.dataset, _gates(spec, options.metric)
    spec.grading.metrics = {
        name: metric
        for name, metric in spec.grading.metrics.items()
        if any(gate.metric == name for gate in gates)  # so that no unused judge is paid
    }
    graders = await spec.grading.fingerprints()
    if spec.grading.obstacle:
        raise Unmeasurable(spec.grading.obstacle)
    quarantine = () if options.cases else spec.baseline_state(graders).quarantine
    quarantined = np.array([case_id in quarantine for case_id in dataset.ids])
    if quarantined.all():
        raise NoslipError("Every case is in quarantine. Name some with --case.")
    # The search reads single scores, so a cascade's have to be the judge's own.
    cascades = (m.name for m in spec.grading.metrics.values() if m.is_cascade)
    spec.grading.audit(dict.fromkeys(cascades, 1.0))
    metrics = {
        name: msgspec.structs.replace(metric, least_audit=None)
        for name, metric in (spec.grading.metrics | USAGE_METRICS).items()
    }
    ruler = digest([dataset.ids, dataset.hashes, graders, sorted(metrics)])
    return EndGates(dataset, metrics, gates, quarantined, spec.project.options.alpha), ruler


def _define(scope: RunScope, options: BisectOptions) -> SuiteSpec:
    names = list(scope.project.suites([options.suite] if options.suite else []))
    if len(names) > 1:
        raise NoslipError(f"Name the suite that got worse with --suite: {', '.join(names)}.")
    spec = define_suite(scope, names[0])
    if unknown := [case for case in options.cases if case not in spec.dataset.positions]:
        raise NoslipError(f"No case has the id {some(unknown)}.")
    return replace(spec, dataset=spec.dataset.only(set(options.cases))) if options.cases else spec


def _gates(spec: SuiteSpec, metric: str | None) -> list[RegressionOptions]:
    """The suite's regression gates, and a default one for what only other gates watch."""
    metrics = spec.grading.metrics | USAGE_METRICS
    if metric and metric not in metrics:
        raise NoslipError(f'There is no metric "{metric}". {suggest(metric, metrics)}')
    gates = [gate for gate in spec.gates if isinstance(gate, RegressionOptions)]
    # A ceiling on latency or cost says nothing of how much either may vary below it.
    meant = [g for g in spec.gates if g in gates or metrics[g.metric].bounds]
    watched = [metric] if metric else list(dict.fromkeys(g.metric for g in meant or spec.gates))
    gates = [msgspec.structs.replace(g, tiers=None) for g in gates if g.metric in watched]
    gates = [g for g in dict.fromkeys(gates) if not g.by or spec.dataset.groups(g.by)]
    whole = {gate.metric for gate in gates if not gate.by}
    return gates + [RegressionOptions(metric=name) for name in watched if name not in whole]


def _end_does_not_run(error: DoesNotRun, history: list[Commit]) -> NoslipError:
    end = "BAD" if error.commit else "GOOD"
    return NoslipError(
        f"The agent does not run at {end}, {history[error.commit].short}: {error}\n"
        "A worktree holds only committed files: --setup COMMAND can bring in or build the rest. "
        f"If the commit itself is broken, choose another as {end}."
    )
