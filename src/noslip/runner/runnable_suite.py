"""A suite whose samples are still to be taken: from its agent, or by regrading a stored run."""

from dataclasses import replace

from msgspec import structs

from noslip.agents.base import Agent, without_isolation
from noslip.config.tiers import Tier
from noslip.core.files import digest, digest_files, matching
from noslip.core.results import CaseTable, SuiteResult
from noslip.runner.base_ref.watch import record_loaded
from noslip.runner.options import RunOptions
from noslip.runner.results.cost_notices import sampling_notices
from noslip.runner.sampling.answer_cache import CachePolicy
from noslip.runner.sampling.execute import SampleSource
from noslip.runner.sampling.regrade import regraded
from noslip.runner.sampling.sampler import Sampler
from noslip.runner.suites.spec import SuiteSpec
from noslip.store.runs import Store
from noslip.usercode.dependencies import LoadedFileUpdates


class RunnableSuite:
    def __init__(
        self,
        spec: SuiteSpec,
        agent: Agent,
        tier: Tier,
        options: RunOptions,
        grader_hashes: dict[str, str],
        run_id: str,
    ) -> None:
        self._spec, self._tier = spec, tier
        grading, root = spec.grading, spec.project.root
        files = digest_files(root, [*agent.files, *matching(root, spec.options.watch)])
        code = digest([without_isolation(spec.options.agent), files])
        suite = replace(
            spec.prepare(options.tier, grader_hashes),
            available=agent.available,
            files=files,
            code=code,
            awaits_promotion=not tier.sequential,
        )
        if (baseline := suite.baseline_state.baseline) and not options.regrade:
            grading.audit(spec.audits(options.tier, tier, options.repeats))
            suite = replace(suite, metrics=spec.metrics)
        if options.cases:
            chosen = spec.dataset.only(options.cases)
            suite = replace(suite, dataset=chosen, partial="it ran only chosen cases")
        answers = tier.cache and options.cache
        policy = CachePolicy(f"{run_id}/{spec.name}", answers, options.cache, code, spec.project)
        sampler = Sampler(agent, grading, options.seed, options.concurrency, policy)
        sampler.promoted = {run.id for run in baseline.runs} if baseline else set()
        if any(suite.metrics[gate.metric].reads for gate in suite.gates):
            sampler.shows_tools = agent.shows_tools()
        self.suite = suite
        self.sampler: Sampler | None = sampler  # None when regrading
        self.source: SampleSource = sampler

    def regrade(self, store: Store, run: str) -> None:
        """Take the answers of this stored run in place of the agent's."""
        assert self.sampler is not None
        self.suite, source = regraded(self.suite, store, run, self._spec.grading)
        source.shows_tools = self.sampler.shows_tools
        self.source, self.sampler = source, None

    def with_observations(
        self, result: SuiteResult, table: CaseTable
    ) -> tuple[SuiteResult, CaseTable]:
        """Add what only the run itself could show: the files it loaded, and unseen costs."""
        notices = [*result.notices, *self._spec.grading.notices()]
        if sampler := self.sampler:
            notices += sampling_notices(sampler, self._tier, result)
            if not sampler.resumed:
                table = structs.replace(table, loaded=record_loaded(self._spec, sampler.agent))
            if result.record and not self._tier.sequential:
                loaded = LoadedFileUpdates(sampler.agent.observers, self._spec.project.root).take()
                inputs = digest(loaded.files) if loaded and loaded.files else ""
                record = structs.replace(result.record, inputs=inputs)
                result = structs.replace(result, record=record)
        return structs.replace(result, notices=tuple(notices)), table
