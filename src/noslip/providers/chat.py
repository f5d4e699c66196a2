"""A model call, whichever wire format carries it."""

from typing import Any

from msgspec import Struct

from noslip.records import ModelCall


class ToolSpec(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}  # a JSON Schema


class ToolRequest(Struct, frozen=True):
    id: str
    name: str
    arguments: Any  # a string when the model did not write valid JSON


class ChatRequest(Struct, frozen=True, kw_only=True):
    messages: list[dict[str, Any]]  # in the shape of OpenAI's Chat Completions
    tools: tuple[ToolSpec, ...] = ()
    schema: dict[str, Any] | None = None  # asks for structured output


class Reply(Struct, frozen=True, kw_only=True):
    text: str  # the answer alone, without reasoning
    call: ModelCall
    tool_requests: tuple[ToolRequest, ...] = ()
    refusal: str | None = None
    cut_off: bool = False
