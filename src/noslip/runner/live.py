"""`noslip run`: validate every suite of a project, then run them."""

from dataclasses import replace

from noslip.config.project import Project
from noslip.config.tiers import find_tier
from noslip.errors import NoslipError
from noslip.providers import Models
from noslip.results import Result, SuiteResult
from noslip.runner.build import build_suite, define_suite
from noslip.runner.execute import Progress
from noslip.runner.notices import standing_notices
from noslip.runner.request import Request
from noslip.runner.scope import changed_files, touches
from noslip.runner.session import Session
from noslip.store.runs import Store
from noslip.text import some


async def run_project(project: Project, request: Request, progress: Progress | None) -> Result:
    tier = find_tier(project.tiers, request.tier)
    changed = changed_files(project.root, request.base) if request.base and tier.watch else None
    async with Models(project) as models:
        definitions = [
            define_suite(project, name, models) for name in project.suites(request.suites)
        ]
        if request.cases:
            known = {
                case for d in definitions for case in request.cases if case in d.dataset.positions
            }
            if unknown := [case for case in request.cases if case not in known]:
                raise NoslipError(f"No case has the id {some(unknown)}.")
            definitions = [d for d in definitions if not known.isdisjoint(d.dataset.positions)]
        agents = [definition.agent(models) for definition in definitions]
        suites, skipped = [], []
        for definition, agent in zip(definitions, agents, strict=True):
            watch, own = definition.options.watch, definition.own_files(agent)
            if changed is not None and watch and not touches(changed, project.root, watch, own):
                reason = f"None of its files changed since {request.base}."
                skipped.append(SuiteResult(name=definition.name, verdict="skipped", reason=reason))
                continue
            suite = await build_suite(definition, agent, tier, request)
            stale_after = project.options.stale_after_days
            notices = standing_notices(suite.standing, len(definition.dataset), stale_after)
            suites.append(replace(suite, notices=(*suite.notices, *notices)))
        with Store(project.root) as store:
            session = Session(project.path, store, tier, request, project.options.alpha, progress)
            return await session.run(suites, skipped)
