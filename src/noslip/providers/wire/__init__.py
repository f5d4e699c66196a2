"""The wire formats. Each is decoded in one place, for noslip's own calls and for metered ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from noslip.providers.chat import Decoded
from noslip.providers.wire import anthropic, completions, embeddings, responses
from noslip.providers.wire.events import loads, read_events

Json = dict[str, Any]


class Garbled(Exception):
    """A response that says it succeeded is cut short, or is not in its format."""


@dataclass(frozen=True)
class Wire:
    path: str
    decode: Callable[[Json], Decoded]
    assemble: Callable[[list[Json]], Json] | None = None  # a stream's events, as one response

    def read(self, body: bytes, *, streamed: bool = False) -> Decoded:
        try:
            if streamed and self.assemble and not body.lstrip().startswith(b"{"):
                return self.decode(self.assemble(read_events(body)))
            return self.decode(loads(body))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Garbled from error


COMPLETIONS = Wire("/chat/completions", completions.decode, completions.assemble)
RESPONSES = Wire("/responses", responses.decode, responses.assemble)
MESSAGES = Wire("/v1/messages", anthropic.decode, anthropic.assemble)
EMBEDDINGS = Wire("/embeddings", embeddings.decode)


def wire_of(path: str) -> Wire | None:
    """The format that is spoken at a URL's path, if it is a model's."""
    wires = COMPLETIONS, RESPONSES, MESSAGES, EMBEDDINGS
    return next((wire for wire in wires if path.endswith(wire.path)), None)
