"""Reading JSON bodies and server-sent events, which the wire formats share."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

_EVENT = re.compile(rb".*?(?:\r?\n\r?\n|\Z)", re.S)
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>\s*|\Z)", re.S)


def loads(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except ValueError:  # a lone surrogate, or a character that the token limit cut in two
        return json.loads(body.decode(errors="replace"))


def split_events(body: bytes) -> list[bytes]:
    """The raw events. Joined, they are the stream again."""
    return _EVENT.findall(body)


def event_data(event: bytes) -> Any:
    """None for a comment, and for OpenAI's closing `[DONE]`."""
    lines = (line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
    data = b"\n".join(lines)
    return loads(data) if data and data != b"[DONE]" else None


def read_events(body: bytes) -> list[dict[str, Any]]:
    return [data for data in map(event_data, split_events(body)) if data is not None]


def error_in(body: bytes) -> dict[str, Any] | None:
    """The error that a response, or one of its events, reports in any of the formats."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        whole = loads(body) if body.lstrip()[:1] in (b"{", b"[") else read_events(body)
        for part in whole if isinstance(whole, list) else [whole]:
            for holder in (part, part.get("response") or {}, *(part.get("choices") or ())):
                if error := holder.get("error"):
                    return error if isinstance(error, dict) else {"message": error}
            if part.get("type") == "error":
                return dict(part)
    return None


def without_thinking(text: str) -> str:
    """Servers for open models often leave the reasoning in front of the answer."""
    return _THINKING.sub("", text)
