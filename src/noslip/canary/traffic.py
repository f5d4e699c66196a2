"""A log row or a trace as a turn, and the labels that say where it belongs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from noslip.agents.outputs import ENVELOPE_KEYS, from_envelope
from noslip.canary.rollout import UNLABELLED
from noslip.core.errors import AgentFailed, suggest
from noslip.core.records import Case, Output, as_text
from noslip.datasets.cases import label, mapped
from noslip.datasets.row import Row
from noslip.traces.messages import is_transcript, message_text
from noslip.traces.otel import Interaction
from noslip.traces.spans import nanoseconds

_DEFAULTS = {
    "deployment": ("deployment", "service.version", "version"),
    "conversation": ("conversation", "conversation_id", "session_id"),
}
_LONGEST_LABEL = 200
_CONTENT = ("gen_ai.", "llm.", "input.", "output.", "gcp.vertex.", "traceloop.entity.")


class Labelling:
    def __init__(self, columns: Mapping[str, str], by: set[str]) -> None:
        """`by` are the fields that gates group on."""
        self.columns, self._by = columns, by
        defaults = (key for keys in _DEFAULTS.values() for key in keys)
        self.keys = {*columns.values(), *by, *defaults, "slice", "tags"}

    def _get(self, turn: Interaction, field: str) -> Any:
        keys = (self.columns[field], field) if field in self.columns else _DEFAULTS.get(field)
        found = (turn.attributes.get(k) for key in keys or (field,) for k in (key, key.casefold()))
        return next((value for value in found if value is not None), None)

    def deployment(self, turn: Interaction) -> str:
        return (label(self._get(turn, "deployment")) or UNLABELLED)[:_LONGEST_LABEL]

    def conversation(self, turn: Interaction) -> str | None:
        own = label(self._get(turn, "conversation"))
        return own if own and "conversation" in self.columns else turn.conversation_id or own

    def _values(self, turn: Interaction, field: str) -> list[str]:
        given = self._get(turn, field)
        if not isinstance(given, list):
            given = as_text(given).split(",") if field == "tags" else [given]
        return sorted({text[:_LONGEST_LABEL] for text in map(label, given) if text})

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


def turn_from_row(row: Row, columns: Mapping[str, str]) -> Interaction:
    values = mapped(row, columns)
    wanted = columns.get("output", "output")
    if "output" not in values:  # an empty answer is an answer, and a null one was not recorded
        spellings = (key for key in row.values if key.strip().casefold() == wanted.casefold())
        if (written := next(spellings, None)) is not None and "messages" not in values:
            values["output"] = row.values[written]
        elif values.keys().isdisjoint(("messages", "error")):
            raise row.error(
                f'the record has no "{wanted}". {suggest(wanted, row.values)}\n'
                "Name the answer's key with canary: {columns: {output: NAME}}."
            )
    try:
        output = (
            from_envelope(values)
            if values.keys() & {"output", "messages", "tool_calls"}
            else Output()
        )
    except AgentFailed as error:
        raise row.error(f"{error}.") from None
    asked = values.pop("input", None)
    if asked is None and is_transcript(values.get("messages")):
        users = [message for message in values["messages"] if message.get("role") == "user"]
        asked = next(filter(None, map(message_text, reversed(users))), None)
    failure = values.pop("error", None)
    further = {key: value for key, value in values.items() if key not in ENVELOPE_KEYS}
    return Interaction(
        asked,
        replace(output, metadata=further | output.metadata),
        trace_id=(label(values.get("trace_id", values.get("id"))) or "")[:_LONGEST_LABEL],
        start=_start(values.get("timestamp", values.get("time"))),
        error=as_text(failure) if failure else None,
        attributes=further,
    )


def unanswered(row: Row, columns: Mapping[str, str]) -> Interaction | None:
    """A turn whose answer cannot be read is unmeasured. None for a record that is no turn."""
    values = mapped(row, columns)
    labels = {key: value for key, value in values.items() if key not in (*ENVELOPE_KEYS, "input")}
    return Interaction(values["input"], attributes=labels) if "input" in values else None


def _start(time: Any) -> int:
    """Only the order of records rests on this, so a time that cannot be read is no error."""
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(time, int | float):  # seconds, or any thousandth of them
            while 0 < time < 1e17:
                time *= 1000
        return min(nanoseconds(time), 2**63 - 1) if time else 0
    return 0
