"""Scores, slices and case ids from the fields of another tool's results."""

import re
from collections.abc import Iterable
from typing import Any

from noslip.core.records import Score, as_text, plain
from noslip.core.storable import MAX_MESSAGE
from noslip.core.text import clip, head
from noslip.datasets.cases import derived_id, label
from noslip.datasets.row import read_score


def score_of(value: Any, reason: Any = None) -> Score:
    """A value that is not a score counts as unmeasured, not as zero."""
    if not isinstance(found := read_score(value), float):
        return unmeasured_score(reason or f"the score {as_text(value) or 'null'} is not a number")
    return Score(found, head(as_text(plain(reason)), MAX_MESSAGE))


def unmeasured_score(reason: Any) -> Score:
    return Score(reason=clip(as_text(reason), 500), status="unmeasured")


def slice_of(metadata: Any) -> str | None:
    known = metadata if isinstance(metadata, dict) else {}
    return label(known.get("slice")) or label(known.get("category"))


def content_ids(entries: Iterable[tuple[Any, Any]]) -> list[str]:
    """A readable id for each input. Each entry's second value separates cases with one input."""
    keyed = [(content, derived_id(content), derived_id(rest)) for content, rest in entries]
    variants: dict[str, set[str]] = {}
    for _, key, rest in keyed:
        variants.setdefault(key, set()).add(rest)
    return [
        _slug(content) + key + (f"-{rest[:6]}" if len(variants[key]) > 1 else "")
        for content, key, rest in keyed
    ]


def _slug(content: Any) -> str:
    parts = [content[key] for key in sorted(content)] if isinstance(content, dict) else [content]
    # The question is usually the part with the most words.
    text = max((as_text(part)[:300] for part in parts), key=lambda t: t.count(" "), default="")
    words = re.findall(r"[^\W_]+", text.lower())
    # Long words with digits may be API keys or card numbers.
    harmless = (word for word in words[:4] if word.isalpha() or len(word) < 4)
    return "".join(f"{word[:12]}-" for word in harmless)
