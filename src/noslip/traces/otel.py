"""OpenTelemetry traces, as what the agent was asked and what it did."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from noslip.core.errors import LocatedError, NoslipError
from noslip.core.files import reading, shown
from noslip.core.records import Output, ToolCall, Trace, as_text
from noslip.traces import conventions
from noslip.traces.conventions import Role, Side
from noslip.traces.documents import documents, maybe_json
from noslip.traces.messages import Message
from noslip.traces.spans import Span, spans_from_json

_CONVERSATION = ("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id")


class Interaction(Struct, frozen=True, omit_defaults=True):
    """One turn. `input` and `output.value` are None when the trace did not record them."""

    input: Any = None
    output: Output = Output()
    conversation_id: str | None = None
    trace_id: str = ""
    start: int = 0  # nanoseconds since 1970
    error: str | None = None  # the agent itself failed, not just a step of it
    attributes: dict[str, Any] = {}  # of the spans and their resources; the agent's own win
    is_agent: bool = True  # False for a trace without a model, tool or agent span


def read_spans(path: Path) -> Iterator[Span]:
    """The spans of an OTLP, Tempo or Jaeger export, or those that the Python SDK printed."""
    with reading(path) as file:
        for line, document in documents(file, shown(path)):
            try:
                yield from spans_from_json(document)
            except NoslipError as error:
                raise LocatedError(f"{shown(path)}, line {line}: {error}") from None


def interaction(spans: Iterable[Span]) -> Interaction:
    """The spans of one trace, in any order. One that is given twice counts once."""
    tree = _SpanTree(spans)
    if not tree.spans:
        return Interaction(is_agent=False)
    # A model call inside a tool or a guardrail is not the agent's own.
    own_calls = tree.of_role("model", outside={"tool", "retriever", "auxiliary"})
    outermost = tree.of_role("agent", outside={"agent", "model", "tool", "retriever", "auxiliary"})
    latest_first = sorted(own_calls, key=lambda span: span.end, reverse=True)
    sent = next(filter(None, (conventions.messages(span, "input") for span in latest_first)), [])
    reply = next(filter(None, (conventions.messages(span, "output") for span in latest_first)), [])
    asked = _first_content([*outermost[:1], *own_calls], "input")
    answer = _first_content([*_last_to_end(outermost), *_last_to_end(own_calls)], "output")

    known = [span for span in tree.spans if tree.roles[span.span_id]]
    own = outermost or own_calls or known or tree.spans
    start, end = min(span.start for span in own), max(span.end for span in known or own)
    last = max(own, key=lambda span: span.end)
    root_error = next((span.error for span in tree.spans if span.parent_id is None), None)
    attributes: dict[str, Any] = {}
    for span in reversed([*own_calls[:1], *outermost, *tree.spans]):
        attributes |= span.resource
        attributes |= span.attributes
    metered = tree.innermost("model")
    transcript = [*sent, *reply]
    trace = Trace(
        tool_calls=_tool_calls(tree, metered, own_calls, transcript),
        chunks=tuple(c for s in tree.of_role("retriever") for c in conventions.chunks(s)),
        model_calls=tuple(map(conventions.model_call, metered)),
        messages=tuple(transcript),
    )
    conversation = next(filter(None, (as_text(attributes.get(k)) for k in _CONVERSATION)), None)
    seconds = (end - start) / 1e9 if end > start > 0 else None
    return Interaction(
        asked,
        Output(answer, trace, latency=seconds, traced=bool(trace.model_calls)),
        conversation,
        tree.spans[0].trace_id,
        start,
        last.error or (root_error if answer is None else None),
        attributes,
        bool(outermost or own_calls or trace.tool_calls),
    )


class _SpanTree:
    """Spans in the order that they started, each with the roles of those above it."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._by_id = {span.span_id: span for span in spans}
        self.spans = sorted(self._by_id.values(), key=lambda s: (s.start, -s.end, s.span_id))
        self.roles = {span.span_id: conventions.role(span) for span in self.spans}
        children: dict[str | None, list[Span]] = {}
        for span in self.spans:
            parent = span.parent_id if span.parent_id in self._by_id else None
            children.setdefault(parent, []).append(span)
        self._above: dict[str, frozenset[Role | None]] = {}
        self._nearest: dict[str, str | None] = {}  # the closest span above that has a role
        pending = list(children.get(None, ()))
        while pending:
            key = pending.pop().span_id
            above = self._above.get(key, frozenset()) | {self.roles[key]}
            for child in children.get(key, ()):
                self._above[child.span_id] = above
                self._nearest[child.span_id] = key if self.roles[key] else self._nearest.get(key)
                pending.append(child)

    def of_role(self, role: Role, outside: Iterable[Role] = ()) -> list[Span]:
        found = (span for span in self.spans if self.roles[span.span_id] == role)
        return [s for s in found if self._above.get(s.span_id, frozenset()).isdisjoint(outside)]

    def innermost(self, role: Role) -> list[Span]:
        """A framework and the client under it each make a span for the same call."""
        spans = self.of_role(role)
        wrappers = {self._nearest.get(span.span_id) for span in spans}
        return [span for span in spans if span.span_id not in wrappers]


def _first_content(spans: Iterable[Span], side: Side) -> Any:
    """The question or the answer, from the first of these spans that recorded one."""
    author = "user" if side == "input" else "assistant"
    for span in spans:
        messages = conventions.messages(span, side)
        if written := [message for message in messages if message["role"] == author]:
            return written[-1]["content"]
        if not messages and (given := conventions.value(span, side)) is not None:
            return given
    return None


def _last_to_end(spans: Sequence[Span]) -> list[Span]:
    """The last span to end, then those inside it: it may only wrap the one with the reply."""
    if not spans:
        return []
    last = max(spans, key=lambda span: (span.end, span.start))
    return [last, *(s for s in reversed(spans) if s.start >= last.start and s is not last)]


def _tool_calls(
    tree: _SpanTree,
    metered: Sequence[Span],
    own_calls: Sequence[Span],
    transcript: Sequence[Message],
) -> tuple[ToolCall, ...]:
    """A call may show in the model's reply, as a span, or both. It counts once."""
    results = {m["tool_call_id"]: m["content"] for m in transcript if m["role"] == "tool"}
    results.pop(None, None)
    own = {span.span_id for span in own_calls}
    requests: dict[str, list[tuple[int, str | None, ToolCall]]] = {}
    for span in (span for span in metered if span.span_id in own):
        for message in conventions.messages(span, "output"):
            for given in message.get("tool_calls", ()):
                name, arguments = given["function"]["name"], given["function"]["arguments"]
                call = ToolCall(name, arguments, maybe_json(results.get(given["id"])))
                requests.setdefault(name, []).append((span.end, given["id"], call))
    timed: list[tuple[int, ToolCall]] = []
    for span in tree.innermost("tool"):
        call_id, call = conventions.tool_call(span)
        if waiting := requests.get(call.name):
            same = (i for i, request in enumerate(waiting) if call_id in (None, request[1]))
            asked = waiting.pop(next(same, 0))[2]
            call = replace(
                call,
                arguments=asked.arguments if call.arguments is None else call.arguments,
                result=asked.result if call.result is None else call.result,
            )
        timed.append((span.start, call))
    timed += [(time, call) for waiting in requests.values() for time, _, call in waiting]
    return tuple(call for _, call in sorted(timed, key=lambda pair: pair[0]))
