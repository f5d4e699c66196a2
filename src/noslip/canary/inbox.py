"""Traffic as it arrives: stored piece by piece, until each trace is complete."""

import hashlib
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from noslip.canary.options import CanaryOptions
from noslip.core.credentials import known_secrets
from noslip.core.masking import Masker
from noslip.core.records import as_text, to_json
from noslip.core.text import map_text
from noslip.store.canary.traffic import TrafficTables
from noslip.traces.otel import Interaction, interaction
from noslip.traces.spans import Span, by_trace

T = TypeVar("T")
TRACE_TIMEOUT = 300  # seconds of silence that end a trace which lacks its root or its answer
_LARGEST_TRACE = 64 * 2**20
_CREDENTIAL = re.compile("header|authorization|cookie|api[._-]?key", re.I)
_PLACEHOLDER = re.compile(rb"\[secret [0-9a-f]{6}\]")


class _Piece(Struct, omit_defaults=True):
    """What one request held of one trace, or a whole log row."""

    spans: list[Span] = []
    turn: Interaction | None = None


class Arrival(NamedTuple):
    trace: str
    body: bytes
    rooted: bool  # it holds the root span
    start: int  # nanoseconds, or 0


class SecretHidingCodec:
    """Keeps this process's secrets off the disk, yet lets a grader see that one leaked."""

    def __init__(self) -> None:
        # A secret of digits alone could match a JSON number.
        secrets = [secret for secret in known_secrets() if re.search(r"[^\d.+-]", secret)]
        self._masker = Masker(secrets=secrets)
        self._secrets = {_placeholder(secret).encode(): to_json(secret)[1:-1] for secret in secrets}

    def encode(self, value: Any) -> bytes:
        if not self._masker.found_in(body := to_json(value)):
            return body
        hide = partial(self._masker.replace, stand_in=_placeholder)
        return to_json(map_text(msgspec.json.decode(body), hide))

    def decode(self, body: bytes, shape: type[T]) -> T:
        """An escaped secret comes back as it is in the environment."""
        restored = _PLACEHOLDER.sub(lambda found: self._secrets.get(found[0], found[0]), body)
        return msgspec.json.decode(restored, type=shape)


def _placeholder(secret: str) -> str:
    return f"[secret {hashlib.sha256(to_json(secret)[1:-1]).hexdigest()[:6]}]"


class Inbox:
    """The caller holds the transaction."""

    def __init__(self, traffic: TrafficTables, options: CanaryOptions, labels: set[str]) -> None:
        """`labels` are the attributes of a span's resource to keep."""
        self._traffic, self._settle, self._labels = traffic, options.settle_seconds, labels
        self.codec, self.columns = SecretHidingCodec(), options.columns
        self._clock = 0.0
        self.received = self.repeated = 0  # pieces, since the start

    def from_spans(self, spans: Iterable[Span]) -> Iterator[Arrival]:
        for trace, members in by_trace(spans).items():
            body = self.codec.encode(_Piece([self._stripped(span) for span in members]))
            rooted = any(span.parent_id is None for span in members)
            yield Arrival(trace, body, rooted, min(span.start for span in members))

    def from_turn(self, key: str, turn: Interaction) -> Arrival:
        named = replace(turn, trace_id=turn.trace_id or key)
        return Arrival(key, self.codec.encode(_Piece(turn=named)), True, turn.start)

    def _stripped(self, span: Span) -> Span:
        resource = {k: as_text(span.resource[k])[:200] for k in self._labels if k in span.resource}
        kept = {k: v for k, v in span.attributes.items() if not _CREDENTIAL.search(k)}
        return replace(span, resource=resource, attributes=kept)

    def put(
        self, arrivals: Iterable[Arrival], *, recorded: bool = False, shuffle: bool = False
    ) -> None:
        """`recorded` traffic is complete, and is taken in the order in which it happened.

        `shuffle` is for traffic that comes in batches, one deployment at a time.
        """
        for trace, body, rooted, start in arrivals:
            self.received += 1
            now = self._clock = max(time.time(), self._clock + 1e-6)  # so that order is kept
            known, was_rooted, closed = self._traffic.trace_state(trace)
            self._traffic.counts["received"] += not known
            if closed:
                self._traffic.counts["repeated"] += 1
                self.repeated += 1
                continue
            rooted = rooted or was_rooted
            due = now + (self._settle if rooted else max(TRACE_TIMEOUT, self._settle))
            if shuffle:
                due += self._settle * zlib.crc32(trace.encode()) / 2**32
            if recorded:
                due = min(start / 1e9 or now, now)
            self._traffic.add_piece(trace, body, rooted, now, due)

    def assemble(self, trace: str) -> tuple[Interaction | None, int, bool]:
        """Its turn (None if unreadable), its bytes, and whether its answer may yet come."""
        size, spans, row = 0, [], None
        for body in self._traffic.pieces(trace):
            if (size := size + len(body)) <= _LARGEST_TRACE:
                try:
                    piece = self.codec.decode(body, _Piece)
                except msgspec.DecodeError:  # one trace must not stop all that come after it
                    continue
                spans += piece.spans
                row = piece.turn
        if size > _LARGEST_TRACE or not (row or spans):
            return None, size, False
        turn = row or interaction(spans)
        return turn, size, not row and turn.output.value is None and not turn.error

    def incomplete(self, most: int) -> int:
        """How many traces have gone quiet without their root or their answer, up to `most`."""
        now = time.time()
        return self._traffic.count_traces(now + 2 * self._settle + 1, now - self._settle, most)
