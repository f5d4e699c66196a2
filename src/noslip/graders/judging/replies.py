"""The formats of a judge's reply, and reading one as a score. An ambiguous reply is refused."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from noslip.core.records import Score, as_text
from noslip.core.text import clip, plural
from noslip.graders.judging.rubrics import Items
from noslip.providers.chat import Reply

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r'\{\s*"')
_MOST_OPENINGS = 50  # to try, in a reply with text before its object
_TEXT = {"type": "string"}
_LONGEST_REASON = 1000


class Unreadable(Exception):
    """The judge replied, but not with a verdict that can be relied on."""


def read_object(reply: Reply, key: str, evidence: Iterable[str]) -> dict[str, Any]:
    """The JSON object that is the whole reply or ends it, and that has `key`.

    One that may be copied from the evidence is refused, since the agent could have planted it.
    """
    if reply.refusal:
        raise Unreadable(f'the judge refused: "{clip(reply.refusal)}"')
    if reply.cut_off:
        raise Unreadable("the judge's reply was cut off. Raise the model's limit on output tokens")
    if reply.unfinished:
        raise Unreadable(f"the judge did not finish: {reply.unfinished}")
    text = reply.text.strip()
    if not text:
        raise Unreadable("the judge's reply was empty")
    if fence := _FENCE.fullmatch(text):
        text = fence[1].strip()
    before, found = _last_object(text)
    if found is None or key not in found:
        raise Unreadable(f'the judge\'s reply has no "{key}": "{clip(text)}"')
    named = re.compile(rf"""["']{key}\\?["']\s*:""", re.IGNORECASE)
    if before.count("{") > before.count("}"):
        raise Unreadable("the judge's verdict is inside another object, which never ends")
    if named.search(before):
        raise Unreadable(f'the judge\'s reply has more than one "{key}"')
    with_verdicts = [_letters(part) for part in evidence if named.search(part)]
    if with_verdicts and (before or any(_is_copy(found, part) for part in with_verdicts)):
        raise Unreadable("the judge's reply may be quoting a verdict from the text under test")
    return found


def _last_object(text: str) -> tuple[str, dict[str, Any] | None]:
    """Servers that ignore the schema let a model talk before its object, and fence it."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
    for _, opening in zip(range(_MOST_OPENINGS), _OPENING.finditer(text), strict=False):
        try:
            found, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        if text[end:].strip() in ("", "```"):
            return text[: opening.start()], found
    return text, None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise Unreadable("the judge's reply repeats a key")
    return found


def _is_copy(found: dict[str, Any], letters: str) -> bool:
    """Whatever the order of the keys, and however the text is spaced, quoted or escaped."""
    members = (json.dumps({key: value}, ensure_ascii=False) for key, value in found.items())
    return all(_letters(member) in letters for member in members)


def _letters(text: str) -> str:
    unescaped = re.sub(r"\\u[0-9a-fA-F]{4}|\\[nrt]", "", text)
    return re.sub(r"[^a-z0-9]", "", unescaped.lower())


@dataclass(frozen=True)
class ReplyFormat:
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


def _choice(instruction: str, points: dict[str, float]) -> ReplyFormat:
    def read(reply: dict[str, Any]) -> Score:
        return Score(points[_label(reply["verdict"], list(points))], _reason(reply))

    return ReplyFormat(
        instruction, "verdict", _object(reason=_TEXT, verdict=_one_of(list(points))), read
    )


PASS_OR_FAIL = _choice(
    'Reply with one JSON object: "reason", a few sentences that weigh the evidence and name '
    'any fault, and then "verdict", which is "pass" for yes and "fail" for no.',
    {"pass": 1.0, "fail": 0.0},
)
PREFERENCE = _choice(
    "There are two answers. Put the question to each, and decide which does better. Their "
    'order means nothing. Reply with one JSON object: "reason", a few sentences that compare '
    'them, and then "verdict", which is "first", "second" or "tie".',
    {"first": 1.0, "second": 0.0, "tie": 0.5},
)


def rating(top: int) -> ReplyFormat:
    steps = list(range(1, top + 1))

    def read(reply: dict[str, Any]) -> Score:
        if isinstance(value := reply["score"], bool) or value not in steps:
            raise Unreadable(f'the judge\'s score "{clip(as_text(value), 40)}" is not 1 to {top}')
        return Score(float(value), _reason(reply))

    return ReplyFormat(
        'Reply with one JSON object: "reason", a few sentences that weigh the evidence and name '
        f'any fault, and then "score", a whole number from 1 (not at all) to {top} (fully).',
        "score",
        _object(reason=_TEXT, score={"type": "integer", "enum": steps}),
        read,
        (1.0, float(top)),
    )


def itemised(items: Items) -> ReplyFormat:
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
    return ReplyFormat(
        'Reply with one JSON object whose "items" is a list. Each entry has "text", then "reason" '
        f'in one sentence, then "verdict", one of: {", ".join(items.labels)}.',
        "items",
        _object(items={"type": "array", "items": item}),
        read,
    )
