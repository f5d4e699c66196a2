"""Sampling conversations, and averaging each one's graded turns into an observation."""

import hashlib
import time
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from noslip.agents.outputs import storable_output
from noslip.baseline.file import today
from noslip.canary.inbox import TRACE_TIMEOUT, Inbox
from noslip.canary.options import CanaryOptions
from noslip.canary.rollout import UNLABELLED
from noslip.canary.ruler import AUDITED, CHECKED, CORRECTED
from noslip.core.files import digest
from noslip.core.masking import redact
from noslip.core.pii import mask_personal
from noslip.core.records import Case, Output, as_text, to_json
from noslip.core.text import map_text
from noslip.datasets.cases import label
from noslip.store.canary import CanaryStore
from noslip.store.canary.results import Observation
from noslip.store.canary.traffic import DueConversation, Labels
from noslip.traces.otel import Interaction

BATCH = 200  # the receiver waits while one is handled
NOT_APPLICABLE = "n/a"
_REMEMBER_UNSAMPLED = 3600  # seconds for which such a trace is recognised if it comes again
_DEFAULT_KEYS = {
    "deployment": ("deployment", "service.version", "version"),
    "conversation": ("conversation", "conversation_id", "session_id"),
}
LONGEST_LABEL = 200
_CONTENT = ("gen_ai.", "llm.", "input.", "output.", "gcp.vertex.", "traceloop.entity.")


class Turn(Struct, frozen=True):
    case: Case
    output: Output
    error: str | None


class Labelling:
    """Reads from a turn's attributes its deployment, its conversation and its groups."""

    def __init__(self, columns: Mapping[str, str], by: set[str]) -> None:
        """`by` are the fields that gates group on."""
        self.columns, self._by = columns, by
        defaults = (key for keys in _DEFAULT_KEYS.values() for key in keys)
        self.keys = {*columns.values(), *by, *defaults, "slice", "tags"}

    def _get(self, turn: Interaction, field: str) -> Any:
        keys = (self.columns[field], field) if field in self.columns else _DEFAULT_KEYS.get(field)
        found = (turn.attributes.get(k) for key in keys or (field,) for k in (key, key.casefold()))
        return next((value for value in found if value is not None), None)

    def deployment(self, turn: Interaction) -> str:
        return (label(self._get(turn, "deployment")) or UNLABELLED)[:LONGEST_LABEL]

    def conversation(self, turn: Interaction) -> str | None:
        own = label(self._get(turn, "conversation"))
        return own if own and "conversation" in self.columns else turn.conversation_id or own

    def _values(self, turn: Interaction, field: str) -> list[str]:
        given = self._get(turn, field)
        if not isinstance(given, list):
            given = as_text(given).split(",") if field == "tags" else [given]
        return sorted({text[:LONGEST_LABEL] for text in map(label, given) if text})

    def groups(self, turn: Interaction) -> dict[str, list[str]]:
        return {field: values for field in self._by if (values := self._values(turn, field))}

    def case(self, turn: Interaction) -> Case:
        fields = {k: v for k, v in turn.attributes.items() if not k.startswith(_CONTENT)}
        fields |= {k: v for k in self.columns if (v := self._get(turn, k)) is not None}
        return Case(
            id=turn.trace_id,
            input=turn.input,
            slice=label(self._get(turn, "slice")),
            tags=tuple(self._values(turn, "tags")),
            fields=fields,
        )


def is_sampled(key: str, rate: float) -> bool:
    """Decided by a hash of the id, so every process and deployment samples the same ones."""
    hashed = hashlib.sha256(key.encode(errors="replace")).digest()
    return int.from_bytes(hashed[:8]) < rate * 2**64


def _masked(labels: bytes) -> Labels:
    return dict(mask_personal(map_text(msgspec.json.decode(labels), redact)))


class Conversations:
    def __init__(
        self, store: CanaryStore, inbox: Inbox, labelling: Labelling, options: CanaryOptions
    ) -> None:
        self._store, self._traffic, self._inbox = store, store.traffic, inbox
        self._labelling, self._options = labelling, options
        self._masked = lru_cache(1000)(_masked)
        self._started = time.time()
        self.new_turns: Counter[str | None] = Counter()  # since the start, by deployment

    def sample(self, until: float) -> bool:
        """Sample a batch of the traces that are due by `until`. False when there was none."""
        now, day, traces = time.time(), today(), self._traffic.due_traces(until, BATCH)
        retention = self._options.retention_days * 86_400
        with self._store.transaction():
            for position, (trace, heard) in enumerate(traces):
                turn, size, awaits_answer = self._inbox.assemble(trace)
                if awaits_answer and until < heard + TRACE_TIMEOUT:
                    self._traffic.postpone_trace(trace, heard + TRACE_TIMEOUT)
                    continue
                outcome = self._sample(turn, now + position * 1e-6, day) if turn else "unreadable"
                self._traffic.counts[outcome] += 1
                if turn and outcome in ("sampled", "over_budget") and heard >= self._started:
                    self.new_turns[self._labelling.deployment(turn)] += 1
                remembered = retention if outcome == "sampled" else _REMEMBER_UNSAMPLED
                self._traffic.close_trace(trace, size, now + remembered)
        return bool(traces)

    def _sample(self, turn: Interaction, now: float, day: str) -> str:
        if not turn.is_agent:
            return "not_agent"
        conversation = self._labelling.conversation(turn)
        if not is_sampled(conversation or turn.trace_id, self._options.rate):
            return "unsampled"
        deployment = self._labelling.deployment(turn)
        key = digest([deployment, conversation or [turn.trace_id, now]])
        if not self._traffic.has_conversation(key):
            if self.is_over_budget(deployment, day):
                return "over_budget"
            # A fixed time from the first turn. Waiting for the last would count a young
            # deployment's short conversations against an old one's short and long ones.
            closes = now + (60 * self._options.conversation_minutes if conversation else 0)
            labels = self._masked(to_json(self._labelling.groups(turn)))
            self._traffic.add_conversation(key, deployment, labels, day, now, closes)
        output, unstorable = storable_output(turn.output)
        error = turn.error or (str(unstorable) if unstorable else None)
        body = self._inbox.codec.encode(Turn(self._labelling.case(turn), output, error))
        self._traffic.add_turn(key, deployment, body, now)
        return "sampled"

    def is_over_budget(self, deployment: str | None, day: str) -> bool:
        limit = self._options.daily_budget.conversations
        return self._traffic.conversations_on(day, deployment) >= limit

    def close(self, until: float, keys: Collection[str]) -> tuple[bool, list[Observation]]:
        """Whether any was due, and their observations. A score still pending is counted later."""
        with self._store.transaction():
            due = self._traffic.due_conversations(until, 4 * BATCH)
            closed = [self._close(conversation, keys) for conversation in due]
            observations = [observation for observation in closed if observation.values]
            self._store.results.add_observations(observations)
        return bool(due), observations

    def _close(self, conversation: DueConversation, keys: Collection[str]) -> Observation:
        turns = self._traffic.turn_scores(conversation.id)
        pending = {key for key in keys if any(key not in turn for turn in turns)}
        counted, values = set(conversation.counted), {}
        for key in {key for turn in turns for key in turn} - counted:
            scores = [
                turn[key] for turn in turns if turn.get(key, NOT_APPLICABLE) != NOT_APPLICABLE
            ]
            if key.rstrip(CHECKED + CORRECTED + AUDITED) not in pending:
                counted.add(key)
                if scores:
                    values[key] = None if None in scores else sum(scores) / len(scores)
        self._traffic.close_conversation(conversation.id, counted, complete=not pending)
        return Observation(conversation.deployment, conversation.labels, values)
