"""From whatever an agent returned to an `Output`."""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from noslip.agents.trial import as_chunk
from noslip.errors import AgentFailed
from noslip.providers.wire.events import loads
from noslip.records import NO_TRACE, Output, ToolCall, Trace, as_text, plain
from noslip.traces.messages import from_messages, is_transcript, parse_arguments

FIGURES = ("cost_usd", "tokens", "steps", "latency")
ENVELOPE_KEYS = frozenset(
    {"output", "messages", "tool_calls", "chunks", "state", "metadata", *FIGURES}
)


def to_output(returned: Any) -> Output:
    """Text, JSON-like data, chat messages or an `Output`."""
    if isinstance(returned, str):
        return Output(returned)
    if isinstance(returned, bytes):
        return Output(returned.decode(errors="replace"))
    try:
        if isinstance(returned, Output):
            output = _with_sound_figures(msgspec.convert(plain(returned), Output))
            return output if returned.trace is NO_TRACE else replace(output, traced=True)
        value = plain(returned)
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise AgentFailed(f"the agent's answer cannot be stored as JSON: {error}") from None
    if isinstance(value, dict) and value.get("role") == "assistant":
        return from_messages([value])
    return replace(from_messages(value), traced=True) if is_transcript(value) else Output(value)


def read_document(body: bytes) -> Any:
    """What a program printed or a server sent: JSON if it is that, and otherwise text."""
    text = body.decode("utf-8-sig", errors="replace").strip()
    try:
        value = loads(text.encode())
    except (ValueError, RecursionError):
        return text
    respelt = isinstance(value, float) and as_text(value) != text  # 3.50 must not become 3.5
    return text if respelt else value


def from_json(value: Any) -> Output:
    """As `to_output`, and an object with only an envelope's keys is unwrapped."""
    wrapped = isinstance(value, dict) and (
        "output" in value or is_transcript(value.get("messages"))
    )
    return from_envelope(value) if wrapped and value.keys() <= ENVELOPE_KEYS else to_output(value)


def from_envelope(envelope: dict[str, Any]) -> Output:
    """An answer beside its trace and figures: how a program or a file gives an `Output`."""
    try:
        output = to_output(envelope.get("messages") or envelope.get("output"))
        trace = Trace(
            tool_calls=tuple(map(_tool_call, envelope.get("tool_calls") or ()))
            or output.trace.tool_calls,
            chunks=tuple(map(as_chunk, envelope.get("chunks") or ())),
            messages=output.trace.messages,
            state=envelope.get("state"),
        )
        given = {k: envelope[k] for k in (*FIGURES, "metadata") if envelope.get(k) is not None}
        figures = _with_sound_figures(msgspec.convert(given, Output, strict=False))
    except (msgspec.ValidationError, TypeError, AttributeError) as error:
        raise AgentFailed(f"the answer's trace or figures are malformed: {error}") from None
    both = envelope.get("messages") and "output" in envelope
    value = envelope["output"] if both else output.value
    return replace(
        figures, value=value, trace=trace, traced=output.traced or "tool_calls" in envelope
    )


def _with_sound_figures(output: Output) -> Output:
    """NaN is how pandas and numpy write a gap. Added to a budget, it would switch that off."""
    for name in FIGURES:
        if (figure := getattr(output, name)) is None or 0 <= figure < math.inf:
            continue
        if not math.isnan(figure):
            raise AgentFailed(f"the answer's {name} cannot be {figure}")
        output = replace(output, **{name: None})
    return output


def _tool_call(call: dict[str, Any]) -> ToolCall:
    fields = call.get("function", call)
    arguments = parse_arguments(fields.get("arguments"))
    return msgspec.convert(call | fields | {"arguments": arguments}, ToolCall)
