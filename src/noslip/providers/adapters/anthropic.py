"""Anthropic, and its Messages API."""

from typing import Any
from urllib.parse import urlsplit

from noslip.core.records import as_text
from noslip.providers.adapters.base import Json, Provider, WireFormat, without_thinking
from noslip.providers.adapters.openai import Embeddings
from noslip.providers.chat import ChatRequest, Decoded, ToolRequest, Usage
from noslip.traces.messages import message_text, parse_arguments

_PAUSES = ("pause_turn", "compaction")
_MAX_TOKENS = 4096  # the format demands a limit, and every model allows this one
_SYSTEM_ROLES = ("system", "developer")


class Messages(WireFormat[ChatRequest]):
    path = "/v1/messages"

    def url(self, base_url: str, model: str) -> str:
        """The base URL may be written with its version."""
        parts = urlsplit(base_url)
        root = parts._replace(path=parts.path.rstrip("/").removesuffix("/v1"))
        return super().url(root.geturl(), model)

    def encode(self, request: ChatRequest) -> Json:
        turns: list[Json] = []
        for message in (m for m in request.messages if m["role"] not in _SYSTEM_ROLES):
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
                turns[-1]["content"] = [*turns[-1]["content"], result]  # parallel calls share one
            else:
                turns.append({"role": "user", "content": [result]})
        body: Json = {"max_tokens": _MAX_TOKENS, "messages": turns}
        if system := [message_text(m) for m in request.messages if m["role"] in _SYSTEM_ROLES]:
            body["system"] = "\n\n".join(system)
        if request.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                for t in request.tools
            ]
        if request.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        return body

    def decode(self, body: Json) -> Decoded:
        blocks, usage, stop = body["content"], body.get("usage"), body.get("stop_reason")
        if stop == "server_timeout":
            raise ValueError("the generation failed")
        text = without_thinking("".join(b["text"] for b in blocks if b["type"] == "text"))
        return Decoded(
            model=str(body.get("model") or ""),
            usage=_usage(usage) if usage else None,
            text=text,
            tool_requests=tuple(
                ToolRequest(b["id"], b["name"], b["input"])
                for b in blocks
                if b["type"] == "tool_use"
            ),
            refusal=(text or "refused") if stop == "refusal" else None,
            cut_off=stop in ("max_tokens", "model_context_window_exceeded"),
            unfinished=stop if stop in (*_PAUSES, "schema_enforcement_failed") else None,
            paused=stop in _PAUSES,
            native=blocks,
        )

    def assemble(self, events: list[Json]) -> Json:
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


class Anthropic(Provider):
    official_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    apis = {"chat": Messages()}
    embeddings = Embeddings()  # Anthropic has none, but a gateway at `base_url` may
    error_patterns = {
        "no_quota": r"billing_error|credit_balance|credit balance is too low|spend_limit"
        r"|specified (?:workspace )?API usage limits",
        "bad_account": r"organization_on_hold|organization has been disabled",
        "bad_key": r"authentication_error|permission_error",
        "throttled": r"rate_limit",
        "bad_request": r"invalid_request_error|request_too_large|not_found_error",
    }

    def headers(self, url: str, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def _content(message: Json) -> Any:
    if message.get("native") or not message.get("tool_calls"):
        return message.get("native") or message["content"]
    blocks: list[Json] = [{"type": "text", "text": text}] if (text := message_text(message)) else []
    for call in message["tool_calls"]:
        name, arguments = call["function"]["name"], parse_arguments(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks


def _usage(usage: Json) -> Usage:
    """Unlike OpenAI's, this count of the input leaves the cached part out."""
    read = int(usage.get("cache_read_input_tokens") or 0)
    written = int(usage.get("cache_creation_input_tokens") or 0)
    fresh, output = int(usage.get("input_tokens") or 0), int(usage.get("output_tokens") or 0)
    return Usage(fresh + read + written, output, read, written)
