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
from noslip.traces.conventions import Role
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
    own_calls = tree.having("model", outside={"tool", "retriever", "auxiliary"})
    outermost = tree.having("agent", outside={"agent", "model", "tool", "retriever", "auxiliary"})
    latest_first = sorted(own_calls, key=lambda span: span.end, reverse=True)
    sent = next(filter(None, (conventions.messages(span, "input") for span in latest_first)), [])
    reply = next(filter(None, (conventions.messages(span, "output") for span in latest_first)), [])
    asked, answer = _question(outermost, own_calls), _answer(outermost, own_calls)

    with_role = [span for span in tree.spans if tree.roles[span.span_id]]
    own = outermost or own_calls or with_role or tree.spans
    start, end = min(span.start for span in own), max(span.end for span in with_role or own)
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
        chunks=tuple(c for span in tree.having("retriever") for c in conventions.chunks(span)),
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

    def having(self, role: Role, outside: Iterable[Role] = ()) -> list[Span]:
        found = (span for span in self.spans if self.roles[span.span_id] == role)
        return [s for s in found if self._above.get(s.span_id, frozenset()).isdisjoint(outside)]

    def innermost(self, role: Role) -> list[Span]:
        """A framework and the client under it each make a span for the same call."""
        spans = self.having(role)
        wrappers = {self._nearest.get(span.span_id) for span in spans}
        return [span for span in spans if span.span_id not in wrappers]


def _question(outermost: Sequence[Span], own_calls: Sequence[Span]) -> Any:
    for span in (*outermost[:1], *own_calls):
        said = conventions.messages(span, "input")
        if asked := [message for message in said if message["role"] == "user"]:
            return asked[-1]["content"]
        if not said and (given := conventions.value(span, "input")) is not None:
            return given
    return None


def _answer(outermost: Sequence[Span], own_calls: Sequence[Span]) -> Any:
    """What the agent's own span returned, or else the model's last reply."""
    for spans in filter(None, (outermost, own_calls)):
        last = max(spans, key=lambda span: (span.end, span.start))
        # A wrapper may end after the span that holds the reply. An earlier reply is no answer.
        within = (s for s in reversed(spans) if s.start >= last.start and s is not last)
        for span in (last, *within):
            said = conventions.messages(span, "output")
            if spoken := [message for message in said if message["role"] == "assistant"]:
                return spoken[-1]["content"]
            if not said and (given := conventions.value(span, "output")) is not None:
                return given
    return None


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
