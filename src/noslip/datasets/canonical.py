"""The one form that a value has whichever format it was kept in. Hashes and ids are made of it.

Committed baselines hold those hashes, so a change here changes every user's ruler.
"""

import re
from decimal import Decimal
from typing import Any

from noslip.core.records import as_text
from noslip.datasets.limits import exceeded_limit, may_be_deep
from noslip.datasets.row import cell_value

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_FLOAT = re.compile(r"-?\d+(?:\.\d+|(?:\.\d+)?[eE][-+]?\d+)")
_BEFORE_FORMULA = re.compile(r" +(?=[-+=@])")


def canonical(value: Any) -> Any:
    """An object's own members count as cells too, since `columns` can gather them from cells."""
    value = _as_cell(value)
    if isinstance(value, dict):
        return {name: _as_cell(member) for name, member in value.items()}
    return value


def number_text(number: float) -> str:
    """With the digits that a workbook keeps: it is written with 16, and shows 15."""
    written = f"{number:.16g}"
    if written.lstrip("-").isdigit():
        return str(int(written))
    return format(Decimal(f"{Decimal(written):.15g}").normalize(), "f")


def _as_cell(value: Any) -> Any:
    """A cell cannot tell 4 from "4", or [4] from "[4]"."""
    if value is None:
        return ""
    if not isinstance(value, str):
        if isinstance(value, float):
            return number_text(value)
        return value if isinstance(value, dict | list) else as_text(value)
    text = value.replace("\r\n", "\n")
    if text[:1].isalpha():
        return _BOOLEANS.get(text, text)
    if _FLOAT.fullmatch(text):  # only as a program writes a number: 1.10 may be a version
        number = float(text)
        return number_text(number) if text.lower() in (repr(number), as_text(number)) else text
    if space := _BEFORE_FORMULA.match(text):  # which keeps a spreadsheet from running it
        return _as_cell(text[space.end() :])
    try:
        parsed = cell_value(text)
    except RecursionError:
        return text
    return text if may_be_deep(text) and exceeded_limit(parsed) else parsed
