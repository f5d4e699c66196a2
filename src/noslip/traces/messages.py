"""Chat transcripts, in OpenAI's or Anthropic's shape, as an answer and its tool calls."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from noslip.core.records import Output, ToolCall, Trace

Message = dict[str, Any]
_CALL_TYPES = ("tool_use", "function_call")


def is_transcript(value: Any) -> bool:
    """Whether this is a list of chat messages in which the assistant speaks or calls a tool."""
    if not isinstance(value, list | tuple) or not all(isinstance(item, dict) for item in value):
        return False
    return all("role" in item or "type" in item for item in value) and any(
        item.get("role") == "assistant" or item.get("type") == "function_call" for item in value
    )


def is_chat(value: Any) -> bool:
    """Whether this is a list of chat messages, answered or not."""
    roles = ("system", "developer", "user", "assistant", "tool")
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, dict) and item.get("role") in roles for item in value)
    )


def from_messages(messages: Sequence[Message]) -> Output:
    """The answer is the assistant's last text."""
    calls: list[ToolCall] = []
    waiting: dict[str | None, list[int]] = {}  # some models use one id for several calls
    answer = ""
    for message in messages:
        if message.get("role") == "assistant":
            answer = message_text(message) or answer
        for part in _parts(message):
            if "function" in part or part.get("type") in _CALL_TYPES:
                call = part.get("function", part)
                given = call.get("arguments", call.get("input"))
                waiting.setdefault(part.get("call_id", part.get("id")), []).append(len(calls))
                calls.append(ToolCall(str(call.get("name")), parse_arguments(given)))
            elif queue := waiting.get(_answered_id(part)):
                index, (result, error) = queue.pop(0), _result(part)
                calls[index] = replace(calls[index], result=result, error=error)
    return Output(answer, Trace(tool_calls=tuple(calls), messages=tuple(messages)))


def tool_results(messages: Sequence[Message]) -> dict[str, tuple[Any, str | None]]:
    """The latest result, and error if any, that the messages hold for each call's id."""
    parts = (part for message in messages for part in _parts(message))
    return {call_id: _result(part) for part in parts if (call_id := _answered_id(part))}


def _result(part: Message) -> tuple[Any, str | None]:
    result = part.get("content", part.get("output"))
    return result, str(result) if part.get("is_error") else None


def message_text(message: Message) -> str:
    """What the message says, without reasoning or tool blocks."""
    content = message.get("content")
    if isinstance(content, list):
        blocks = (block for block in content if isinstance(block, dict))
        return "".join(b.get("text", "") for b in blocks if str(b.get("type")).endswith("text"))
    return content if isinstance(content, str) else message.get("refusal") or ""


def assistant_texts(messages: Sequence[Message]) -> list[str]:
    """Gemini calls the assistant "model", and LangChain "ai"."""
    own = (m for m in messages if m.get("role", m.get("type")) in ("assistant", "model", "ai"))
    spoken = (message_text(message) or _parts_text(message) for message in own)
    return [text for text in spoken if text]


def _parts_text(message: Message) -> str:
    parts = message.get("parts")
    blocks = (part for part in parts if isinstance(part, dict)) if isinstance(parts, list) else ()
    return "".join(str(block.get("text") or "") for block in blocks if not block.get("thought"))


def parse_arguments(arguments: Any) -> Any:
    """Models send arguments as a string that may not be JSON; then it stays a string."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments


def _parts(message: Message) -> Iterator[Message]:
    yield message
    for key in ("content", "tool_calls"):
        if isinstance(parts := message.get(key), list):
            for part in parts:
                if isinstance(part, dict):
                    yield {"type": "function_call"} | part if key == "tool_calls" else part


def _answered_id(part: Message) -> str | None:
    """The id of the call that this part is the result of, or "" when it is no result."""
    if part.get("role") == "tool":
        return part.get("tool_call_id")
    if part.get("type") in ("tool_result", "function_call_output"):
        return part.get("tool_use_id", part.get("call_id"))
    return ""
