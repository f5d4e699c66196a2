"""The part of a suite that live traffic can be held to: no `expected`, and no repeats."""

from collections.abc import Iterator
from typing import Self

from noslip.config.project import Project
from noslip.errors import NoslipError
from noslip.files import digest
from noslip.gates.base import GateOptions
from noslip.graders.base import Grader
from noslip.providers import Models
from noslip.records import USAGE_METRICS
from noslip.results import GateResult
from noslip.runner.build import define_suite


class Ruler:
    def __init__(self, project: Project, suite: str, tier: str) -> None:
        self._project, self._suite = project, suite
        self._models = Models(project)
        definition = define_suite(project, suite, self._models)
        self._all = definition.grading.shared
        self.metrics = definition.grading.metrics | USAGE_METRICS
        self._declared = definition.gates_of(tier)
        self.gates = [gate for gate in self._declared if not self._obstacle(gate)]
        if not self.gates:
            reasons = " ".join(sorted({result.reason for result in self.skipped()}))
            raise NoslipError(
                f'No gate of "{suite}" can judge live traffic in the {tier} tier. {reasons}\n'
                "Add a gate on a grader that needs no `expected`, such as a judge or a regex."
            )
        gated = {gate.metric for gate in self.gates}
        self.graders: dict[str, Grader] = {
            name: grader
            for name, grader in self._all.items()
            if not grader.check.needs_expected and (name in gated or not grader.check.costly)
        }
        self.guards = {gate.metric for gate in self.gates if gate.type == "never"}
        self.quantities = gated & USAGE_METRICS.keys()
        self._keys = {
            name: f"{name}@{digest([grader.written, grader.check.content])[:8]}"
            for name, grader in self.graders.items()
        }

    def key(self, metric: str) -> str:
        """What its scores are stored under. A changed grader's old scores then count no more."""
        return self._keys.get(metric, metric)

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
                yield GateResult(
                    type=gate.type, metric=gate.metric, verdict="skipped", reason=reason
                )

    def warnings(self) -> list[str]:
        return self._models.warnings()

    async def renew(self) -> None:
        """Connect afresh: a provider that was once given up on stays so for its `Models`."""
        await self.__aexit__()
        self._models = await Models(self._project).__aenter__()
        fresh = define_suite(self._project, self._suite, self._models).grading.shared
        self.graders = {name: fresh[name] for name in self.graders}

    async def __aenter__(self) -> Self:
        await self._models.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._models.__aexit__()
