"""The formats of a judge's reply. Each asks for reasons first, and is turned into a score here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from noslip.core.records import Score, as_text
from noslip.core.text import clip, plural
from noslip.graders.judging.replies import Unreadable
from noslip.graders.judging.rubrics import Items

_TEXT = {"type": "string"}
_LONGEST_REASON = 1000


@dataclass(frozen=True)
class Form:
    instruction: str
    key: str  # the field that holds the verdict
    schema: dict[str, Any]
    read: Callable[[dict[str, Any]], Score]
    bounds: tuple[float, float] = (0.0, 1.0)


def _object(**fields: dict[str, Any]) -> dict[str, Any]:
    """Strict structured output wants every field required, and no others allowed."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def _one_of(labels: Sequence[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(labels)}


def _label(value: Any, labels: Sequence[str]) -> str:
    if not isinstance(value, str) or (label := value.strip().lower()) not in labels:
        raise Unreadable(f'the judge said "{clip(as_text(value), 40)}", not {" or ".join(labels)}')
    return label


def _reason(reply: dict[str, Any]) -> str:
    return clip(as_text(reply.get("reason")), _LONGEST_REASON) or "the judge gave no reason"


def _choice(instruction: str, points: dict[str, float]) -> Form:
    def read(reply: dict[str, Any]) -> Score:
        return Score(points[_label(reply["verdict"], list(points))], _reason(reply))

    return Form(instruction, "verdict", _object(reason=_TEXT, verdict=_one_of(list(points))), read)


def pass_or_fail() -> Form:
    return _choice(
        'Reply with one JSON object: "reason", a few sentences that weigh the evidence and name '
        'any fault, and then "verdict", which is "pass" for yes and "fail" for no.',
        {"pass": 1.0, "fail": 0.0},
    )


def preference() -> Form:
    return _choice(
        "There are two answers. Put the question to each, and decide which does better. Their "
        'order means nothing. Reply with one JSON object: "reason", a few sentences that compare '
        'them, and then "verdict", which is "first", "second" or "tie".',
        {"first": 1.0, "second": 0.0, "tie": 0.5},
    )


def rating(top: int) -> Form:
    steps = list(range(1, top + 1))

    def read(reply: dict[str, Any]) -> Score:
        if isinstance(value := reply["score"], bool) or value not in steps:
            raise Unreadable(f'the judge\'s score "{clip(as_text(value), 40)}" is not 1 to {top}')
        return Score(float(value), _reason(reply))

    return Form(
        'Reply with one JSON object: "reason", a few sentences that weigh the evidence and name '
        f'any fault, and then "score", a whole number from 1 (not at all) to {top} (fully).',
        "score",
        _object(reason=_TEXT, score={"type": "integer", "enum": steps}),
        read,
        (1.0, float(top)),
    )


def itemised(items: Items) -> Form:
    def read(reply: dict[str, Any]) -> Score:
        listed = reply["items"]
        if not (listed and isinstance(listed, list) and all(isinstance(i, dict) for i in listed)):
            raise Unreadable(f"the judge listed no {items.noun}s")
        labels = [_label(item.get("verdict"), items.labels) for item in listed]
        faults = [
            f'{label}: "{clip(as_text(item.get("text")), 160)}" ({clip(_reason(item), 200)})'
            for label, item in zip(labels, listed, strict=True)
            if label in items.bad
        ]
        good = labels.count(items.good)
        if not (total := good + len(faults)):
            return Score(reason=f"the answer makes no {items.noun}", status="not_applicable")
        reason = "; ".join([f"{good} of {plural(total, items.noun)} {items.good}", *faults])
        return Score(good / total, clip(reason, _LONGEST_REASON), details={"items": len(listed)})

    item = _object(text=_TEXT, reason=_TEXT, verdict=_one_of(items.labels))
    return Form(
        'Reply with one JSON object whose "items" is a list. Each entry has "text", then "reason" '
        f'in one sentence, then "verdict", one of: {", ".join(items.labels)}.',
        "items",
        _object(items={"type": "array", "items": item}),
        read,
    )
