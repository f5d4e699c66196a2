"""From a suite's section of the config to a suite that can run. Nothing here calls an agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from noslip.agents import build_agent
from noslip.agents.base import Agent, AgentContext, without_isolation
from noslip.baseline.state import BaselineState, read_baseline_state
from noslip.config.project import Project, SuiteOptions
from noslip.config.section import Section
from noslip.config.tiers import Tier
from noslip.core.errors import suggest
from noslip.core.files import digest, digest_files, matching
from noslip.core.records import USAGE_METRICS
from noslip.datasets.dataset import Dataset, load_dataset
from noslip.gates import default_gates, read_gate
from noslip.gates.base import GateOptions
from noslip.gates.never import NeverOptions
from noslip.gates.regression import RegressionOptions
from noslip.graders.base import GraderContext
from noslip.providers import Models
from noslip.runner.answer_cache import Reuse
from noslip.runner.cost_notices import sampling_notices
from noslip.runner.grading import Grading
from noslip.runner.options import RunOptions
from noslip.runner.regrade import regraded
from noslip.runner.sampler import Sampler
from noslip.runner.suite import PreparedSuite
from noslip.runner.watch import record_loaded
from noslip.usercode.dependencies import News


@dataclass(frozen=True)
class SuiteSpec:
    """A suite's cases, graders and gates, validated: all that a job without an agent needs."""

    name: str
    project: Project
    section: Section
    options: SuiteOptions
    dataset: Dataset
    grading: Grading
    gates: list[GateOptions]  # of every tier

    @property
    def remembered(self) -> frozenset[str]:
        """The metrics that a baseline keeps by case, whichever of them a tier leaves out."""
        regressions = (gate.metric for gate in self.gates if gate.type == "regression")
        return frozenset({*self.grading.metrics, *self.grading.left_out, *regressions})

    def gates_of(self, tier: str) -> list[GateOptions]:
        return [gate for gate in self.gates if gate.tiers is None or tier in gate.tiers]

    def left_out_by(self, name: str, tier: Tier) -> set[str]:
        """The judges that this tier does not run."""
        gated = [gate.metric for gate in self.gates_of(name)]
        return self.grading.optional_judges(gated) if tier.judges == "essential" else set()

    def audits(self, name: str, tier: Tier, repeats: int | None = None) -> dict[str, float]:
        """The share to audit of each cascade that is compared with a baseline.

        A regression gate sees what fools the stages only in the audits. A tier that stops early
        takes few samples, and auditing them all costs less than taking more would.
        """
        shares = {name: m.audit for name, m in self.grading.metrics.items() if m.is_cascade}
        for gate in self.gates_of(name):
            if isinstance(gate, RegressionOptions) and gate.metric in shares:
                needed = gate.audits_needed(self.dataset) / (repeats or tier.repeats)
                needed = 1.0 if tier.sequential else min(needed, 1.0)
                shares[gate.metric] = max(shares[gate.metric], needed)
        return shares

    def baseline_state(self, graders: dict[str, str]) -> BaselineState:
        hashes = dict(zip(self.dataset.ids, self.dataset.hashes, strict=True))
        folder, unchecked = self.project.baselines, self.grading.left_out
        return read_baseline_state(folder, self.name, hashes, graders, unchecked)

    def agent(self, models: Models) -> Agent:
        context = AgentContext(self.project.root, self.dataset, models)
        return build_agent(self.section["agent"], context)

    def own_files(self, agent: Agent) -> list[Path]:
        committed = self.project.baselines.glob(f"{self.name}.*")
        graders = self.grading.files()
        return [self.project.path, *self.dataset.files, *agent.files, *graders, *committed]


def define_suite(project: Project, name: str, models: Models) -> SuiteSpec:
    section = project.suites([name])[name]
    options = section.parse(SuiteOptions)
    with section["dataset"].blamed():
        dataset = load_dataset(options.dataset, project.root)
    entries = section["gates"].items()
    guards = [entry["metric"].data for entry in entries if entry["type"].data == "never"]
    grading = Grading(section["graders"], dataset, GraderContext(project, name, models), guards)
    if not grading.metrics and not entries:
        raise section.error(f'"{name}" has no graders. Add one: graders: {{ok: {{type: equals}}}}.')
    metrics = grading.metrics | USAGE_METRICS
    gates = [_checked(read_gate(entry, metrics), entry, project, dataset) for entry in entries]
    gates = gates or default_gates(metrics)
    return SuiteSpec(name, project, section, options, dataset, grading, gates)


def _checked(gate: GateOptions, entry: Section, project: Project, dataset: Dataset) -> GateOptions:
    """A gate that can never apply would be green by accident."""
    for tier in gate.tiers or ():
        if tier not in project.tiers:
            raise entry["tiers"].error(f'no tier "{tier}". {suggest(tier, project.tiers)}')
    if gate.by and not dataset.groups(gate.by):
        fields = {"slice", "tags", *dataset.fields} - {gate.by}
        raise entry["by"].error(f'no case has a "{gate.by}". {suggest(gate.by, fields)}')
    if isinstance(gate, NeverOptions) and gate.tag and gate.tag not in dataset.groups("tags"):
        hint = suggest(gate.tag, dataset.groups("tags"))
        raise entry["tag"].error(f'no case has the tag "{gate.tag}". {hint}')
    return gate


def check_pins(project: Project, every: Sequence[SuiteSpec]) -> None:
    """A misspelt `always` would quietly pin nothing."""
    for name, tier in project.tiers.items():
        for tag in tier.pinned_tags:
            tags = {tag for spec in every for tag in spec.dataset.groups("tags")}
            if tag not in tags:
                place = project.section["tiers"][name]["always"]
                raise place.error(f'no case has the tag "{tag}". {suggest(tag, tags)}')


def _inputs(agent: Agent, root: Path) -> str:
    loaded = News(agent.observers, root).take()
    return digest(loaded.files) if loaded and loaded.files else ""


async def build_suite(
    spec: SuiteSpec, agent: Agent, tier: Tier, request: RunOptions, run: str | None = None
) -> PreparedSuite:
    """Given the `run`'s id, calls are cached under it."""
    grading, dataset, root = spec.grading, spec.dataset, spec.project.root
    grading.context.lottery.seed = request.seed
    grading.leave_out(spec.left_out_by(request.tier, tier))
    if agent.models:
        agent.models.limit(tier.budget)
    graders = await grading.fingerprints()
    files = digest_files(root, [*agent.files, *matching(root, spec.options.watch)])
    gates, baseline_state = spec.gates_of(request.tier), spec.baseline_state(graders)
    if baseline_state.baseline and not request.regrade:
        grading.audit(spec.audits(request.tier, tier, request.repeats))
    code = digest([without_isolation(spec.options.agent), files])
    journal = f"{run}/{spec.name}" if run else ""
    reuse = Reuse(journal, tier.cache and request.cache, request.cache, code, spec.project)
    sampler = Sampler(agent, grading, request.seed, request.concurrency, reuse)
    sampler.promoted = (
        {run.id for run in baseline_state.baseline.runs} if baseline_state.baseline else set()
    )
    metrics = grading.metrics | USAGE_METRICS
    if any(metrics[gate.metric].reads for gate in gates if gate.metric in metrics):
        sampler.shows_tools = agent.shows_tools()
    partial = f"the {request.tier} tier left out its judges" if grading.left_out else None
    if request.cases:
        dataset, partial = dataset.only(request.cases), "it ran only chosen cases"
    suite = PreparedSuite(
        name=spec.name,
        dataset=dataset,
        source=sampler,
        metrics=metrics,
        gates=[gate for gate in gates if gate.metric not in grading.left_out],
        baseline_state=baseline_state,
        graders=graders,
        files=files,
        loaded=lambda: None if sampler.resumed or request.regrade else record_loaded(spec, agent),
        code=code,
        remembered=spec.remembered,
        left_out=[gate for gate in gates if gate.metric in grading.left_out],
        partial=partial,
        sampler=sampler,
        inputs=lambda: "" if tier.sequential else _inputs(agent, root),
        awaits_promotion=not tier.sequential,
        afterwords=[lambda _: grading.notices(), lambda r: sampling_notices(sampler, tier, r)],
    )
    return regraded(suite, request.regrade, grading) if request.regrade else suite
