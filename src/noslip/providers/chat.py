"""A model's request and reply, whichever wire format carries them."""

from typing import Any

from msgspec import Struct

from noslip.core.records import ModelCall, as_text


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


class Usage(Struct, frozen=True):
    """Tokens read from and written to the provider's own cache are a part of `input`."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


class Decoded(Struct, frozen=True, kw_only=True):
    """What a response says, before it is priced."""

    model: str  # the version that was served; empty when the server does not say
    usage: Usage | None
    text: str = ""  # the answer alone, without reasoning
    tool_requests: tuple[ToolRequest, ...] = ()
    refusal: str | None = None
    cut_off: bool = False  # by a limit on tokens
    unfinished: str | None = None  # any other reason why it is incomplete, as the API names it
    paused: bool = False  # unfinished, but the model goes on when the turn is sent back
    native: Any = None  # blocks, such as signed reasoning, that the provider wants back as they are
    vectors: list[list[float]] = []


class Reply(Decoded, frozen=True, kw_only=True):
    call: ModelCall

    def as_message(self) -> dict[str, Any]:
        """The assistant's turn, to send back with the results of its tools."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text or self.refusal or ""}
        if self.tool_requests:
            message["tool_calls"] = [
                {
                    "id": request.id,
                    "type": "function",
                    "function": {"name": request.name, "arguments": as_text(request.arguments)},
                }
                for request in self.tool_requests
            ]
        return message
