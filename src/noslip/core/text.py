"""Text for output: escaping control characters, cutting it short, plurals and amounts."""

import re
from collections.abc import Callable, Iterable
from typing import Any

# Controls, lone surrogates, and the bidi overrides that reorder what a terminal shows.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub's runner obeys "::cmd::" at the start of a line, which wrapping can create anywhere,
# and "##[cmd]" at any position. Azure's form is "##vso[".
_CI_COMMAND = re.compile(r"(?<!\S):(?=:)|#(?=#(?:vso)?\[)")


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


def head(text: str, length: int) -> str:
    """The text's start, to the end of a word, for the same reason."""
    if len(text) <= length:
        return text
    return text[: length - 500] + re.sub(r"\S*\Z", "", text[length - 500 : length]) + "..."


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
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
