"""What the config alone says of a suite. Reading it loads no dataset, grader or agent."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from noslip.config.project import Project, SuiteOptions
from noslip.config.section import Section
from noslip.gates import parse_gate
from noslip.gates.base import GateOptions
from noslip.gates.regression import RegressionOptions


@dataclass(frozen=True)
class SuiteConfig:
    project: Project
    name: str

    @cached_property
    def section(self) -> Section:
        return self.project.suites([self.name])[self.name]

    @cached_property
    def options(self) -> SuiteOptions:
        return self.section.parse(SuiteOptions)

    @property
    def graders(self) -> dict[str, Section]:
        return self.section["graders"].entries()

    @cached_property
    def written_gates(self) -> list[tuple[GateOptions, Section]]:
        return [(parse_gate(entry), entry) for entry in self.section["gates"].items()]

    @property
    def gates(self) -> list[GateOptions]:
        """Of every tier. Without any, each grader has a regression gate."""
        written = [gate for gate, _ in self.written_gates]
        return written or [RegressionOptions(metric=name) for name in self.graders]

    def gates_of(self, tier: str) -> list[GateOptions]:
        return [gate for gate in self.gates if gate.tiers is None or tier in gate.tiers]

    def judges(self) -> Iterator[tuple[str, Section]]:
        """Each with its metric, also those inside a cascade or a combination."""
        for metric, grader in self.graders.items():
            yield from ((metric, judge) for judge in _judges_in(grader))


def _judges_in(section: Section) -> Iterator[Section]:
    data = section.data
    if isinstance(data, dict) and "rubric" in data and data.get("type", "judge") == "judge":
        yield section
    elif isinstance(data, dict | list):
        parts = section.items() if isinstance(data, list) else section.entries().values()
        for part in parts:
            yield from _judges_in(part)
