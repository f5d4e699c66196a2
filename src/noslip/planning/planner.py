"""`noslip plan`: what each tier can catch and what it costs, without calling the agent."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from noslip.agents.base import AgentOptions
from noslip.baseline.state import read_baseline_state
from noslip.config.project import Project
from noslip.config.tiers import find_tier
from noslip.core.records import USAGE_METRICS, Metric
from noslip.core.text import plural, some
from noslip.datasets.dataset import Dataset
from noslip.gates.base import SMALLEST_GROUP, GateOptions
from noslip.gates.gate_set import alpha_share
from noslip.gates.level import FloorOptions, LevelOptions
from noslip.gates.never import NeverOptions
from noslip.gates.reference import Reference
from noslip.gates.regression import RegressionOptions
from noslip.planning.simulation import SimulatedRun, simulate, simulated_agent
from noslip.runner.suites.prepared import PreparedSuite
from noslip.runner.suites.spec import SuiteSpec, load_suites
from noslip.stats.basics import Z95, Indices
from noslip.stats.level import cases_to_prove

_POWER = 0.9
_DROP_STEP = 1.15  # the ratio between the sizes of drop that are tried
# Simulations of an unchanged agent. Large suites get fewer, and their runs vary less.
_MOST_SIMULATIONS, _FEWEST_SIMULATIONS, _CASE_SIMULATIONS = 200, 20, 200_000


class Reach(Struct, frozen=True):
    """The smallest drop that one regression gate catches 9 times in 10; None if there is none."""

    metric: str
    by: str | None
    smallest_drop: float | None
    relative: bool  # a share of the baseline, not of a score's range


class Spending(Struct, frozen=True):
    calls: float
    minutes: float | None
    usd: float | None  # None when no run has shown a cost

    def times(self, runs: int) -> "Spending":
        minutes, usd = (None if part is None else part * runs for part in (self.minutes, self.usd))
        return Spending(self.calls * runs, minutes, usd)


class TierPlan(Struct, frozen=True):
    tier: str
    reach: list[Reach]
    rehearsals: int
    false_red: float
    inconclusive: float
    never_cases: int  # that every run must call for its `never` gates
    per_run: Spending
    runs_per_month: int
    per_month: Spending


class SuitePlan(Struct, frozen=True):
    name: str
    cases: int
    baseline_runs: int
    tiers: list[TierPlan]
    warnings: list[str]


async def plan_project(
    project: Project, suites: Sequence[str] = (), tiers: Sequence[str] = (), seed: int = 0
) -> list[SuitePlan]:
    names = [name for name in tiers or project.tiers if find_tier(project.tiers, name)]
    async with load_suites(project, suites) as specs:
        return [_Planner(spec, specs, seed).plan(names) for spec in specs]


class _Planner:
    def __init__(self, spec: SuiteSpec, every: Sequence[SuiteSpec], seed: int) -> None:
        self._spec, self._every = spec, every
        self._rng = np.random.default_rng(seed)
        dataset, metrics = spec.dataset, spec.metrics
        hashes = dict(zip(dataset.ids, dataset.hashes, strict=True))
        folder = spec.project.baselines
        baseline_state = read_baseline_state(folder, spec.name, hashes, {}, unchecked=metrics)
        self._reference = Reference(baseline_state.baseline, dataset.ids, baseline_state.allowances)
        self._runs = baseline_state.baseline.runs if baseline_state.baseline else []
        self._forecasts = {
            metrics[name]: forecast
            for name in sorted({gate.metric for gate in spec.gates})
            if (forecast := self._reference.forecasts(metrics[name]).get("window"))
        }
        known = {metric.name: metric for metric in self._forecasts}
        self._suite = PreparedSuite(spec.name, dataset, known, [], baseline_state)
        affordable = _CASE_SIMULATIONS // len(dataset)
        self._count = min(max(affordable, _FEWEST_SIMULATIONS), _MOST_SIMULATIONS)
        self._noise: dict[tuple[str, str | None], float] = {}  # in the tier that has least

    def plan(self, tiers: Sequence[str]) -> SuitePlan:
        spec = self._spec
        plans = [self._plan_tier(tier) for tier in tiers] if self._runs else []
        warnings = [*_unprovable(spec), *self._below_noise(), *self._tiers_too_short(tiers)]
        if not self._runs:
            warnings.append("There is no baseline to take the noise from. Run and promote first.")
        elif self._forecasts and all((f.n < 2).all() for f in self._forecasts.values()):
            warnings.append("One sample a case shows no noise, so these figures are too hopeful.")
        return SuitePlan(spec.name, len(spec.dataset), len(self._runs), plans, warnings)

    def _simulate(
        self, name: str, gates: Sequence[GateOptions], worse: tuple[Metric, Indices, float] | None
    ) -> SimulatedRun:
        project = self._spec.project
        every_gate = [gate for spec in self._every for gate in spec.gates_of(name)]
        alpha = alpha_share(project.options.alpha, every_gate)
        needed = {gate.metric for gate in gates}
        forecasts = {m: forecast for m, forecast in self._forecasts.items() if m.name in needed}
        perfect = {gate.metric for gate in gates if gate.zero_tolerance}
        draw = simulated_agent(forecasts, self._rng, worse, perfect)
        seed = int(self._rng.integers(2**31))
        tier, metrics = project.tiers[name], self._suite.metrics
        audits = self._spec.audits(name, tier)
        raised = {m: structs.replace(metrics[m], audit=audits[m]) for m in audits.keys() & metrics}
        suite = replace(self._suite, gates=gates, metrics=metrics | raised)
        return simulate(suite, tier, self._reference, draw, alpha, seed)

    def _plan_tier(self, name: str) -> TierPlan:
        spec, tier = self._spec, self._spec.project.tiers[name]
        usable = self._suite.metrics.keys() - spec.left_out_by(name, tier)
        gates = [gate for gate in spec.gates_of(name) if gate.metric in usable]
        verdicts, waves = [], []
        changes: dict[tuple[str, str | None], list[float]] = {}
        for _ in range(self._count):
            run = self._simulate(name, gates, None)
            verdicts.append(run.verdict)
            waves.append(run.waves)
            for gate in run.gates:
                if gate.type == "regression" and gate.blocking and gate.estimate is not None:
                    changes.setdefault((gate.metric, gate.by), []).append(gate.estimate)
        for key, estimates in changes.items():
            self._noise[key] = min(self._noise.get(key, math.inf), float(np.std(estimates)))
        per_run = self._spending(waves)
        return TierPlan(
            name,
            [self._reach(name, g, gates) for g in gates if isinstance(g, RegressionOptions)],
            self._count,
            verdicts.count("fail") / self._count,
            verdicts.count("inconclusive") / self._count,
            _never_cases(gates, spec.dataset),
            per_run,
            tier.runs_per_month,
            per_run.times(tier.runs_per_month),
        )

    def _spending(self, runs: list[list[int]]) -> Spending:
        at_once = self._spec.options.agent.get("concurrency", AgentOptions().concurrency)
        calls = float(np.mean([sum(waves) for waves in runs]))
        rounds = float(np.mean([sum(math.ceil(w / at_once) for w in waves) for waves in runs]))
        latency, price = self._runs[-1].means.get("latency"), self._runs[-1].usd_per_sample
        return Spending(calls, latency and rounds * latency / 60, calls * price or None)

    def _reach(self, tier: str, gate: RegressionOptions, gates: Sequence[GateOptions]) -> Reach:
        """Tries ever larger drops, and gives up on each once it has been missed too often."""
        metric, dataset = self._suite.metrics[gate.metric], self._spec.dataset
        members = dataset.groups(gate.by).values() if gate.by else [list(range(len(dataset)))]
        groups = [np.array(m) for m in members if not gate.by or len(m) >= SMALLEST_GROUP]
        tries = max(self._count // 5, _FEWEST_SIMULATIONS)
        size = max(gate.min_effect, gate.to_detect / 4)
        most = float(self._forecasts[metric].mean.mean()) if metric.bounds else 10.0
        beside = [other for other in gates if other.zero_tolerance and other.metric != gate.metric]
        while groups and size <= most:
            misses = 0
            for attempt in range(tries):
                worse = metric, groups[attempt % len(groups)], size
                misses += self._simulate(tier, [gate, *beside], worse).verdict != "fail"
                if misses > (1 - _POWER) * tries + 1e-9:
                    break
            else:
                return Reach(gate.metric, gate.by, round(size, 3), not metric.bounds)
            # A drop that was hardly ever caught is far too small.
            size *= _DROP_STEP ** (2 if misses > 0.8 * (attempt + 1) else 1)
        return Reach(gate.metric, gate.by, None, not metric.bounds)

    def _tiers_too_short(self, names: Sequence[str]) -> Iterator[str]:
        """Tiers whose limits end before a `never` gate has seen every case."""
        spec, cases = self._spec, len(self._spec.dataset)
        for name in names:
            tier, gates = spec.project.tiers[name], spec.gates_of(name)
            if not any(isinstance(gate, NeverOptions) and not gate.tag for gate in gates):
                continue
            minutes = (self._runs and self._spending([[cases]]).minutes) or 0.0
            if cases > (tier.max_samples or cases) or minutes > (tier.max_minutes or minutes):
                yield (
                    f"never needs all {plural(cases, 'case')}, and the {name} tier's limits end "
                    "before that, so it cannot pass. Raise them, or give the gate a tag."
                )

    def _below_noise(self) -> Iterator[str]:
        for gate in self._spec.gates:
            noise = Z95 * self._noise.get((gate.metric, gate.by), 0.0)
            if isinstance(gate, RegressionOptions) and gate.min_effect < noise:
                size = self._suite.metrics[gate.metric].show_change
                yield (
                    f"regression {gate.metric}{f' by {gate.by}' if gate.by else ''}: min_effect, "
                    f"{size(gate.min_effect)}, is below the noise. An unchanged agent moves by up "
                    f"to {size(noise)}, so a drop that small cannot be proved."
                )


def _never_cases(gates: Sequence[GateOptions], dataset: Dataset) -> int:
    tags = [gate.tag for gate in gates if isinstance(gate, NeverOptions)]
    if None in tags:
        return len(dataset)
    return len({case for tag in tags for case in dataset.groups("tags")[tag or ""]})


def _unprovable(spec: SuiteSpec) -> Iterator[str]:
    """Bars that even a perfect agent could not be proved to clear on so few cases."""
    dataset, metrics = spec.dataset, spec.grading.metrics
    for gate in spec.gates:
        if not isinstance(gate, LevelOptions):
            continue
        floor, bounds = isinstance(gate, FloorOptions), (0.0, 1.0)
        if gate.quantile:
            share = 1 - gate.quantile if floor else gate.quantile
        elif gate.metric in USAGE_METRICS:
            continue
        else:
            low, high = (gate.metric in metrics and metrics[gate.metric].bounds) or bounds
            share = (gate.bar - low if floor else high - gate.bar) / (high - low)
        title = f"{gate.type} {gate.metric} at {gate.bar:g}"
        if share >= 1:
            yield f"{title} can never be proved, on any number of cases. Use a `never` gate."
            continue
        needed = math.ceil(cases_to_prove(share))
        start = f"{title} can never be proved: even a perfect agent needs {plural(needed, 'case')}"
        if not gate.by and len(dataset) < needed:
            yield f"{start}, and the dataset has {len(dataset):,}."
        groups = dataset.groups(gate.by) if gate.by else {}
        if small := [name for name, cases in groups.items() if len(cases) < needed]:
            yield f"{start}, more than {gate.by} {some(small)} has."
