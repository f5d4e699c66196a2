"""The part of a suite that live traffic can be held to: no `expected`, and no repeats."""

import sqlite3
from collections.abc import Iterator
from typing import Any, Self

from noslip.config.project import Project, SuiteOptions
from noslip.config.tiers import DEFAULT_TIER
from noslip.core.errors import Halt, NoslipError
from noslip.core.files import digest
from noslip.core.records import USAGE_METRICS
from noslip.core.results import GateResult
from noslip.datasets.dataset import load_dataset
from noslip.gates import default_gates, read_gate
from noslip.gates.base import GateOptions
from noslip.gates.verdict import left_out
from noslip.graders.base import Grader, GraderContext, Lottery
from noslip.graders.model_based import UNCERTIFIED
from noslip.providers import Models
from noslip.runner.grading import Grading


class LiveRuler:
    """Unlike a run's, its gates may group `by` a field that only live traffic has."""

    def __init__(self, project: Project, suite: str) -> None:
        self._project, self._suite = project, suite
        self._section = project.suites([suite])[suite]
        with self._section["dataset"].blamed():
            self._dataset = load_dataset(self._section.parse(SuiteOptions).dataset, project.root)
        self._entries = project.section["canary"]["gates"].items() or self._section["gates"].items()
        self._models, self.lottery = Models(project), Lottery()
        self.on_inconclusive = project.tiers[DEFAULT_TIER].on_inconclusive
        grading = self._grading()
        self._all = grading.shared
        self.metrics = grading.metrics | USAGE_METRICS
        written = [read_gate(entry, self.metrics) for entry in self._entries]
        self._declared = [
            gate
            for gate in written or default_gates(self.metrics)
            if gate.tiers is None or DEFAULT_TIER in gate.tiers
        ]
        self.gates = [gate for gate in self._declared if not self._obstacle(gate)]
        if not self.gates:
            reasons = "".join(sorted({f" {result.reason}" for result in self.skipped()}))
            raise NoslipError(
                f'No {DEFAULT_TIER} gate of "{suite}" can judge live traffic.{reasons}\n'
                "Add a gate on a grader that needs no `expected`, such as a judge or a regex."
            )
        gated = {gate.metric for gate in self.gates}
        self.graders: dict[str, Grader] = {
            name: grader
            for name, grader in self._all.items()
            if not grader.check.needs_expected and (name in gated or not grader.check.costly)
        }
        self.guards = {gate.metric for gate in self.gates if gate.type == "never"}
        compared = (self.metrics[g.metric] for g in self.gates if g.type == "regression")
        self.compared_cascades = {
            metric.name: metric.audit for metric in compared if metric.is_cascade
        }
        self.quantities = gated & USAGE_METRICS.keys()
        # By metric, in ranges of its score. A cascade under a `never` gate judges all, unaudited.
        self.corrections = {
            name: 0.0 if grader.guards else _largest_correction(grader.written)
            for name, grader in self.graders.items()
        }
        self._written = {
            name: f"{name}@{digest([grader.essentials, grader.check.content])[:8]}"
            for name, grader in self.graders.items()
        }
        self._changes: dict[str, int] = {}  # of the served model, by `_written`

    def _grading(self) -> Grading:
        entries = (*self._entries, *self._section["gates"].items())
        guards = [entry["metric"].data for entry in entries if entry["type"].data == "never"]
        context = GraderContext(self._project, self._suite, self._models, lottery=self.lottery)
        return Grading(self._section["graders"], self._dataset, context, guards)

    def key(self, metric: str) -> str:
        """What its scores are stored under, so that a change of grader or model sets them aside."""
        if written := self._written.get(metric):
            return f"{written}.{self._changes.get(written, 0)}"
        return metric

    def recall_models(self, db: sqlite3.Connection) -> None:
        self._changes = dict(db.execute("SELECT grader, changes FROM served"))

    async def check_model(self, metric: str, db: sqlite3.Connection) -> str | None:
        """The version that the metric's model now serves, if it is another than before.

        Raises Halt or Unavailable when the model is down, or lacks a certificate that it needs.
        """
        check, written = self.graders[metric].check, self._written[metric]
        if check.served is None:
            return None
        version = await check.served()
        for notice in check.notices():
            if notice.kind == UNCERTIFIED:
                raise Halt(notice.message)
        before = self.key(metric)
        with db:
            db.execute(
                "INSERT INTO served VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE "
                "SET version = ?2, changes = changes + 1 WHERE version != ?2",
                (written, version),
            )
        self.recall_models(db)
        return version if self.key(metric) != before else None

    def _obstacle(self, gate: GateOptions) -> str | None:
        if gate.metric in USAGE_METRICS:
            return None
        if gate.metric not in self._all:
            return f"{gate.metric} belongs to single cases of the dataset."
        if self._all[gate.metric].check.needs_expected:
            return f"{gate.metric} needs an expected answer, which live traffic lacks."
        return "Live traffic has no repeats to aggregate." if gate.tries(1) else None

    def skipped(self) -> Iterator[GateResult]:
        for gate in self._declared:
            if reason := self._obstacle(gate):
                yield left_out(gate, reason)

    def warnings(self) -> list[str]:
        return self._models.warnings()

    async def renew(self) -> None:
        """Connect afresh: a provider that was once given up on stays so for its `Models`."""
        await self.__aexit__()
        self._models = await Models(self._project).__aenter__()
        fresh = self._grading().shared
        self.graders = {name: fresh[name] for name in self.graders}

    async def __aenter__(self) -> Self:
        await self._models.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._models.__aexit__()


def _largest_correction(written: Any) -> float:
    """Of the cascades in a grader's options: an audited score stands for 1/`audit` others."""
    if isinstance(written, list):
        return sum(map(_largest_correction, written))
    if not isinstance(written, dict):
        return 0.0
    if written.get("type") != "cascade":
        return _largest_correction(list(written.values()))
    from noslip.graders.model_based.cascade import CascadeOptions

    defaults = CascadeOptions(type="cascade", stages=[], judge={})
    audit: float = written.get("audit", defaults.audit)
    return 1 / audit if audit else 0.0
