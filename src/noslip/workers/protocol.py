"""What a client and a worker say over the worker's stdin and stdout: one JSON object a line.

    > {"type": "hello", "version": 1, "handler": "module:Class", "body": ...}
    < {"type": "hello", "version": 1, "body": ...}    once the handler is ready
    > {"type": "request", "id": 1, "body": ...}       any number may be in flight
    < {"type": "event", "id": 1, "body": ...}         progress; the client may send events too
    < {"type": "result", "id": 1, "body": ...}
    < {"type": "error", "id": 1, "body": "why"}       in place of a result, or (no id) of the hello
    > {"type": "cancel", "id": 1}                     no result is awaited any more

The handler defines the bodies. A worker of another version replies with its own version and exits.
A worker also exits when its stdin closes.
"""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from noslip.core.records import to_json

VERSION = 1

MessageType = Literal["hello", "request", "event", "result", "error", "cancel"]


class WorkerMessage(Struct, omit_defaults=True):
    type: MessageType
    id: int = 0
    body: Raw = Raw(b"null")
    version: int = 0
    handler: str = ""


_decode = msgspec.json.Decoder(WorkerMessage).decode


def encode(kind: MessageType, number: int = 0, body: object = None, handler: str = "") -> bytes:
    version = VERSION if kind == "hello" else 0
    return to_json(WorkerMessage(kind, number, Raw(to_json(body)), version, handler)) + b"\n"


class LineDecoder:
    """Finds the messages in a stream that arrives in arbitrary pieces."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[WorkerMessage]:
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0], self._partial = bytes(self._partial) + lines[0], bytearray()
        self._partial += rest
        return [_decode(line) for line in lines]
