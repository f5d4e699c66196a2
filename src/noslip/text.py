"""Escaping and masking: other people's text stays text, and secrets stay out."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

MASK = "[masked]"

# Controls, lone surrogates, and the bidi overrides that reorder what a terminal shows.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub's runner obeys "::cmd::" at the start of a line, which wrapping can create anywhere,
# and "##[cmd]" at any position. Azure's form is "##vso[".
_CI_COMMAND = re.compile(r"(?<!\S):(?=:)|#(?=#(?:vso)?\[)")
_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|WEBHOOK)(?:_|$)", re.I)
_SHORTEST_SECRET = 8  # shorter values are flags and counts, and would mask ordinary words

_declared_secrets: set[str] = set()


def visible(text: str) -> str:
    """Spell out control characters, so that they show and do nothing."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def printable(text: str) -> str:
    """Text that neither a terminal nor a CI runner takes for a command."""
    return _CI_COMMAND.sub(r"\g<0>\\", visible(text))


def clip(text: str, width: int = 120) -> str:
    """The text on one line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 3] + "..."


def tail(text: str, length: int) -> str:
    """The text's end, from the start of a word: half a secret could no longer be masked."""
    return text if len(text) <= length else re.sub(r"\A\S{0,500}", "", text[-length:])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float) -> str:
    if amount >= 0.1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, quoted, and a count of the rest."""
    everything = list(names)
    shown = ", ".join(f'"{clip(name, 80)}"' for name in everything[:limit])
    rest = len(everything) - limit
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def declare_secret(value: str) -> None:
    """Keep this value out of everything that noslip stores or prints from now on."""
    if len(value) >= _SHORTEST_SECRET:
        _declared_secrets.add(value)


def known_secrets() -> frozenset[str]:
    """Declared secrets, and the values of environment variables that are named like one."""
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return frozenset(v for v in (*named, *_declared_secrets) if len(v) >= _SHORTEST_SECRET)


class SecretScanner:
    """The known secrets, kept at hand for searching many JSON bodies. More may be declared."""

    def __init__(self) -> None:
        self.refresh()

    def refresh(self) -> None:
        self._declared, self.secrets = len(_declared_secrets), known_secrets()
        texts = [encodable(secret) for secret in self.secrets]
        spellings = (json.dumps(t, ensure_ascii=flag) for t in texts for flag in (True, False))
        self._encoded = {spelling[1:-1].encode() for spelling in spellings}

    def found_in(self, body: bytes) -> bool:
        if self._declared != len(_declared_secrets):
            self.refresh()
        return any(secret in body for secret in self._encoded)


def redact(text: str, secrets: Collection[str] | None = None) -> str:
    """The text without the given strings, which default to the known secrets."""
    for secret in sorted(known_secrets() if secrets is None else secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def map_text(value: Any, change: Callable[[str], str], *, numbers: bool = False) -> Any:
    """JSON-like data with `change` applied to every string in it, keys too.

    With `numbers`, a whole number whose digits would change becomes that text.
    """
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_text(k, change): map_text(v, change, numbers=numbers) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change, numbers=numbers) for item in value]
    if numbers and isinstance(value, int) and (changed := change(str(value))) != str(value):
        return changed
    return value


def encodable(text: str) -> str:
    """The text with each lone surrogate, which UTF-8 cannot hold, replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
