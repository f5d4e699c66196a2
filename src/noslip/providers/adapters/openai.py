"""OpenAI, and the many servers that copy its API: Chat Completions, Responses and embeddings."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from noslip.core.records import as_text, plain
from noslip.providers.adapters.base import (
    Json,
    Provider,
    WireFormat,
    event_data,
    split_events,
    without_thinking,
)
from noslip.providers.chat import ChatRequest, Decoded, ToolRequest, Usage
from noslip.traces.messages import message_text, parse_arguments

_FOREIGN_KEYS = ("native", "is_error")  # keys of a message that only other formats use
_UNFINISHED = ("incomplete", "queued", "in_progress")


class Completions(WireFormat[ChatRequest]):
    path = "/chat/completions"

    def encode(self, request: ChatRequest) -> Json:
        turns = [{k: v for k, v in m.items() if k not in _FOREIGN_KEYS} for m in request.messages]
        body: Json = {"messages": turns}
        if request.tools:
            body["tools"] = [{"type": "function", "function": plain(t)} for t in request.tools]
        if request.schema:
            schema = {"name": "answer", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def decode(self, body: Json) -> Decoded:
        choice = body["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason")
        if finish in ("error", "insufficient_system_resource"):  # DeepSeek's
            raise ValueError("the generation failed")
        filtered = "content filter" if finish == "content_filter" else None
        return Decoded(
            model=str(body.get("model") or ""),
            usage=_usage(body, "prompt_tokens", "completion_tokens"),
            text=without_thinking(message_text({"content": message.get("content")})),
            tool_requests=tuple(map(_tool_request, message.get("tool_calls") or ())),
            refusal=message.get("refusal") or filtered,
            cut_off=finish in ("length", "model_length"),
        )

    def assemble(self, events: list[Json]) -> Json:
        whole: Json = {}
        texts: dict[str, list[str]] = {"content": [], "refusal": []}
        calls: dict[int, Json] = {}
        finish = None
        for event in events:
            if event.get("error"):
                raise ValueError("the stream broke off")
            whole |= {key: event[key] for key in ("model", "usage") if event.get(key)}
            for choice in (c for c in event.get("choices") or () if not c.get("index")):
                delta, finish = choice.get("delta") or {}, choice.get("finish_reason") or finish
                for key, pieces in texts.items():
                    pieces.append(delta.get(key) or "")
                for part in delta.get("tool_calls") or ():
                    empty = {"id": part.get("id"), "function": {"name": "", "arguments": ""}}
                    function = calls.setdefault(part.get("index", len(calls)), empty)["function"]
                    for key in function:
                        function[key] += (part.get("function") or {}).get(key) or ""
        if finish is None:
            raise ValueError("the stream broke off")
        message: Json = {key: "".join(pieces) for key, pieces in texts.items()}
        message["tool_calls"] = list(calls.values())
        return whole | {"choices": [{"message": message, "finish_reason": finish}]}

    def with_usage(self, body: Json) -> Json | None:
        """A stream reports its tokens only when asked."""
        options = body.get("stream_options") or {}
        if not body.get("stream") or options.get("include_usage"):
            return None
        return body | {"stream_options": options | {"include_usage": True}}

    def without_usage(self, response: bytes) -> bytes:
        """The event with the counts has no choice, which would break `chunk.choices[0]`."""
        events = ((event, event_data(event) or {}) for event in split_events(response))
        return b"".join(raw for raw, data in events if data.get("choices") or not data.get("usage"))


class Responses(WireFormat[ChatRequest]):
    path = "/responses"

    def encode(self, request: ChatRequest) -> Json:
        body: Json = {"input": [item for message in request.messages for item in _items(message)]}
        if tools := request.tools:  # strict is the default here, and refuses most real schemas
            body["tools"] = [{"type": "function", "strict": False} | plain(t) for t in tools]
        if schema := request.schema:
            shape = {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
            body["text"] = {"format": shape}
        return body

    def decode(self, body: Json) -> Decoded:
        items, status = body["output"], body.get("status")
        if status in ("failed", "cancelled"):
            raise ValueError("the generation failed")
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        reason = (body.get("incomplete_details") or {}).get("reason")
        cut_off, filtered = reason == "max_output_tokens", reason == "content_filter"
        stopped = status if status in _UNFINISHED else None
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
        return Decoded(
            model=str(body.get("model") or ""),
            usage=_usage(body, "input_tokens", "output_tokens"),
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

    def assemble(self, events: list[Json]) -> Json:
        endings = ("response.completed", "response.incomplete")
        return dict([event for event in events if event.get("type") in endings][-1]["response"])


class Embeddings(WireFormat[Sequence[str]]):
    path = "/embeddings"

    def encode(self, request: Sequence[str]) -> Json:
        return {"input": list(request)}

    def body(self, model: str, request: Sequence[str], params: Json) -> Json:
        return super().body(model, request, {k: v for k, v in params.items() if k == "dimensions"})

    def decode(self, body: Json) -> Decoded:
        rows, usage = sorted(body["data"], key=lambda row: row.get("index", 0)), body.get("usage")
        return Decoded(
            model=str(body.get("model") or ""),
            usage=Usage(int(usage.get("prompt_tokens") or 0), 0) if usage else None,
            vectors=[row["embedding"] for row in rows],
        )


class OpenAI(Provider):
    official_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    apis = {"chat": Completions(), "responses": Responses()}
    embeddings = Embeddings()
    error_patterns = {
        "no_quota": r"insufficient_quota|billing_hard_limit|usage_limit_exceeded|budget_exceeded"
        # All that OpenAI's SDK prints. Gemini says the same of a limit that lasts a minute.
        r"|Error code: 429 - You exceeded your current quota(?!.*(?i:gemini|google))",
        # Gemini's and xAI's.
        "bad_account": r"API_KEY_INVALID|API key (?:not valid|expired)|Please pass a valid API key"
        r"|Incorrect API key|User location is not supported",
        # OpenRouter's.
        "moderated": r"flagged_input|input was flagged|requires moderation|content_policy",
        "bad_key": r"invalid_api_key",
        "throttled": r"rate_limit",
        "bad_request": r"\binvalid_[a-z]|context[_ ](?:length|window)|_policy\b|policy_violation"
        r"|content_filter|image_(?:too|file|parse|media)|_image\b|empty_image|_too_(?:long|large)",
    }

    def headers(self, url: str, key: str) -> dict[str, str]:
        """A password in the URL takes the authorization header for itself."""
        return {"authorization": f"Bearer {key}"} if key and not urlsplit(url).password else {}


def _usage(body: Json, input_key: str, output_key: str) -> Usage | None:
    if not (usage := body.get("usage")):
        return None
    details = usage.get(f"{input_key}_details") or {}
    return Usage(
        int(usage.get(input_key) or 0),
        int(usage.get(output_key) or 0),
        int(details.get("cached_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )


def _tool_request(call: Json) -> ToolRequest:
    tool = call.get("function") or call["custom"]
    arguments = parse_arguments(tool.get("arguments", tool.get("input")))
    return ToolRequest(call.get("id") or "", tool["name"], arguments)


def _items(message: Json) -> Iterator[Json]:
    """A chat message as the input items of Responses."""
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
