"""Finding personal data and credentials in text, by their shape and their checksums.

Names and street addresses have no shape, and are not found. Every repetition that a search can
restart in is bounded, so time grows with the length of the text and no faster.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from noslip.core.text import map_text


class Found(NamedTuple):
    kind: str
    text: str


class _Detector(NamedTuple):
    pattern: str  # its first group, if it has one, is the candidate
    confirm: Callable[[str], str | None] = str  # the prefix of a candidate that is valid, if any


def _email(text: str) -> str | None:
    return None if re.search(r"@\dx\.(?:png|jpe?g|gif|webp|svg)$", text) else text


def _prefixes(text: str) -> Iterator[str]:
    """The text, then without its last group, and so on: a date or a word may follow a number."""
    yield text
    for gap in reversed(list(re.finditer(r"[\s-]", text))):
        yield text[: gap.start()]


def _card(text: str) -> str | None:
    from stdnum import luhn

    for part in _prefixes(text):
        digits = re.sub(r"\D", "", part)
        # Of the 13 and 14 digit numbers, those that start with 2 are timestamps.
        if len(digits) >= (15 if text[0] == "2" else 13) and luhn.is_valid(digits):
            return part
    return None


def _iban(text: str) -> str | None:
    from stdnum.iso7064 import mod_97_10  # stdnum.iban would pass over countries that it lacks

    for part in _prefixes(text):
        code = "".join(part.split())
        if len(code) >= 15 and mod_97_10.is_valid(code[4:] + code[:4]):
            return part
    return None


def _phone(text: str) -> str | None:
    fewest, most = {"+": (9, 15), "0": (10, 11)}.get(text[0], (10, 11))
    return next((p for p in _prefixes(text) if fewest <= sum(map(str.isdigit, p)) <= most), None)


def _ip(text: str) -> str | None:
    try:
        return text if ipaddress.ip_address(text).is_global else None
    except ValueError:
        return None


def _random_looking(text: str) -> str | None:
    """Not a placeholder such as sk-your-key-goes-here or ghp_xxxxxxxx."""
    tail = text[-20:]
    mixed = re.search(r"\d", tail) or (tail != tail.lower() and tail != tail.upper())
    return text if mixed and len(set(tail)) > 5 and "EXAMPLE" not in text else None


def _password(text: str) -> str | None:
    placeholder = re.fullmatch(r"(?i)[<\[{$%*].*|x+|\.+|(?:your|my)?[_-]?pass(?:word|wd)?", text)
    return None if placeholder else text


_GAP = r"[ \u00a0\u202f-]"
# Not in the middle of a longer number, a decimal fraction or a hexadecimal id.
_START, _END = r"(?<!\d)(?<!\d[.a-fA-F])", r"(?![.a-fA-F]?\d)"
# Not in the middle of a word. A line break inside JSON text is written with a letter.
_WORD = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"

# Where two matches overlap, the kind that is listed first wins.
_PERSONAL = {
    "email": _Detector(r"[\w.+%-]{1,64}@(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}", _email),
    "iban": _Detector(
        rf"{_WORD}[A-Z]{{2}}\d\d(?: ?[A-Z0-9]{{4}}){{2,7}}(?: ?[A-Z0-9]{{1,3}})?\b", _iban
    ),
    "card": _Detector(
        rf"(?=[2-6]){_START}(?:\d{{13,19}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
        rf"|(?:\d{{4}}{_GAP}){{3}}(?:\d{{4}}(?:{_GAP}\d{{3}})?|\d{{1,3}})){_END}",
        _card,
    ),
    "ssn": _Detector(r"(?<![\d-])(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}(?!-?\d)"),
    "ip": _Detector(
        r"(?<![\w.])(?<![Vv]ersion )(?:\d{1,3}\.){3}\d{1,3}(?!\.?\d)"
        r"|(?<![\w:])[23][0-9a-fA-F]{3}(?::[0-9a-fA-F]{0,4}){2,7}(?![\w:])",
        _ip,
    ),
    "phone": _Detector(
        r"(?<![\d+])\+[1-9](?:[ .-]?(?:\(\d{1,4}\)|\d)){6,15}(?!\d)"
        r"|(?<![\d.-])(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}(?![.-]?\d)"
        r"|(?<![\d.:/-])(?<!\d )(?:[2-9]\d\d \d{3} \d{4}|0[1-9]\d{0,3}(?: \d{2,8}){1,4})(?! ?\d)",
        _phone,
    ),
}

_SECRETS = {
    "private-key": _Detector(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\w\s+/=\\:,.]|-(?!----)){40,}+"
        r"(?:-----END [A-Z ]{0,40}-----)?"
    ),
    "api-key": _Detector(
        rf"{_WORD}(?:sk-[\w-]{{20,300}}|[sr]k_(?:live|test)_\w{{16,300}}|gh[pousr]_\w{{30,300}}"
        r"|github_pat_\w{30,300}|glpat-[\w-]{20,300}|xox[abeprs]-[\w-]{20,300}|AIza[\w-]{35}"
        r"|(?:AKIA|ASIA)[A-Z0-9]{16}|(?:hf|npm|gsk)_[A-Za-z0-9]{30,300}|pypi-AgE[\w-]{50,300})",
        _random_looking,
    ),
    "token": _Detector(
        r"(?<![\w-])(eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,})|\bBearer ([\w.~+/=-]{20,})"
        r"|hooks\.slack\.com/services/([\w/]{30,})",
        _random_looking,
    ),
    "password": _Detector(r"://[^\s:/@]{0,64}:([^\s/@]{4,128})@\w", _password),
}

_DETECTORS = _SECRETS | _PERSONAL


def find_personal(text: str) -> list[Found]:
    """Email addresses and card, bank, social security, IP and phone numbers, in their order."""
    return [found for _, found in _scan(text, _PERSONAL)]


def find_secrets(text: str) -> list[Found]:
    """Private keys, API keys, tokens and passwords in addresses, in their order."""
    return [found for _, found in _scan(text, _SECRETS)]


def mask_personal(value: Any) -> Any:
    """JSON-like data with each piece of personal data, and each credential, named by its kind.

    Different ones stay different, as [email] and [email 2], so the text keeps its meaning.
    """
    seen: dict[str, dict[str, int]] = {}

    def mask(text: str) -> str:
        parts, end = [], 0
        for start, (kind, found) in _scan(text, _DETECTORS):
            numbers = seen.setdefault(kind, {})
            number = numbers.setdefault(found, len(numbers) + 1)
            parts += [text[end:start], f"[{kind}]" if number == 1 else f"[{kind} {number}]"]
            end = start + len(found)
        return "".join(parts) + text[end:]

    return map_text(value, mask, numbers=True)


def _scan(text: str, kinds: Collection[str]) -> list[tuple[int, Found]]:
    finds, taken = [], bytearray(len(text))
    for kind in kinds:
        if kind == "email" and "@" not in text:  # the one search that restarts inside words
            continue
        position = 0
        while match := _compiled(kind).search(text, position):
            start, candidate = match.start(match.lastindex or 0), match[match.lastindex or 0]
            found = _DETECTORS[kind].confirm(candidate)
            if found and 1 not in taken[start : start + len(found)]:
                position = start + len(found)
                taken[start:position] = b"\1" * len(found)
                finds.append((start, Found(kind, found)))
            else:  # the real number may start inside the false one
                position = match.start() + 1 if kind in ("card", "iban") else match.end()
    return sorted(finds)


@cache
def _compiled(kind: str) -> re.Pattern[str]:
    return re.compile(_DETECTORS[kind].pattern, re.NOFLAG if kind == "email" else re.ASCII)
