"""The spans that an agent makes with the OpenTelemetry SDK, as its sample's trace.

Spans are watched where they start and end, so no tracer provider is set or changed: the agent's
own, global or not, exports what it always did.
"""

import sys
import time
from functools import cache, wraps
from typing import Any

from msgspec.structs import replace

from noslip.agents.trial import Trial, current_trial
from noslip.core.records import plain

_SDK = "opentelemetry.sdk.trace"


def watch_spans() -> None:
    if hasattr(sys.modules.get(_SDK), "Span"):
        _install()


@cache
def _install() -> None:
    span_class = sys.modules[_SDK].Span
    start, end = span_class.start, span_class.end

    # Times are our own, since a frozen clock would leave the steps in no order.
    @wraps(start)
    def started(span: Any, *args: Any, **kwargs: Any) -> Any:
        if trial := current_trial():
            span._noslip_start = trial, time.perf_counter_ns()
        return start(span, *args, **kwargs)

    @wraps(end)
    def ended(span: Any, *args: Any, **kwargs: Any) -> Any:
        trial, since = vars(span).pop("_noslip_start", (None, 0))
        if trial:
            trial.spans.append((span, since, time.perf_counter_ns()))
        return end(span, *args, **kwargs)

    span_class.start, span_class.end = started, ended


def note_spans(trial: Trial) -> None:
    if trial.spans:
        from noslip.traces.otel import interaction

        trace = interaction(_converted(*watched) for watched in list(trial.spans)).output.trace
        trial.trace.from_spans = replace(trace, messages=())


def _converted(span: Any, start: int, end: int) -> Any:
    from noslip.traces.otel import Event, Span

    failed = not span.status.is_ok
    return Span(
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_id=f"{span.parent.span_id:016x}" if span.parent else None,
        name=span.name,
        start=start,
        end=end,
        attributes=_listed(span.attributes),
        events=tuple(Event(name=e.name, attributes=_listed(e.attributes)) for e in span.events),
        error=(span.status.description or "error") if failed else None,
    )


def _listed(attributes: Any) -> dict[str, Any]:
    pairs = (attributes or {}).items()
    return {k: list(v) if isinstance(v, tuple) else plain(v) for k, v in pairs}
