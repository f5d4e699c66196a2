"""Exported traces as inputs, answers and tool calls."""

import json
import random
from contextlib import suppress

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from noslip.canary.sources import turn_from_row
from noslip.core.errors import NoslipError
from noslip.core.records import Chunk, ModelCall, ToolCall, to_json
from noslip.datasets.row import Row
from noslip.traces.documents import documents
from noslip.traces.otel import interaction, read_spans
from noslip.traces.spans import Event, Span, by_trace, spans_from_json, spans_from_protobuf
from support.traffic import chat, export

YEAR = "Find what year it is in the America/New_York timezone"
CLOCK = [("get_current_time", {"timezone": "America/New_York"}), ("write_file", {"text": "2025"})]
HELM = [("helm_list_releases", {})]


@pytest.mark.parametrize(
    ("name", "asked", "answer", "calls", "model_calls"),
    [
        ("LANGCHAIN_trace", YEAR, '{\n  "steps": [', CLOCK, 4),
        ("OPENAI_trace", YEAR, '{"steps": [{"number": 1', CLOCK, 3),
        ("helm", "list all Helm releases", "There are two Helm releases installed", HELM, 2),
        ("tempo_export_with_batches", "list all helm", "There are two Helm releases curr", HELM, 2),
        (
            "openinference_OPENAI",
            "what's a good brewery near Aspinwall PA?",
            "I have written the information",
            [
                ("search_web", {"query": "brewery near Aspinwall PA"}),
                ("write_file", {"path": "/projects/hi.txt"}),
            ],
            3,
        ),
    ],
)
def test_real_exports(public_data, name, asked, answer, calls, model_calls):
    (spans,) = by_trace(read_spans(public_data / "traces" / "otel" / f"{name}.json")).values()
    found = interaction(spans)
    assert found.input.startswith(asked)
    assert found.output.value.startswith(answer)
    for call, (tool, arguments) in zip(found.output.trace.tool_calls, calls, strict=True):
        assert call.name == tool
        assert arguments.items() <= call.arguments.items()
        assert call.result is not None
    assert len(found.output.trace.model_calls) == model_calls
    assert interaction(random.Random(0).sample(spans * 2, 2 * len(spans))) == found


def message(role, *parts):
    return {"role": role, "parts": list(parts)}


def text(content):
    return {"type": "text", "content": content}


@pytest.fixture(scope="module")
def recorded():
    """One turn with a tool call, as the SDK records it."""
    provider, memory = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    tracer = provider.get_tracer("test")
    history = [message("user", text("Hello")), message("assistant", text("Hi"))]
    asked = [*history, message("user", text("Weather in Łódź?"))]
    call = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Łódź"}}
    result = message("tool", {"type": "tool_call_response", "id": "c1", "response": "rain"})
    thought = {"type": "reasoning", "content": "It said rain."}

    def model(sent, *parts):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "m",
            "gen_ai.response.finish_reasons": ["stop"],
            "gen_ai.usage.input_tokens": 20,
            "gen_ai.usage.cache_read.input_tokens": 5,
            "gen_ai.input.messages": json.dumps(sent),
            "gen_ai.output.messages": json.dumps([message("assistant", *parts)]),
        }
        tracer.start_span("chat m", attributes=attributes).end()

    with tracer.start_as_current_span("POST", attributes={"gen_ai.conversation.id": "talk"}):
        model(asked, call)
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "c1"}
        with tracer.start_as_current_span("execute_tool weather", attributes=tool):
            model([message("user", text("Parse this forecast"))], text("inner"))
        model([*asked, message("assistant", call), result], thought, text("It rains."))
    return memory.get_finished_spans()


@pytest.mark.parametrize("form", ["protobuf", "protobuf as JSON", "console", "lines with a BOM"])
def test_each_form_of_the_sdks_spans_reads_alike(recorded, tmp_path, form):
    request, path = encode_spans(recorded), tmp_path / "spans.json"
    written = {
        "protobuf as JSON": json.dumps(MessageToDict(request), indent=1),
        "console": "".join(span.to_json() + "\n" for span in recorded),
        "lines with a BOM": "\ufeff" + "\r\n\r\n".join(s.to_json(indent=None) for s in recorded),
    }
    path.write_bytes(written.get(form, "").encode())
    spans = (
        read_spans(path) if form in written else spans_from_protobuf(request.SerializeToString())
    )
    found = interaction(spans)
    assert (found.input, found.output.value) == ("Weather in Łódź?", "It rains.")
    assert found.output.trace.tool_calls == (ToolCall("weather", {"city": "Łódź"}, "rain"),)
    assert found.output.trace.model_calls == (ModelCall("m", 20, 0, 5),) * 3
    assert found.conversation_id == "talk"
    assert found.trace_id == f"{recorded[0].context.trace_id:032x}"


def made(number, kind, parent=None, error=None, **attributes):
    named = {name.replace("__", "."): value for name, value in attributes.items()}
    named["openinference.span.kind"] = kind
    return Span("t", str(number), parent, "", number, 100 - number, named, error=error)


def test_openinference_lists_keep_their_order_and_the_agents_own_answer_wins():
    passages = {f"retrieval.documents.{i}.document.content": f"p{i}" for i in range(12)}
    found = interaction(
        [
            made(1, "CHAIN", input__value="Why?", output__value="Because.", session__id="s"),
            made(2, "RETRIEVER", "1", **passages),
            made(3, "LLM", "1", input__value="a long prompt", output__value="a draft"),
        ]
    )
    assert (found.input, found.output.value, found.conversation_id) == ("Why?", "Because.", "s")
    assert found.output.trace.chunks == tuple(Chunk(f"p{i}") for i in range(12))


def test_a_model_span_alone_may_hold_plain_text():
    found = interaction([made(1, "LLM", input__value="Why?", output__value="Because.")])
    assert (found.input, found.output.value) == ("Why?", "Because.")


def test_what_was_not_recorded_is_not_empty():
    hidden = {"input__value": "__REDACTED__", "output__value": "__REDACTED__"}
    found = interaction([made(1, "AGENT", **hidden), made(2, "TOOL", "1", tool__name="pay")])
    assert (found.input, found.output.value) == (None, None)
    assert found.output.trace.tool_calls == (ToolCall("pay", None),)


def test_an_earlier_reply_never_stands_in_for_a_last_one_that_is_missing():
    early = Span("t", "1", None, "", 1, 2, {"llm.model_name": "m", "gen_ai.completion": "Wait."})
    assert (
        interaction([early, Span("t", "2", None, "", 3, 4, {"llm.model_name": "m"})]).output.value
        is None
    )


def test_only_the_agents_own_error_is_a_crash():
    tool = made(2, "TOOL", "1", "timeout", tool__name="pay")
    assert interaction([made(1, "AGENT", output__value="Later."), tool]).error is None
    assert interaction([made(1, "AGENT", error="KeyError"), tool]).error == "KeyError"
    assert not interaction([Span("t", "1", name="GET /healthz")]).is_agent


def test_an_operation_of_any_name_may_hold_the_answer():
    spans = spans_from_json(export([chat(0, "Yes.", **{"gen_ai.operation.name": "respond"})]))
    assert interaction(spans).output.value == "Yes."


def test_messages_as_events():
    events = (
        Event("gen_ai.user.message", {"content": "Hi"}),
        Event("gen_ai.choice", {"message": '{"content": "Hello"}'}),
    )
    found = interaction([Span("t", "1", attributes={"gen_ai.request.model": "m"}, events=events)])
    assert (found.input, found.output.value) == ("Hi", "Hello")


WORDS = """role content parts type text tool_calls function name arguments id message messages
    user assistant tool tool_call tool_call_response function_call choices data spans context
    resourceSpans traceID processes key value arrayValue values intValue output error 0 1"""
words = st.sampled_from(WORDS.split())
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | words
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=10,
)
JAEGER = {
    "traceID": "a",
    "processes": {"p": {"serviceName": "s", "tags": [{"key": "k", "value": 1}]}},
    "spans": [
        {
            "traceID": "a",
            "spanID": "b",
            "processID": "p",
            "startTime": 1,
            "duration": 1,
            "references": [{"traceID": "a", "spanID": "c"}],
            "logs": [{"fields": [{"key": "event", "value": "gen_ai.choice"}]}],
        }
    ],
}
SDK = {"context": {"trace_id": 1, "span_id": 2}, "start_time": "2026-01-01", "attributes": {}}
ROW = {
    "input": "Hi",
    "timestamp": 1.5,
    "tool_calls": [{"name": "f", "arguments": "{}"}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant"},
    ],
    "output": "Hello",
    "metadata": {},
}


def damaged(data, value):
    """The value with one part, at any depth, replaced by anything."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 7)) == 7:
        return data.draw(values)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = damaged(data, value[key])
    return copy


@settings(max_examples=150)
@given(st.data(), st.sampled_from([export([chat(0)]), JAEGER, SDK]))
def test_any_json_gives_spans_or_a_clear_error(data, sound):
    with suppress(NoslipError):
        for spans in by_trace(spans_from_json(damaged(data, sound))).values():
            assert to_json(interaction(spans))


@settings(max_examples=100)
@given(st.data())
def test_any_row_gives_a_turn_or_a_clear_error(data):
    row = damaged(data, ROW)
    with suppress(NoslipError):
        assert to_json(turn_from_row(Row("log", 1, row if isinstance(row, dict) else {}), {}))


NAMES = """gen_ai.input.messages gen_ai.output.messages gen_ai.output input.value output.value
    gen_ai.prompt.0.role gen_ai.prompt.0 gen_ai.completion.0.tool_calls
    llm.output_messages.0.message
    gen_ai.usage.input_tokens gen_ai.retrieval.documents gen_ai.tool.name session.id"""
attributes = st.dictionaries(
    st.sampled_from(NAMES.split()), values | values.map(json.dumps), max_size=3
)
kinds = st.sampled_from(["LLM", "TOOL", "AGENT", "RETRIEVER"])


@settings(max_examples=100)
@given(st.lists(st.tuples(kinds, st.sampled_from([None, "0", "1", "2"]), attributes), max_size=3))
def test_any_attributes_and_any_parents_give_an_interaction(drawn):
    spans = [made(i, kind, parent, **given) for i, (kind, parent, given) in enumerate(drawn)]
    assert to_json(interaction(spans)) == to_json(interaction(reversed(spans)))


@given(st.data())
def test_any_bytes_give_spans_or_a_clear_error(recorded, data):
    body = bytearray(encode_spans(recorded[-1:]).SerializeToString())
    place = data.draw(st.integers(0, len(body)))
    body[place : place + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    with suppress(NoslipError):
        assert all(len(span.trace_id) == 32 for span in spans_from_protobuf(bytes(body)))


@given(st.text('{}[]",:1e \n\\u', max_size=30))
def test_any_text_gives_documents_or_names_a_line(written):
    try:
        assert all(line >= 1 for line, _ in documents(written.splitlines(True), "file"))
    except NoslipError as error:
        assert str(error).startswith("file, line ")
