"""OpenAI's Chat Completions, which most other servers speak too."""

from typing import Any

from noslip.core.records import plain
from noslip.providers.chat import ChatRequest, Decoded, ToolRequest, Usage
from noslip.providers.wire.events import event_data, split_events, without_thinking
from noslip.traces.messages import message_text, parse_arguments

Json = dict[str, Any]
_FOREIGN_KEYS = ("native", "is_error")  # of a message, for the other formats


def encode(request: ChatRequest) -> Json:
    messages = [{k: v for k, v in m.items() if k not in _FOREIGN_KEYS} for m in request.messages]
    body: Json = {"messages": messages}
    if request.tools:
        body["tools"] = [{"type": "function", "function": plain(tool)} for tool in request.tools]
    if request.schema:
        schema = {"name": "answer", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def decode(body: Json) -> Decoded:
    choice = body["choices"][0]
    message, usage = choice["message"], body.get("usage")
    if choice.get("finish_reason") in ("error", "insufficient_system_resource"):  # DeepSeek's
        raise ValueError("the generation failed")
    if usage:
        details = usage.get("prompt_tokens_details") or {}
        usage = Usage(
            int(usage.get("prompt_tokens") or 0),
            int(usage.get("completion_tokens") or 0),
            int(details.get("cached_tokens") or 0),
            int(details.get("cache_write_tokens") or 0),
        )
    filtered = "content filter" if choice.get("finish_reason") == "content_filter" else None
    return Decoded(
        model=str(body.get("model") or ""),
        usage=usage or None,
        text=without_thinking(message_text({"content": message.get("content")})),
        tool_requests=tuple(map(_tool_request, message.get("tool_calls") or ())),
        refusal=message.get("refusal") or filtered,
        cut_off=choice.get("finish_reason") in ("length", "model_length"),
    )


def _tool_request(call: Json) -> ToolRequest:
    tool = call.get("function") or call["custom"]
    arguments = parse_arguments(tool.get("arguments", tool.get("input")))
    return ToolRequest(call.get("id") or "", tool["name"], arguments)


def assemble(events: list[Json]) -> Json:
    whole: Json = {}
    said: dict[str, list[str]] = {"content": [], "refusal": []}
    calls: dict[int, Json] = {}
    finish = None
    for event in events:
        if event.get("error"):
            raise ValueError("the stream broke off")
        whole |= {key: event[key] for key in ("model", "usage") if event.get(key)}
        for choice in (c for c in event.get("choices") or () if not c.get("index")):
            delta, finish = choice.get("delta") or {}, choice.get("finish_reason") or finish
            for key, pieces in said.items():
                pieces.append(delta.get(key) or "")
            for part in delta.get("tool_calls") or ():
                empty = {"id": part.get("id"), "function": {"name": "", "arguments": ""}}
                function = calls.setdefault(part.get("index", len(calls)), empty)["function"]
                for key in function:
                    function[key] += (part.get("function") or {}).get(key) or ""
    if finish is None:
        raise ValueError("the stream broke off")
    message = {key: "".join(pieces) for key, pieces in said.items()}
    choice = {"message": message | {"tool_calls": list(calls.values())}, "finish_reason": finish}
    return whole | {"choices": [choice]}


def with_usage(body: Json) -> Json | None:
    """A stream reports its tokens only when asked. None if this request need not be changed."""
    options = body.get("stream_options") or {}
    if not body.get("stream") or options.get("include_usage"):
        return None
    return body | {"stream_options": options | {"include_usage": True}}


def without_usage(stream: bytes) -> bytes:
    """The event that `with_usage` adds has no choice, which would break `chunk.choices[0]`."""
    events = ((event, event_data(event) or {}) for event in split_events(stream))
    return b"".join(event for event, data in events if data.get("choices") or not data.get("usage"))
