"""Reading a score from a table's cell, or from another tool's JSON."""

import math
import re
import unicodedata
from typing import Any

from noslip.core.records import as_text

_WORDS = dict.fromkeys(("pass", "passed", "true", "yes"), 1.0)
_WORDS |= dict.fromkeys(("fail", "failed", "false", "no"), 0.0)
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null"}
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,}))")  # 1,234 could be either


def read_score(value: Any, *, formatted: bool = False) -> float | str | None:
    """A finite number, None for a missing score, or else the text in lower case, spaced evenly.

    `1`, `1.0`, `yes` and `PASS` are one score. With `formatted`, so are `100%` and `1,0`.
    """
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    text = " ".join(unicodedata.normalize("NFKC", as_text(value)).casefold().split())
    if text in _MISSING:
        return None
    digits = text.removesuffix("%").rstrip() if formatted else text
    if formatted and _DECIMAL_COMMA.fullmatch(digits):
        digits = digits.replace(",", ".")
    try:
        number = float(digits) / (100 if text.endswith("%") else 1)
    except ValueError:
        return _WORDS.get(text.removesuffix("."), text)
    return number if math.isfinite(number) else text
