"""Gates turn scores into verdicts, and ask for the samples that they still need.

A new kind of gate is one file, with a `GateOptions` subclass (its config) and a `Gate` subclass
(its test), one line in `KINDS`, and its keys in api/gate_types.py. The canary skips it until
canary/live_tests.py has a test for it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from noslip.config.section import Section
from noslip.core.errors import suggest
from noslip.core.records import Metric
from noslip.gates.base import Gate, GateOptions
from noslip.gates.level import CeilingOptions, FloorOptions, LevelGate
from noslip.gates.never import NeverGate, NeverOptions
from noslip.gates.regression import RegressionGate, RegressionOptions


class GateKind(NamedTuple):
    options: type[GateOptions]
    gate: type[Gate]


KINDS = {
    "floor": GateKind(FloorOptions, LevelGate),
    "ceiling": GateKind(CeilingOptions, LevelGate),
    "regression": GateKind(RegressionOptions, RegressionGate),
    "never": GateKind(NeverOptions, NeverGate),
}


def read_gate(section: Section, metrics: Mapping[str, Metric]) -> GateOptions:
    options = parse_gate(section)
    check_gate(options, section, metrics)
    return options


def parse_gate(section: Section) -> GateOptions:
    """From the config alone, before the suite's metrics are known."""
    kind = section.entries().get("type", section["type"]).data
    if not isinstance(kind, str) or kind not in KINDS:
        problem = "a gate needs a type." if kind is None else f'no gate type "{kind}".'
        raise section["type"].error(f"{problem} {suggest(kind, KINDS)}")
    return section.parse(KINDS[kind].options).with_defaults(section.entries())


def check_gate(options: GateOptions, section: Section, metrics: Mapping[str, Metric]) -> None:
    if options.metric not in metrics:
        hint = suggest(options.metric, metrics)
        raise section["metric"].error(f'no metric "{options.metric}". {hint}')
    with section.blamed():
        options.check(metrics[options.metric])


def default_gates(metrics: Mapping[str, Metric]) -> list[GateOptions]:
    """A regression gate on every grader."""
    return [RegressionOptions(metric=name) for name, metric in metrics.items() if metric.bounds]
