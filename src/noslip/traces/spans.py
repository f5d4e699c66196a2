"""One span, in the same shape whichever exporter wrote it."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct


class Event(Struct, frozen=True, omit_defaults=True):
    name: str
    attributes: dict[str, Any] = {}


class Span(Struct, frozen=True, omit_defaults=True):
    """Ids are lower-case hex, and times are nanoseconds since 1970."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    start: int = 0
    end: int = 0
    attributes: dict[str, Any] = {}
    resource: dict[str, Any] = {}
    events: tuple[Event, ...] = ()
    error: str | None = None  # set when the span's status is an error

    def first(self, *names: str) -> Any:
        """The first of these attributes that was recorded. OpenInference marks hidden ones."""
        for name in names:
            if (value := self.attributes.get(name)) is not None and value != "__REDACTED__":
                return value
        return None


def by_trace(spans: Iterable[Span]) -> dict[str, list[Span]]:
    traces: dict[str, list[Span]] = {}
    for span in spans:
        traces.setdefault(span.trace_id, []).append(span)
    return traces
