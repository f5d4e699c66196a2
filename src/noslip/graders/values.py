"""Comparing answers with references."""

import json
from typing import Any, NoReturn

from noslip.graders.base import GraderOptions
from noslip.records import Case, as_text
from noslip.text import clip


class ValueOptions(GraderOptions, frozen=True, kw_only=True):
    value: Any = None  # default: the case's `expected`

    def reference(self, case: Case) -> Any:
        return case.expected if self.value is None else self.value


def quoted(value: Any) -> str:
    return f'"{clip(as_text(value), 80)}"'


def parse_json(text: str) -> Any:
    """Strict JSON: Python's reader would also take NaN and Infinity. Raises ValueError."""

    def refuse(name: str) -> NoReturn:
        raise ValueError(f"{name} is not JSON")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def same_json(left: Any, right: Any) -> bool:
    """Equality as JSON has it: 1 equals 1.0, and true equals neither."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_json(left[k], right[k]) for k in left)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same_json, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def same_value(left: Any, right: Any) -> bool:
    """Two texts match but for outer space and line endings; text beside data is read as JSON."""
    if isinstance(left, str) and isinstance(right, str):
        return left.strip().replace("\r\n", "\n") == right.strip().replace("\r\n", "\n")
    try:
        return same_json(*(parse_json(v) if isinstance(v, str) else v for v in (left, right)))
    except ValueError:
        return False
