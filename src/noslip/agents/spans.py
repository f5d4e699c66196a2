"""The spans that an agent makes with the OpenTelemetry SDK, as its sample's trace."""

from typing import Any

from msgspec.structs import replace

from noslip.agents.trial import Trial
from noslip.core.records import plain
from noslip.runtime.call_context import CallContext
from noslip.runtime.libraries import report_spans


def watch_spans() -> None:
    report_spans(_keep)


def _keep(call: CallContext, span: Any, start: int, end: int) -> None:
    if isinstance(call, Trial):
        call.spans.append((span, start, end))


def note_spans(trial: Trial) -> None:
    if trial.spans:
        from noslip.traces.otel import interaction

        trace = interaction(_converted(*watched) for watched in list(trial.spans)).output.trace
        trial.trace.from_spans = replace(trace, messages=())


def _converted(span: Any, start: int, end: int) -> Any:
    from noslip.traces.spans import Event, Span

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
