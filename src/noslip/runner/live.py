"""`noslip run`: validate every suite of a project, then run them."""

from dataclasses import replace
from functools import partial
from itertools import compress

from msgspec import structs

from noslip.config.project import Project
from noslip.config.tiers import find_tier
from noslip.core.errors import NoslipError
from noslip.core.masking import redact
from noslip.core.results import Notice, RunResult, SuiteResult
from noslip.core.text import some
from noslip.gates.verdict import Conclusion
from noslip.providers import Models
from noslip.runner.baseline_checks import held_to_baseline
from noslip.runner.changes import changed_files
from noslip.runner.cost_notices import collapse_notices, provider_notices
from noslip.runner.execute import Progress
from noslip.runner.options import RunOptions
from noslip.runner.resume import Resumed, Setup, find_earlier, fixed_parts
from noslip.runner.session import Session, new_run_id
from noslip.runner.shards import shard_of, with_shard_tier
from noslip.runner.spec import SuiteSpec, build_suite, check_pins, define_suite
from noslip.runner.suite import PreparedSuite
from noslip.runner.watch import check_watch, may_skip
from noslip.store.runs import Store

_NOTHING_TO_RESUME = Notice("resumed", "There was no run to resume, so this one is new.")


async def run_project(
    project: Project, request: RunOptions, progress: Progress | None
) -> RunResult:
    earlier, config = None, project.path.name
    if request.resume:
        with Store(project.root) as store:
            earlier = find_earlier(store, config)
    run = earlier.run.id if earlier else new_run_id()
    request = earlier.request(request) if earlier else request
    if request.full:
        full = find_tier(project.tiers, request.tier).in_full()
        project = replace(project, tiers=project.tiers | {request.tier: full})
    if request.shard:
        project = with_shard_tier(project, request)
    tier = find_tier(project.tiers, request.tier)
    async with Models(project) as models:
        suites, settled = await _build_suites(project, request, models, run)
        setup = Setup(request, fixed_parts(project, suites))
        held_out = (h for s in suites for h in compress(s.dataset.hashes, s.dataset.held_out))
        models.gateway.cache.hold_out(set(held_out))
        if request.shard:
            suites = [shard_of(s, *request.shard, request.repeats or tier.repeats) for s in suites]
        with Store(project.root) as store:
            session = Session(project.path, store, tier, request, project.options.alpha, progress)
            session.id, session.setup = run, setup
            session.afterword = partial(provider_notices, models)
            if earlier:
                earlier.check(setup.parts)
                budget = models.gateway.budget
                sources = [Resumed(s.source, store, run, s.name, budget) for s in suites]
                suites = [replace(s, source=new) for s, new in zip(suites, sources, strict=True)]
                session.started = earlier.run.started
                session.notices = [earlier.notice(sum(source.kept for source in sources))]
            elif request.resume:
                session.notices = [_NOTHING_TO_RESUME]
            if tier.cache and request.cache:
                collapse = partial(collapse_notices, store, config)
                suites = [replace(s, afterwords=[*s.afterwords, collapse]) for s in suites]
            return await session.run(suites, settled)


async def _build_suites(
    project: Project, request: RunOptions, models: Models, run: str
) -> tuple[list[PreparedSuite], list[SuiteResult]]:
    """Those to run, and the results of those that need not or cannot."""
    tier = project.tiers[request.tier]
    changed = changed_files(project.root, request.base) if request.base and tier.watch else None
    specs = _definitions(project, request, models)
    agents = [spec.agent(models) for spec in specs]
    suites, settled = [], []
    for spec, agent in zip(specs, agents, strict=True):
        check_watch(spec, changed)
        if changed is not None and may_skip(spec, agent, changed):
            reason = f"None of its files changed since {request.base}."
            settled.append(Conclusion("skipped", "untouched", reason).of_suite(spec.name))
            continue
        suite = await build_suite(spec, agent, tier, request, run)
        if (obstacle := spec.grading.obstacle) and not suite.baseline_state.unacknowledged:
            result = Conclusion.error("unmeasured", redact(obstacle)).of_suite(suite.name)
            settled.append(structs.replace(result, notices=tuple(spec.grading.notices())))
            continue
        suites.append(held_to_baseline(suite, spec, request))
    return suites, settled


def _definitions(project: Project, request: RunOptions, models: Models) -> list[SuiteSpec]:
    specs = [define_suite(project, name, models) for name in project.suites(request.suites)]
    if not request.suites:
        check_pins(project, specs)
    if not request.cases:
        return specs
    known = {case for d in specs for case in request.cases if case in d.dataset.positions}
    if unknown := [case for case in request.cases if case not in known]:
        raise NoslipError(f"No case has the id {some(unknown)}.")
    return [d for d in specs if not known.isdisjoint(d.dataset.positions)]
