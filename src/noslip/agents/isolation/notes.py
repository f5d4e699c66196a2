"""What noslip and a worker process tell each other: JSON, each note after its length."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from noslip.providers.endpoint import Outgoing, Response
from noslip.records import Case, Chunk, Failure, Output, ToolCall, Trace, to_json

LENGTH_BYTES = 8


class Load(Struct, tag=True):
    root: str
    options: dict[str, Any]
    clock: bool


class Run(Struct, tag=True):
    case: Case
    repeat: int
    run_seed: int
    turn: int
    conversation: str
    now: datetime | None


class Reply(Struct, tag=True):
    number: int
    response: Response


class Ready(Struct, tag=True):
    files: list[str] = []
    error: str | None = None


class Steps(Struct, tag=True):
    """Sent as they happen, so that they outlive the worker."""

    tool_calls: list[ToolCall]
    chunks: list[Chunk]


class Ask(Struct, tag=True):
    number: int
    request: Outgoing


class Unmetered(Struct, tag=True):
    opening: bool
    fault: str | None


class Done(Struct, tag=True):
    output: Output | None
    failure: Failure | None
    from_spans: Trace | None = None
    state: Any = None
    real_calls: list[ToolCall] = []
    secrets: list[str] = []  # that the worker came to know, and that must be masked


to_worker = msgspec.json.Decoder(Load | Run | Reply)
from_worker = msgspec.json.Decoder(Ready | Steps | Ask | Unmetered | Done)


def framed(note: Struct) -> bytes:
    body = to_json(note)
    return len(body).to_bytes(LENGTH_BYTES) + body
