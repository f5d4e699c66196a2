"""Gates turn scores into verdicts, and say which samples would tell them most."""

from collections.abc import Mapping

from msgspec.structs import replace

from noslip.config.section import Section
from noslip.core.errors import suggest
from noslip.core.records import Metric
from noslip.gates.base import Gate, GateOptions
from noslip.gates.level import CeilingOptions, FloorOptions, LevelGate
from noslip.gates.never import NeverGate, NeverOptions
from noslip.gates.regression import LATENCY_DEFAULTS, RegressionGate, RegressionOptions

KINDS: dict[str, tuple[type[GateOptions], type[Gate]]] = {
    "floor": (FloorOptions, LevelGate),
    "ceiling": (CeilingOptions, LevelGate),
    "regression": (RegressionOptions, RegressionGate),
    "never": (NeverOptions, NeverGate),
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
    options = section.parse(KINDS[kind][0])
    unsized = LATENCY_DEFAULTS.keys().isdisjoint(section.entries())
    if unsized and (kind, options.metric) == ("regression", "latency"):
        return replace(options, **LATENCY_DEFAULTS)
    return options


def check_gate(options: GateOptions, section: Section, metrics: Mapping[str, Metric]) -> None:
    if options.metric not in metrics:
        hint = suggest(options.metric, metrics)
        raise section["metric"].error(f'no metric "{options.metric}". {hint}')
    with section.blamed():
        options.check(metrics[options.metric])


def default_gates(metrics: Mapping[str, Metric]) -> list[GateOptions]:
    """A regression gate on every grader."""
    return [RegressionOptions(metric=name) for name, metric in metrics.items() if metric.bounds]
