"""The gates and graders of a suite that apply to live traffic: no `expected`, and no repeats."""

from dataclasses import replace

from noslip.canary.live_tests import has_live_test
from noslip.config.tiers import DEFAULT_TIER
from noslip.core.errors import Halt, NoslipError
from noslip.core.files import digest
from noslip.core.records import USAGE_METRICS
from noslip.gates.base import GateOptions
from noslip.gates.verdict import left_out
from noslip.graders.base import Grader
from noslip.graders.judging import UNCERTIFIED
from noslip.graders.kinds.cascade import CascadeOptions
from noslip.run_scope import RunScope
from noslip.runner.sampling.grading import Grading
from noslip.runner.suites.spec import define_suite
from noslip.store.canary.results import ResultTables

# Suffixes of a score's key, for the values that are stored beside it.
CHECKED = "!"  # a `never` gate saw an answer, which a crash does not give
CORRECTED = "~"  # with a cascade's correction, for floors and ceilings
AUDITED = "?"  # a cascade's judge on the turns drawn for an audit, for regression gates


class LiveRuler:
    """Unlike a run's, its gates may group `by` a field that only live traffic has."""

    def __init__(self, scope: RunScope, suite: str) -> None:
        self.suite, self._scope, project = suite, scope, scope.project
        spec = self._spec = define_suite(scope, suite, project.section["canary"]["gates"])
        self.metrics, self.audit_sampler = spec.metrics, spec.grading.context.audit_sampler
        self.alpha = project.options.alpha
        self.on_inconclusive = project.tiers[DEFAULT_TIER].on_inconclusive
        declared = spec.gates_of(DEFAULT_TIER)
        self.gates = [gate for gate in declared if not self._why_skipped(gate)]
        self.skipped = [left_out(g, why) for g in declared if (why := self._why_skipped(g))]
        if not self.gates:
            reasons = "".join(sorted({f" {result.reason}" for result in self.skipped}))
            raise NoslipError(
                f'No {DEFAULT_TIER} gate of "{suite}" can judge live traffic.{reasons}\n'
                "Add a gate on a grader that needs no `expected`, such as a judge or a regex."
            )
        gated = {gate.metric for gate in self.gates}
        self.graders: dict[str, Grader] = {
            name: grader
            for name, grader in spec.grading.shared.items()
            if not grader.check.needs_expected and (name in gated or not grader.check.costly)
        }
        self.guards = {gate.metric for gate in self.gates if gate.zero_tolerance}
        compared = (self.metrics[g.metric] for g in self.gates if g.needs_baseline)
        self.compared_cascades = {
            metric.name: metric.audit for metric in compared if metric.is_cascade
        }
        self.usage_metrics = gated & USAGE_METRICS.keys()
        # By metric, in ranges of its score. A cascade under a `never` gate judges all, unaudited.
        self.corrections = {
            name: 0.0 if grader.guards else _largest_correction(grader)
            for name, grader in self.graders.items()
        }
        self._ids = {
            name: f"{name}@{digest([grader.scoring_options, grader.check.content])[:8]}"
            for name, grader in self.graders.items()
        }
        self.model_changes: dict[str, int] = {}  # of the served version, by grader id

    def key(self, metric: str) -> str:
        """The key of its stored scores. It changes with the grader, and with the served model."""
        if grader_id := self._ids.get(metric):
            return f"{grader_id}.{self.model_changes.get(grader_id, 0)}"
        return metric

    async def check_model(self, metric: str, results: ResultTables) -> str | None:
        """The version that the metric's model now serves, if that has changed.

        Raises Halt or Unavailable when the model is down, or lacks a certificate that it needs.
        """
        check = self.graders[metric].check
        if check.served is None:
            return None
        version = await check.served()
        for notice in check.notices():
            if notice.kind == UNCERTIFIED:
                raise Halt(notice.message)
        before = self.key(metric)
        results.save_model_version(self._ids[metric], version)
        self.model_changes = results.model_changes()
        return version if self.key(metric) != before else None

    def _why_skipped(self, gate: GateOptions) -> str | None:
        if not has_live_test(gate):
            return f"A {gate.type} gate has no test for live traffic."
        if gate.metric in USAGE_METRICS:
            return None
        if not (grader := self._spec.grading.shared.get(gate.metric)):
            return f"{gate.metric} belongs to single cases of the dataset."
        if grader.check.needs_expected:
            return f"{gate.metric} needs an expected answer, which live traffic lacks."
        return "Live traffic has no repeats to aggregate." if gate.tries(1) else None

    async def reconnect(self) -> None:
        """Close the models and open new ones, since `Models` never retries a provider that died."""
        spec, old = self._spec, self._spec.grading
        await self._scope.aclose()
        scope = await self._scope.enter_async_context(RunScope(spec.project))
        context = replace(old.context, scope=scope)
        fresh = Grading(spec.section["graders"], spec.dataset, context, old.guards).shared
        self.graders = {name: fresh[name] for name in self.graders}


def _largest_correction(grader: Grader) -> float:
    """The most that a grader's cascades can add to a score: 1/`audit` for each."""
    if isinstance(options := grader.options, CascadeOptions):
        return 1 / options.audit if options.audit else 0.0
    return sum(map(_largest_correction, grader.check.parts))
