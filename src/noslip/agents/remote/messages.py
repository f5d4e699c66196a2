"""The bodies of the protocol's messages, for an isolated Python agent."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from noslip.core.http import HttpRequest, Response
from noslip.core.records import Case, Chunk, Failure, Output, ToolCall, Trace
from noslip.usercode.dependencies import FileHashes

HANDLER = "noslip.agents.remote.isolated_handler:IsolatedHandler"


class MissingItem(Struct):
    kind: Literal["module", "file", "variable"]
    name: str


class ImportRequest(Struct):
    root: str
    options: dict[str, Any]
    clock: bool
    modules: list[str] | None = None  # to hash; by default the agent's own


class ImportReport(Struct):
    files: list[str]
    imported: list[str]  # the user's modules that have run so far
    loaded: FileHashes  # by path from the project's folder
    secrets: list[str]  # that importing brought, as a worker that hangs never says
    # Only where the agent has an executor:
    modules: dict[str, str] = {}  # the hash of each
    misses: list[MissingItem] = []  # that importing asked for in vain
    variables: list[str] = []  # the names of those that are set after it
    import_from: list[str] = []  # `sys.path` after it


class TurnRequest(Struct):
    case: Case
    repeat: int
    run_seed: int
    turn: int
    conversation: str
    now: datetime | None


class TurnResult(Struct):
    seconds: float
    output: Output | None
    failure: Failure | None
    from_spans: Trace | None
    state: Any
    real_calls: list[ToolCall]
    secrets: list[str]  # that the worker came to know, and that must be masked
    loaded: FileHashes | None  # where there is more than was reported before
    missing: list[MissingItem]  # that the agent crashed on, or asked for in vain


# Events are sent as they happen, as the worker may be killed before its sample ends.


class StepsEvent(Struct, tag=True):
    tool_calls: list[ToolCall]
    chunks: list[Chunk]


class TextEvent(Struct, tag=True):
    printed: str = ""
    streamed: str = ""


class UnmeteredCallEvent(Struct, tag=True):
    opening: bool
    fault: str | None


class NetworkCallEvent(Struct, tag=True):
    layer: str
    address: str
    failure: str


class NetworkWaitEvent(Struct, tag=True):
    seconds: float | None  # in one call


class MeteredCallEvent(Struct, tag=True):
    number: int
    request: HttpRequest


class MeteredReply(Struct):
    """The one event that goes to the worker."""

    number: int
    response: Response


decode_event = msgspec.json.Decoder(
    StepsEvent
    | TextEvent
    | UnmeteredCallEvent
    | NetworkCallEvent
    | NetworkWaitEvent
    | MeteredCallEvent
).decode
