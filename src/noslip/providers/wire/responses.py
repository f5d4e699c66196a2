"""OpenAI's Responses."""

from collections.abc import Iterator
from typing import Any

from noslip.core.records import as_text, plain
from noslip.providers.chat import ChatRequest, Decoded, ToolRequest, Usage
from noslip.providers.wire.events import without_thinking
from noslip.traces.messages import parse_arguments

Json = dict[str, Any]
_UNFINISHED = ("incomplete", "queued", "in_progress")


def encode(request: ChatRequest) -> Json:
    body: Json = {"input": [item for message in request.messages for item in _items(message)]}
    if request.tools:  # strict is the default here, and refuses most schemas as people write them
        body["tools"] = [{"type": "function", "strict": False} | plain(t) for t in request.tools]
    if request.schema:
        shape = {"type": "json_schema", "name": "answer", "schema": request.schema, "strict": False}
        body["text"] = {"format": shape}
    return body


def _items(message: Json) -> Iterator[Json]:
    if message.get("native"):
        yield from message["native"]
    elif message["role"] == "tool":
        output = as_text(message["content"])
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
    else:
        if message.get("content") or not message.get("tool_calls"):
            yield {"role": message["role"], "content": message.get("content") or ""}
        for call in message.get("tool_calls") or ():
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def decode(body: Json) -> Decoded:
    if body.get("status") in ("failed", "cancelled"):
        raise ValueError("the generation failed")
    items, usage = body["output"], body.get("usage")
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    if usage:
        details = usage.get("input_tokens_details") or {}
        usage = Usage(
            int(usage.get("input_tokens") or 0),
            int(usage.get("output_tokens") or 0),
            int(details.get("cached_tokens") or 0),
            int(details.get("cache_write_tokens") or 0),
        )
    reason = (body.get("incomplete_details") or {}).get("reason")
    cut_off, filtered = reason == "max_output_tokens", reason == "content_filter"
    stopped = body["status"] if body.get("status") in _UNFINISHED else None
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    return Decoded(
        model=str(body.get("model") or ""),
        usage=usage or None,
        text=without_thinking("".join(p["text"] for p in parts if p["type"] == "output_text")),
        tool_requests=tuple(
            ToolRequest(item["call_id"], item["name"], parse_arguments(item["arguments"]))
            for item in items
            if item["type"] == "function_call"
        ),
        refusal=refusal or ("content filter" if filtered else None),
        cut_off=cut_off,
        unfinished=None if cut_off or filtered else reason or stopped,
        native=items,
    )


def assemble(events: list[Json]) -> Json:
    endings = ("response.completed", "response.incomplete")
    return dict([event for event in events if event.get("type") in endings][-1]["response"])
