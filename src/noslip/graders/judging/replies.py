"""Finding the JSON verdict in a judge's reply. A doubtful one is refused."""

import json
import re
from collections.abc import Iterable
from typing import Any

from noslip.core.text import clip
from noslip.providers.chat import Reply

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r'\{\s*"')
_MOST_OPENINGS = 50  # to try, in a reply with text before its object


class Unreadable(Exception):
    """The judge replied, but not with a verdict that can be relied on."""


def read_object(reply: Reply, key: str, evidence: Iterable[str]) -> dict[str, Any]:
    """The JSON object that is the whole reply or ends it, and that has `key`.

    An object that the judge may have taken from the evidence is the agent's word, not the judge's.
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
