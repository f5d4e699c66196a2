"""What noslip and a worker process tell each other: JSON, each note after its length."""

from datetime import datetime
from typing import IO, Any, Literal

import msgspec
from msgspec import Struct, field

from noslip.core.errors import AgentFailed
from noslip.core.records import Case, Chunk, Failure, Output, ToolCall, Trace, to_json
from noslip.providers.endpoint import Outgoing, Response
from noslip.usercode.dependencies import Loaded

LENGTH_BYTES = 8


class Load(Struct, tag=True):
    root: str
    options: dict[str, Any]
    clock: bool
    modules: list[str] | None = None  # to hash; by default the agent's own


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


class Lack(Struct):
    kind: Literal["module", "file", "variable"]
    name: str


class Ready(Struct, tag=True):
    files: list[str] = []
    imported: list[str] = []  # the user's modules that have run so far
    modules: dict[str, str] = {}  # the hash of each, where the agent has an executor
    error: str | None = None
    loaded: Loaded = field(default_factory=Loaded)  # by path from the project's folder
    secrets: list[str] = []  # that importing brought, as a worker that hangs never says
    misses: list[Lack] = []  # that importing asked for in vain
    variables: list[str] = []  # the names of those that are set after it
    import_from: list[str] = []  # `sys.path` after it


class Steps(Struct, tag=True):
    """Sent as they happen, so that they outlive the worker."""

    tool_calls: list[ToolCall]
    chunks: list[Chunk]


class Said(Struct, tag=True):
    """Told at once, as the worker may be killed before its sample ends."""

    printed: str = ""
    streamed: str = ""


class Ask(Struct, tag=True):
    number: int
    request: Outgoing


class Unmetered(Struct, tag=True):
    opening: bool
    fault: str | None


class Called(Struct, tag=True):
    layer: str
    address: str
    failure: str


class Waiting(Struct, tag=True):
    seconds: float | None  # in one network call


class Done(Struct, tag=True):
    seconds: float
    output: Output | None
    failure: Failure | None
    from_spans: Trace | None = None
    state: Any = None
    real_calls: list[ToolCall] = []
    secrets: list[str] = []  # that the worker came to know, and that must be masked
    lack: Lack | None = None  # that the agent crashed on
    loaded: Loaded | None = None  # where there is more than was told before
    misses: list[Lack] = []  # that the agent asked for in vain


class Ended(Struct, tag=True):
    """Said of the worker, by whoever started it."""

    status: int
    printed: str

    def error(self) -> AgentFailed:
        return AgentFailed(f"its process ended with status {self.status}", self.printed)


to_worker = msgspec.json.Decoder(Load | Run | Reply)
from_worker = msgspec.json.Decoder(
    Ready | Steps | Said | Ask | Unmetered | Called | Waiting | Done | Ended
)


def framed(note: Struct) -> bytes:
    body = to_json(note)
    return len(body).to_bytes(LENGTH_BYTES) + body


def read_body(pipe: IO[bytes]) -> bytes:
    """The next note, or nothing once the pipe has closed."""
    return _read(pipe, int.from_bytes(_read(pipe, LENGTH_BYTES)))


def _read(pipe: IO[bytes], size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (piece := pipe.read(size - len(data))):
            return b""
        data += piece
    return bytes(data)
