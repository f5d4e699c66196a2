"""Spans in one shape, from OTLP (JSON or protobuf), Tempo, Jaeger or the Python SDK's JSON."""

import base64
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from noslip.core.errors import NoslipError
from noslip.traces.documents import maybe_json

_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]{1,32})")
_OTLP_ERROR = 2
_BATCHES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")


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


def is_export(document: Any) -> bool:
    """Whether this JSON value is meant as spans, well-formed or not."""
    if isinstance(document, list) and document:
        document = maybe_json(document[0])
    match document:
        case {"input": _} | {"output": _}:
            return False
        case {"context": {"span_id": _}} | {"data": [{"spans": _}, *_] | []} | {"spans": list()}:
            return True
    return isinstance(document, dict) and any(key in document for key in _BATCHES)


def spans_from_json(document: Any) -> list[Span]:
    try:
        return list(_any_format(document))
    except KeyError as error:
        raise NoslipError(f"a span or an attribute has no {error}.") from None
    except (TypeError, AttributeError):
        raise NoslipError("the spans are not laid out as in an OTLP or Jaeger export.") from None
    except (ValueError, OverflowError) as error:
        raise NoslipError(f"a span is malformed: {str(error)[:200]}.") from None


def spans_from_protobuf(body: bytes) -> list[Span]:
    """Raises ImportError without the `otel` extra."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    try:
        return [
            Span(
                *_ids(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                span.name,
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                _proto_pairs(span.attributes),
                resource,
                tuple(Event(event.name, _proto_pairs(event.attributes)) for event in span.events),
                span.status.message or "error" if span.status.code == _OTLP_ERROR else None,
            )
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans
            for resource in [_proto_pairs(batch.resource.attributes)]
            for scope in batch.scope_spans
            for span in scope.spans
        ]
    except (DecodeError, ValueError) as error:
        raise NoslipError(f"this is not an OTLP trace request ({error}).") from None


def nanoseconds(time: Any) -> int:
    """From a count of nanoseconds, or an ISO 8601 time, which is UTC unless it says otherwise."""
    if isinstance(time, str) and not time.isdigit():
        moment = datetime.fromisoformat(time)
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6) * 1000
    if not 0 <= (count := int(time or 0)) < 2**64:
        raise ValueError(f"{time} is not a time")
    return count


def _any_format(document: Any) -> Iterator[Span]:
    if isinstance(document, list):
        for item in document:
            if isinstance(item := maybe_json(item), list):
                raise TypeError
            yield from _any_format(item)
    elif any(key in document for key in _BATCHES):
        for batch in _listed(document, *_BATCHES):
            resource = _otlp_pairs((batch.get("resource") or {}).get("attributes"))
            for scope in _listed(batch, *_SCOPES):
                yield from (_otlp_span(span, resource) for span in _listed(scope, "spans"))
    elif "context" in document:
        yield _sdk_span(document)
    elif "processes" in document or "traceID" in document:
        processes = document.get("processes") or {}
        yield from (_jaeger_span(span, processes) for span in _listed(document, "spans"))
    elif "data" in document or "spans" in document:
        yield from _any_format(_listed(document, "data", "spans"))
    else:
        raise TypeError


def _listed(parent: dict[str, Any], *names: str) -> list[Any]:
    items: Any = next((parent[name] for name in names if parent.get(name) is not None), [])
    if not isinstance(items, list):
        raise TypeError
    return items


def _id(given: Any, digits: int) -> str | None:
    """OTLP writes ids in hex, protobuf's generic JSON in base64, and the SDK as numbers."""
    if not given:
        return None
    if isinstance(given, int):
        given = f"{given:x}"
    elif given.endswith("="):
        given = base64.b64decode(given).hex()
    if not (match := _HEX.fullmatch(given)):
        raise ValueError(f'"{given[:40]}" is not a hexadecimal id')
    return match[1].lower().zfill(digits) if match[1].strip("0") else None


def _ids(trace: Any, span: Any, parent: Any) -> tuple[str, str, str | None]:
    trace_id, span_id = _id(trace, 32), _id(span, 16)
    if trace_id is None or span_id is None:
        raise ValueError("a trace id or span id is empty")
    return trace_id, span_id, _id(parent, 16)


def _otlp_span(span: dict[str, Any], resource: dict[str, Any]) -> Span:
    def field(camel: str, snake: str) -> Any:
        return span.get(camel, span.get(snake))

    parent, status = field("parentSpanId", "parent_span_id"), span.get("status") or {}
    failed = status.get("code") in (_OTLP_ERROR, "STATUS_CODE_ERROR")
    return Span(
        *_ids(field("traceId", "trace_id"), field("spanId", "span_id"), parent),
        str(span.get("name", "")),
        nanoseconds(field("startTimeUnixNano", "start_time_unix_nano")),
        nanoseconds(field("endTimeUnixNano", "end_time_unix_nano")),
        _otlp_pairs(span.get("attributes")),
        resource,
        tuple(
            Event(str(event.get("name", "")), _otlp_pairs(event.get("attributes")))
            for event in _listed(span, "events")
        ),
        str(status.get("message") or "error") if failed else None,
    )


def _otlp_pairs(pairs: Any) -> dict[str, Any]:
    return {str(pair["key"]): _otlp_value(pair.get("value")) for pair in pairs or ()}


def _otlp_value(wrapped: Any) -> Any:
    for kind, value in (wrapped or {}).items():
        if kind.startswith("array"):
            return [_otlp_value(item) for item in _listed(value, "values")]
        if kind.startswith("kvlist"):
            return _otlp_pairs(value.get("values"))
        if kind.startswith("int"):
            return int(value)
        return float(value) if kind.startswith("double") else value
    return None


def _proto_pairs(pairs: Any) -> dict[str, Any]:
    return {pair.key: _proto_value(pair.value) for pair in pairs}


def _proto_value(wrapped: Any) -> Any:
    match kind := wrapped.WhichOneof("value"):
        case "array_value":
            return [_proto_value(item) for item in wrapped.array_value.values]
        case "kvlist_value":
            return _proto_pairs(wrapped.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(wrapped.bytes_value).decode()
    return kind and getattr(wrapped, kind)


def _jaeger_span(span: dict[str, Any], processes: dict[str, Any]) -> Span:
    process = span.get("process") or processes.get(span.get("processID", "")) or {}
    references = _listed(span, "references")
    parents = (r["spanID"] for r in references if r.get("traceID") == span["traceID"])
    tags, start = _tags(span.get("tags")), nanoseconds(int(span.get("startTime", 0)) * 1000)
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    logs = (_tags(log.get("fields")) for log in _listed(span, "logs"))
    return Span(
        *_ids(span["traceID"], span["spanID"], next(parents, span.get("parentSpanID"))),
        str(span.get("operationName", "")),
        start,
        nanoseconds(start + int(span.get("duration", 0)) * 1000),
        tags,
        {"service.name": process.get("serviceName"), **_tags(process.get("tags"))},
        tuple(Event(str(fields.pop("event", "")), fields) for fields in logs),
        str(tags.get("otel.status_description") or "error") if failed else None,
    )


def _tags(tags: Any) -> dict[str, Any]:
    return {str(tag["key"]): tag.get("value") for tag in tags or ()}


def _sdk_span(span: dict[str, Any]) -> Span:
    status = span.get("status") or {}
    failed = str(status.get("status_code")).lower() == "error"
    parent = span.get("parent_id") or (span.get("parent") or {}).get("span_id")
    return Span(
        *_ids(span["context"]["trace_id"], span["context"]["span_id"], parent),
        str(span.get("name", "")),
        nanoseconds(span.get("start_time")),
        nanoseconds(span.get("end_time")),
        _attributes(span),
        _attributes(span.get("resource") or {}),
        tuple(Event(str(e.get("name", "")), _attributes(e)) for e in _listed(span, "events")),
        str(status.get("description") or "error") if failed else None,
    )


def _attributes(owner: dict[str, Any]) -> dict[str, Any]:
    return {**(owner.get("attributes") or {})}
