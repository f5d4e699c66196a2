"""A suite whose samples are still to be taken: from its agent, or by regrading a stored run."""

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
from noslip.runner.suites.prepared import PreparedSuite
from noslip.runner.suites.spec import SuiteSpec
from noslip.store.runs import Store
from noslip.usercode.dependencies import LoadedFileUpdates


class LiveSuite:
    def __init__(
        self,
        spec: SuiteSpec,
        agent: Agent,
        tier: Tier,
        options: RunOptions,
        graders: dict[str, str],
        run: str,
    ) -> None:
        """`graders` are today's hashes. Calls are cached under the id of the `run`."""
        self._spec, self._tier = spec, tier
        grading, root = spec.grading, spec.project.root
        files = digest_files(root, [*agent.files, *matching(root, spec.options.watch)])
        gates, state = spec.gates_of(options.tier), spec.baseline_state(graders)
        if state.baseline and not options.regrade:
            grading.audit(spec.audits(options.tier, tier, options.repeats))
        code = digest([without_isolation(spec.options.agent), files])
        answers = tier.cache and options.cache
        reuse = CachePolicy(f"{run}/{spec.name}", answers, options.cache, code, spec.project)
        sampler, metrics = (
            Sampler(agent, grading, options.seed, options.concurrency, reuse),
            spec.metrics,
        )
        sampler.promoted = {run.id for run in state.baseline.runs} if state.baseline else set()
        if any(metrics[gate.metric].reads for gate in gates if gate.metric in metrics):
            sampler.shows_tools = agent.shows_tools()
        dataset = spec.dataset
        partial = f"the {options.tier} tier left out its judges" if grading.left_out else None
        if options.cases:
            dataset, partial = dataset.only(options.cases), "it ran only chosen cases"
        self.sampler: Sampler | None = sampler  # None when regrading
        self.source: SampleSource = sampler
        self.suite = PreparedSuite(
            name=spec.name,
            dataset=dataset,
            metrics=metrics,
            gates=[gate for gate in gates if gate.metric not in grading.left_out],
            baseline_state=state,
            available=agent.available,
            graders=graders,
            files=files,
            code=code,
            baseline_metrics=spec.baseline_metrics,
            left_out=[gate for gate in gates if gate.metric in grading.left_out],
            partial=partial,
            awaits_promotion=not tier.sequential,
        )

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
                result = structs.replace(
                    result, record=structs.replace(result.record, inputs=inputs)
                )
        return structs.replace(result, notices=tuple(notices)), table
