"""A suite with its cases, graders and gates loaded and validated. Nothing here calls an agent."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from noslip.agents import build_agent
from noslip.agents.base import Agent
from noslip.baseline.state import BaselineState, read_baseline_state
from noslip.config.project import Project
from noslip.config.section import Section
from noslip.config.tiers import Tier
from noslip.core.errors import suggest
from noslip.core.records import USAGE_METRICS, Metric
from noslip.datasets.dataset import Dataset, dataset_from_rows, load_dataset
from noslip.gates import check_gate, default_gates, parse_gate
from noslip.gates.base import GateOptions
from noslip.gates.never import NeverOptions
from noslip.gates.regression import RegressionOptions
from noslip.graders.base import GraderContext
from noslip.run_scope import RunScope
from noslip.runner.sampling.grading import Grading
from noslip.runner.suites.config import SuiteConfig
from noslip.runner.suites.prepared import PreparedSuite


@dataclass(frozen=True)
class SuiteSpec(SuiteConfig):
    scope: RunScope
    dataset: Dataset
    grading: Grading
    checked_gates: list[GateOptions]

    @property
    def gates(self) -> list[GateOptions]:
        """The default ones include the graders that only single cases bring."""
        return self.checked_gates

    @property
    def metrics(self) -> dict[str, Metric]:
        return self.grading.metrics | USAGE_METRICS

    @property
    def baseline_metrics(self) -> frozenset[str]:
        """The metrics that a baseline keeps by case, whichever of them a tier leaves out."""
        regressions = (gate.metric for gate in self.gates if gate.needs_baseline)
        return frozenset({*self.grading.metrics, *self.grading.left_out, *regressions})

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

    def baseline_state(self, grader_hashes: dict[str, str]) -> BaselineState:
        hashes = dict(zip(self.dataset.ids, self.dataset.hashes, strict=True))
        folder, unchecked = self.project.baselines, self.grading.left_out
        return read_baseline_state(folder, self.name, hashes, grader_hashes, unchecked)

    def prepare(self, tier: str, grader_hashes: dict[str, str]) -> PreparedSuite:
        gates, left_out = self.gates_of(tier), self.grading.left_out
        return PreparedSuite(
            name=self.name,
            dataset=self.dataset,
            metrics=self.metrics,
            gates=[gate for gate in gates if gate.metric not in left_out],
            baseline_state=self.baseline_state(grader_hashes),
            graders=grader_hashes,
            baseline_metrics=self.baseline_metrics,
            left_out=[gate for gate in gates if gate.metric in left_out],
            partial=f"the {tier} tier left out its judges" if left_out else None,
            awaits_promotion=True,
        )

    def agent(self) -> Agent:
        return build_agent(self.section["agent"], self.scope, self.dataset)

    def own_files(self, agent: Agent) -> list[Path]:
        committed = self.project.baselines.glob(f"{self.name}.*")
        graders = self.grading.files()
        return [self.project.path, *self.dataset.files, *agent.files, *graders, *committed]


@asynccontextmanager
async def load_suites(
    project: Project, names: Sequence[str] = ()
) -> AsyncIterator[list[SuiteSpec]]:
    """The named suites, or all of them, in a scope of their own."""
    async with RunScope(project) as scope:
        yield [define_suite(scope, name) for name in project.suites(names)]


def define_suite(scope: RunScope, name: str, live_gates: Section | None = None) -> SuiteSpec:
    """For live traffic, any `live_gates` replace the suite's own."""
    project, config = scope.project, SuiteConfig(scope.project, name)
    section, dataset = config.section, _load_dataset(config)
    live = [(parse_gate(entry), entry) for entry in live_gates.items()] if live_gates else []
    guards = [gate.metric for gate, _ in (*config.written_gates, *live) if gate.zero_tolerance]
    grading = Grading(section["graders"], dataset, GraderContext(scope, name), guards)
    written, metrics = live or config.written_gates, grading.metrics | USAGE_METRICS
    if not grading.metrics and not written:
        raise section.error(f'"{name}" has no graders. Add one: graders: {{ok: {{type: equals}}}}.')
    for gate, entry in written:
        check_gate(gate, entry, metrics)
        if live_gates is None:  # traffic has fields and tags that no case need have
            _check_applies(gate, entry, project, dataset)
    gates = [gate for gate, _ in written] or default_gates(metrics)
    return SuiteSpec(project, name, scope, dataset, grading, gates)


def _load_dataset(config: SuiteConfig) -> Dataset:
    if config.name in config.project.cases:
        return dataset_from_rows(config.project.cases[config.name], config.section.file)
    with config.section["dataset"].blamed():
        return load_dataset(config.options.dataset, config.project.root)


def _check_applies(gate: GateOptions, entry: Section, project: Project, dataset: Dataset) -> None:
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


def check_pins(project: Project, specs: Sequence[SuiteSpec]) -> None:
    """A misspelt `always` would quietly pin nothing."""
    for name, tier in project.tiers.items():
        for tag in tier.pinned_tags:
            tags = {tag for spec in specs for tag in spec.dataset.groups("tags")}
            if tag not in tags:
                place = project.section["tiers"][name]["always"]
                raise place.error(f'no case has the tag "{tag}". {suggest(tag, tags)}')
