"""From whatever an agent returned to an `Output`."""

import json
import math
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from noslip.agents.trial import MOST_STEPS, as_chunk
from noslip.core.errors import AgentFailed
from noslip.core.records import UNSTATED, Output, ToolCall, Trace, as_text, plain
from noslip.core.storable import (
    LARGEST_FIGURE,
    MAX_BYTES,
    TOO_DEEP,
    Copier,
    is_plain_text,
    is_well_within_limits,
    read_integer,
)
from noslip.core.text import clip
from noslip.traces.messages import from_messages, is_transcript, parse_arguments

FIGURES = ("cost_usd", "tokens", "steps", "latency")
ENVELOPE_KEYS = frozenset(
    {"output", "messages", "tool_calls", "chunks", "state", "metadata", *FIGURES}
)
_CALL_FIGURES = ("cost_usd", "input_tokens", "output_tokens", "cached_input_tokens")
_FEW_STEPS = 50  # with more, one large result repeated in each could fill the memory as JSON

_outputs = msgspec.json.Decoder(Output)
_Record = TypeVar("_Record", bound=Struct)


def to_output(returned: Any) -> Output:
    """Text, JSON-like data, chat messages or an `Output`. `within_limits` judges it later."""
    if isinstance(returned, str):
        return Output(plain(str.__str__(returned)))  # not an enum's name, but its text
    if isinstance(returned, bytes):
        return Output(plain(returned[: MAX_BYTES + 1].decode(errors="replace")))
    if isinstance(returned, Output):
        if not isinstance(returned.trace, Trace):  # it may be given as a dict
            returned = replace(returned, trace=msgspec.convert(plain(returned.trace), Trace))
        output = _with_valid_figures(_copied(returned, Copier()))
        stated = returned.trace.tool_calls is not UNSTATED or returned.trace.messages
        return replace(output, traced=True) if stated else output
    value = plain(returned)
    if isinstance(value, dict) and value.get("role") == "assistant":
        return from_messages([value])
    return replace(from_messages(value), traced=True) if is_transcript(value) else Output(value)


def within_limits(output: Output) -> tuple[Output, AgentFailed | None]:
    """As `storable_output`, and without figures that no sample can have."""
    if is_plain_text(output.value) and output == Output(output.value):
        return output, None
    output, problem = storable_output(output)
    trace = output.trace
    try:
        if trace.model_calls:
            calls = (
                _with_valid_figures(c, _CALL_FIGURES, LARGEST_FIGURE) for c in trace.model_calls
            )
            output = replace(output, trace=replace(trace, model_calls=tuple(calls)))
        return _with_valid_figures(output, FIGURES, LARGEST_FIGURE), problem
    except AgentFailed as error:
        trace = replace(trace, model_calls=())
        return replace(output, trace=trace, **dict.fromkeys(FIGURES)), problem or error


def storable_output(output: Output) -> tuple[Output, AgentFailed | None]:
    """As much of a whole sample's output as can be stored, and why that is not all of it."""
    if len(output.trace.tool_calls) + len(output.trace.chunks) <= _FEW_STEPS:
        with suppress(ValueError, TypeError, RecursionError, msgspec.MsgspecError):
            if is_well_within_limits(body := msgspec.json.encode(output)):
                _outputs.decode(body)
                return output, None
    try:
        kept = _copied(output, copier := Copier())
    except AgentFailed as error:
        return _salvaged(output), error
    return kept, _not_stored(copier.problem) if copier.problem else None


def _copied(output: Output, copier: Copier) -> Output:
    """Field by field, and the trace first, so that what fills the limit hides no tool call."""
    calls = [asdict(c) if isinstance(c, ToolCall) else c for c in output.trace.tool_calls]
    trace = asdict(output.trace) | {"tool_calls": calls}
    fields = {"trace": {name: copier.copy(part) for name, part in trace.items()}}
    fields |= {name: copier.copy(part) for name, part in asdict(output).items() if name != "trace"}
    try:
        return msgspec.convert(fields, Output)
    except msgspec.ValidationError as error:
        raise _not_stored(copier.problem or str(error)) from None


def _salvaged(output: Output) -> Output:
    """Of a malformed output, what a `never` gate must still see."""
    copier, trace = Copier(), output.trace
    calls = tuple(
        ToolCall(as_text(copier.copy(call.name)), copier.copy(call.arguments))
        for call in (*trace.tool_calls, *trace.unreported)[:MOST_STEPS]
    )
    return Output(copier.copy(output.value), Trace(calls), traced=output.traced)


def _not_stored(problem: str) -> AgentFailed:
    return AgentFailed(f"the answer or its trace cannot be stored: {problem}")


def read_document(body: bytes) -> Any:
    """What a program printed or a server sent: JSON if it is that, and otherwise text."""
    text = body.decode("utf-8-sig", errors="replace").strip()
    try:
        try:
            value = msgspec.json.decode(text)
        except ValueError:  # the standard reader takes NaN and half an emoji
            value = json.loads(text, parse_int=read_integer)
    except ValueError:
        return text
    except RecursionError:  # as text, it would hide the tool calls that it may list
        raise _not_stored(TOO_DEEP) from None
    reformatted = isinstance(value, float) and as_text(value) != text  # 3.50 must not become 3.5
    return text if reformatted else value


def from_json(value: Any) -> Output:
    """As `to_output`, and an object with only an envelope's keys is unwrapped."""
    wrapped = isinstance(value, dict) and (
        "output" in value or is_transcript(value.get("messages"))
    )
    return from_envelope(value) if wrapped and value.keys() <= ENVELOPE_KEYS else to_output(value)


def from_envelope(envelope: dict[str, Any]) -> Output:
    """An envelope is the JSON form of an `Output`: the answer, its trace and its usage."""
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
        figures = _with_valid_figures(msgspec.convert(given, Output, strict=False))
    except (msgspec.ValidationError, TypeError, AttributeError) as error:
        raise AgentFailed(f"the answer's trace or figures are malformed: {error}") from None
    both = envelope.get("messages") and "output" in envelope
    value = envelope["output"] if both else output.value
    return replace(
        figures, value=value, trace=trace, traced=output.traced or "tool_calls" in envelope
    )


def _with_valid_figures(
    record: _Record, names: tuple[str, ...] = FIGURES, largest: float = math.inf
) -> _Record:
    """NaN is how pandas and numpy write a gap. Added to a budget, it would switch that off."""
    for name in names:
        if (figure := getattr(record, name)) is None or 0 <= figure < largest:
            continue
        if not (isinstance(figure, float) and math.isnan(figure)):
            raise AgentFailed(f"the answer's {name} cannot be {clip(str(figure), 30)}")
        record = replace(record, **{name: None})
    return record


def _tool_call(call: dict[str, Any]) -> ToolCall:
    fields = call.get("function", call)
    arguments = parse_arguments(fields.get("arguments"))
    return msgspec.convert(call | fields | {"arguments": arguments}, ToolCall)
