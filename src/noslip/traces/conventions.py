"""What one span says, under the GenAI conventions (old and new) or OpenInference's.

Messages come out in OpenAI's shape. Attributes are other people's data, so a value of the wrong
shape is skipped, never an error.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from noslip.core.records import Chunk, ModelCall, ToolCall, as_text
from noslip.traces.documents import maybe_json
from noslip.traces.messages import Message
from noslip.traces.spans import Span

Role = Literal["model", "tool", "retriever", "agent", "auxiliary"]
Side = Literal["input", "output"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("llm", "chat", "text_completion", "completion"), "model"),
    **dict.fromkeys(("generate_content", "call_llm"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("retriever", "retrieval"), "retriever"),
    **dict.fromkeys(("agent", "chain", "workflow", "invoke_agent", "invoke_workflow"), "agent"),
    **dict.fromkeys(("embedding", "embeddings", "reranker", "guardrail", "evaluator"), "auxiliary"),
}
_KIND = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
_MODEL = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
_AUTHORS = {"model": "assistant", "ai": "assistant", "human": "user"}
_FLATTENED = {
    "input": ("llm.input_messages.", "gen_ai.prompt."),
    "output": ("llm.output_messages.", "gen_ai.completion."),
}
_WHOLE = {
    "input": ("gen_ai.input.messages", "gen_ai.prompt", "gcp.vertex.agent.llm_request"),
    "output": (
        "gen_ai.output.messages",
        "gen_ai.completion",
        "gcp.vertex.agent.llm_response",
        "gen_ai.output",
    ),
}
_DEEPEST_NAME = 12  # parts of a flattened attribute's name


def role(span: Span) -> Role | None:
    if (kind := span.first(*_KIND)) is not None:
        has_reply = span.first("gen_ai.output.messages") is not None  # operations may have any name
        return _ROLES.get(str(kind).lower(), "model" if has_reply else None)
    if span.first(*_MODEL) is not None:
        return "model"
    said = span.first("input.value", "output.value", *_WHOLE["input"], *_WHOLE["output"])
    return None if said is None else "agent"


def messages(span: Span, side: Side) -> list[Message]:
    """What the span was sent, or what it replied."""
    author = "user" if side == "input" else "assistant"
    for prefix in _FLATTENED[side]:
        if found := _as_messages(_unflattened(span.attributes, prefix), author):
            return found
    in_events = (e.attributes[k] for e in span.events for k in _WHOLE[side] if k in e.attributes)
    given = span.first(*_WHOLE[side])
    if given is None and (given := next(in_events, None)) is None:
        return _from_events(span, side) or _as_messages(maybe_json(value(span, side)), None)
    return _as_messages(maybe_json(given), None) or [{"role": author, "content": as_text(given)}]


def value(span: Span, side: Side) -> Any:
    """The span's input or output as one value, which need not be messages."""
    given = span.first(f"{side}.value", f"traceloop.entity.{side}")
    return maybe_json(given) if span.first(f"{side}.mime_type") == "application/json" else given


def tool_call(span: Span) -> tuple[str | None, ToolCall]:
    """A tool span's call, and the id that the model gave it."""
    name = span.first("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
    arguments = span.first(
        "gen_ai.tool.call.arguments",
        "gen_ai.tool.args",
        "gcp.vertex.agent.tool_call_args",
        "input.value",
        "traceloop.entity.input",
    )
    result = span.first(
        "gen_ai.tool.call.result",
        "gen_ai.output",
        "gcp.vertex.agent.tool_response",
        "output.value",
        "traceloop.entity.output",
    )
    name = as_text(name) or span.name.removeprefix("execute_tool ")
    call_id = as_text(span.first("gen_ai.tool.call.id", "tool.id")) or None
    return call_id, ToolCall(name, maybe_json(arguments), maybe_json(result), span.error)


def chunks(span: Span) -> Iterator[Chunk]:
    listed = maybe_json(span.first("gen_ai.retrieval.documents"))
    for item in _objects(listed or _unflattened(span.attributes, "retrieval.documents.")):
        found = _unwrapped(item, "document")
        text = as_text(found.get("content", found.get("text")))
        yield Chunk(text, as_text(found.get("id")) or None, _number(found.get("score")))


def model_call(span: Span) -> ModelCall:
    def tokens(new: str, old: str, inference: str) -> int:
        names = f"gen_ai.usage.{new}", f"gen_ai.usage.{old}", f"llm.token_count.{inference}"
        return int(_number(span.first(*names)) or 0)

    parts = [_number(span.first(f"gen_ai.usage.{side}_cost")) for side in ("input", "output")]
    cost = _number(span.first("llm.cost.total", "gen_ai.usage.cost"))
    if cost is None and parts != [None, None]:
        cost = sum(part or 0.0 for part in parts)
    return ModelCall(
        as_text(span.first(*_MODEL)) or "unknown",
        tokens("input_tokens", "prompt_tokens", "prompt"),
        tokens("output_tokens", "completion_tokens", "completion"),
        tokens("cache_read.input_tokens", "cache_read_input_tokens", "prompt_details.cache_read"),
        cost,
    )


def _number(given: Any) -> float | None:
    try:
        number = float(given)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and abs(number) < 1e15 else None


def _unflattened(attributes: Mapping[str, Any], prefix: str) -> Any:
    """`prefix0.a.b` and the like, as the list that they were flattened from."""
    tree: dict[str, Any] = {}
    for name, leaf in attributes.items():
        if name.startswith(prefix) and leaf != "__REDACTED__":
            *path, last = name[len(prefix) :].split(".", _DEEPEST_NAME)
            node: Any = tree
            for part in path:
                if not isinstance(node.get(part), dict):
                    node[part] = {}
                node = node[part]
            node[last] = dict(leaf) if isinstance(leaf, dict) else leaf
    return _with_lists(tree) if tree else None


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _with_lists(child) for key, child in node.items()}


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _unwrapped(item: dict[str, Any], *wrappers: str) -> dict[str, Any]:
    for wrapper in wrappers:
        if isinstance(item.get(wrapper), dict):
            item = item | item[wrapper]
    return item


def _from_events(span: Span, side: Side) -> list[Message]:
    """Before version 1.37 of the conventions, each message was an event."""
    found = []
    for event in span.events:
        author = event.name.removeprefix("gen_ai.").removesuffix(".message")
        if side == "input" and author in ("system", "user", "assistant", "tool"):
            found.append({"role": author, **event.attributes})
        elif side == "output" and event.name == "gen_ai.choice":
            said = maybe_json(event.attributes.get("message", event.attributes))
            found.append(said if isinstance(said, dict) else {"content": said})
    return _as_messages(found, "assistant")


def _as_messages(given: Any, author: str | None) -> list[Message]:
    """`author` is the default role. Without one, only items that name their role are messages."""
    if isinstance(given, dict):
        inner = (given[key] for key in ("messages", "contents", "choices") if key in given)
        given = [_unwrapped(given, "content")] if (listed := next(inner, None)) is None else listed
    items = _objects(given)
    if items and all("tool.name" in item for item in items):
        calls = [{"name": item["tool.name"], "arguments": item.get("tool.args")} for item in items]
        items = [{"role": "assistant", "tool_calls": calls}]
    found: list[Message] = []
    for item in items:
        item = _unwrapped(item, "message", "data")
        kind = str(item.get("type"))
        name = item.get("role") or (kind if kind in ("human", "ai", "tool", "system") else author)
        if name and not item.keys().isdisjoint(("content", "contents", "parts", "tool_calls")):
            found += _message(item, _AUTHORS.get(str(name), str(name)))
    return found


def _message(item: dict[str, Any], author: str) -> list[Message]:
    """The message, after one for each tool result that it carries."""
    content = item.get("parts", item.get("contents", item.get("content")))
    text = "" if isinstance(content, list) else as_text(content)
    calls = [_call(call) for call in _objects(maybe_json(item.get("tool_calls")))]
    results: list[Message] = []
    for part in _objects(content):
        kind = next((k for k in ("function_call", "function_response") if part.get(k)), None)
        part = _unwrapped(part, "message_content", "function_call", "function_response")
        kind = kind or str(part.get("type", "text"))
        if kind in ("tool_call", "tool_use", "function_call"):
            calls.append(_call(part))
        elif kind in ("tool_call_response", "tool_result", "function_response"):
            result = part.get("response", part.get("result", part.get("content")))
            results.append(_result(part.get("tool_use_id", part.get("id")), result))
        elif kind.endswith("text") and not part.get("thought"):
            text += as_text(part.get("text", part.get("content")))
    if results and not text and not calls:
        return results
    if author == "tool":
        return [*results, _result(item.get("tool_call_id", item.get("id")), text)]
    return [*results, {"role": author, "content": text} | ({"tool_calls": calls} if calls else {})]


def _call(call: dict[str, Any]) -> dict[str, Any]:
    call = _unwrapped(call, "tool_call", "function")
    arguments = maybe_json(call.get("arguments", call.get("args", call.get("input"))))
    function = {"name": as_text(call.get("name")), "arguments": arguments}
    return {"id": as_text(call.get("id")) or None, "type": "function", "function": function}


def _result(call_id: Any, content: Any) -> Message:
    return {"role": "tool", "tool_call_id": as_text(call_id) or None, "content": content}
