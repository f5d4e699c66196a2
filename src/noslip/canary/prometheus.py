"""A canary's status in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from noslip.core.text import visible
from noslip.store.canary.results import CanaryStatus

_VERDICTS = ("pass", "inconclusive", "error", "fail")


@dataclass(eq=False)
class CanaryMetrics(Collector):
    status: CanaryStatus
    responses: Mapping[int, int]  # by HTTP status
    queue_bytes: float

    def exposition(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        status, family, new = self.status, self._family, self.status.deployment or ""
        verdicts = {name: name == status.verdict for name in _VERDICTS}
        estimates = {
            gate.title: gate.estimate for gate in status.gates if gate.estimate is not None
        }
        yield family("verdict", "1 for the present verdict.", verdicts, "verdict", deployment=new)
        yield family("gate_estimate", "A level, or a change.", estimates, "gate", deployment=new)
        yield family("conversations_total", "Conversations sampled.", status.graded, "deployment")
        yield family("traces_total", "Traces, and what became of them.", status.traces, "outcome")
        yield family("requests_total", "Export requests since the start.", self.responses, "code")
        yield family("queue_bytes", "Traffic that waits to be graded.", {"": self.queue_bytes})
        yield family("queued_failures", "Failures that wait for the dataset.", {"": status.queued})
        yield family("spent_today_usd", "What judges have cost today.", {"": status.spent_usd})

    def _family(
        self, name: str, meaning: str, values: Mapping[Any, float], by: str = "", **fixed: str
    ) -> Metric:
        """`values` are keyed by the label `by`. Without it there is only one."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        fixed["suite"] = self.status.suite
        family = kind(f"noslip_canary_{name}", meaning, labels=[*fixed, by] if by else [*fixed])
        for label, value in values.items():
            texts = [*fixed.values(), str(label)] if by else fixed.values()
            family.add_metric([visible(text) for text in texts], value)
        return family
