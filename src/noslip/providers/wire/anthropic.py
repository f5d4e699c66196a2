"""Anthropic's Messages."""

from typing import Any

from noslip.core.records import as_text
from noslip.providers.chat import ChatRequest, Decoded, ToolRequest, Usage
from noslip.providers.wire.events import without_thinking
from noslip.traces.messages import message_text, parse_arguments

Json = dict[str, Any]
VERSION = "2023-06-01"
PAUSES = ("pause_turn", "compaction")  # the turn goes on when it is sent back
_MAX_TOKENS = 4096  # the format demands a limit, and every model allows this one
_INSTRUCTING = ("system", "developer")


def encode(request: ChatRequest) -> Json:
    turns: list[Json] = []
    for message in (m for m in request.messages if m["role"] not in _INSTRUCTING):
        if message["role"] != "tool":
            turns.append({"role": message["role"], "content": _content(message)})
            continue
        result = {
            "type": "tool_result",
            "tool_use_id": message["tool_call_id"],
            "content": as_text(message["content"]),
            "is_error": bool(message.get("is_error")),
        }
        if turns and turns[-1]["role"] == "user" and isinstance(turns[-1]["content"], list):
            turns[-1]["content"] = [*turns[-1]["content"], result]  # parallel calls share a turn
        else:
            turns.append({"role": "user", "content": [result]})
    body: Json = {"max_tokens": _MAX_TOKENS, "messages": turns}
    if system := [message_text(m) for m in request.messages if m["role"] in _INSTRUCTING]:
        body["system"] = "\n\n".join(system)
    if request.tools:
        body["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": t.parameters}
            for t in request.tools
        ]
    if request.schema:
        body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
    return body


def _content(message: Json) -> Any:
    if message.get("native") or not message.get("tool_calls"):
        return message.get("native") or message["content"]
    blocks: list[Json] = [{"type": "text", "text": text}] if (text := message_text(message)) else []
    for call in message["tool_calls"]:
        name, arguments = call["function"]["name"], parse_arguments(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks


def decode(body: Json) -> Decoded:
    blocks, usage, stop = body["content"], body.get("usage"), body.get("stop_reason")
    if stop == "server_timeout":
        raise ValueError("the generation failed")
    if usage:  # unlike OpenAI's, this count of the input leaves the cached part out
        read = int(usage.get("cache_read_input_tokens") or 0)
        written = int(usage.get("cache_creation_input_tokens") or 0)
        fresh, output = int(usage.get("input_tokens") or 0), int(usage.get("output_tokens") or 0)
        usage = Usage(fresh + read + written, output, read, written)
    text = without_thinking("".join(block["text"] for block in blocks if block["type"] == "text"))
    return Decoded(
        model=str(body.get("model") or ""),
        usage=usage or None,
        text=text,
        tool_requests=tuple(
            ToolRequest(block["id"], block["name"], block["input"])
            for block in blocks
            if block["type"] == "tool_use"
        ),
        refusal=(text or "refused") if stop == "refusal" else None,
        cut_off=stop in ("max_tokens", "model_context_window_exceeded"),
        unfinished=stop if stop in (*PAUSES, "schema_enforcement_failed") else None,
        native=blocks,
    )


def assemble(events: list[Json]) -> Json:
    if not any(event["type"] == "message_stop" for event in events):
        raise ValueError("the stream broke off")
    message: Json = {}
    blocks: dict[int, Json] = {}
    pieces: dict[int, list[str]] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                message = event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                piece = event["delta"].get("text") or event["delta"].get("partial_json") or ""
                pieces.setdefault(event["index"], []).append(piece)
            case "message_delta":  # its counts are running totals
                counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                message |= event["delta"] | {"usage": (message.get("usage") or {}) | counts}
    for index, block in blocks.items():
        joined = "".join(pieces.get(index, ()))
        if block["type"] == "text":
            block["text"] = block.get("text", "") + joined
        elif block["type"] == "tool_use":
            block["input"] = parse_arguments(joined) if joined else block.get("input", {})
    return message | {"content": list(blocks.values())}
