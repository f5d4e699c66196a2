"""Paths into JSON-like data: `order.items[0].sku`, `[-1]`, `[*]`, `[name=search]`, `["a.b"]`."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from noslip.core.errors import NoslipError
from noslip.core.records import as_text
from noslip.graders.values import as_data


class Each(NamedTuple):
    """Every item of a list, or those whose field has this value."""

    field: str | None = None
    value: str = ""

    def takes(self, item: Any) -> bool:
        if self.field is None:
            return True
        return isinstance(item, dict) and as_text(item.get(self.field)) == self.value


Step = str | int | Each
ABSENT: Any = object()

_STEP = re.compile(
    r"""\.(?P<key>[^.\[\]*]+)|\[(?P<index>-?\d{1,9})\]|\[(?P<q>["'])(?P<quoted>.*?)(?P=q)\]"""
    r"""|\[\*\]|\[(?P<field>[\w-]+) ?= ?["']?(?P<value>[^\]="']+)["']?\]"""
)


def parse_path(path: str) -> list[Step]:
    text, position = path if path.startswith("[") else f".{path}", 0
    steps: list[Step] = []
    while position < len(text):
        if not (match := _STEP.match(text, position)):
            raise NoslipError(
                f'"{path}" is not a path. Write it like output.items[0].id, with [-1] for the '
                "last item, [*] for all, and [name=search] for some."
            )
        position = match.end()
        if match["index"]:
            steps.append(int(match["index"]))
        elif (key := match["key"] or match["quoted"]) is not None:
            steps.append(key)
        else:
            steps.append(Each(match["field"], match["value"] or ""))
    return steps


def follow(value: Any, steps: list[Step]) -> Any:
    """What the path leads to, or ABSENT. From an `Each` on, it is a list, which may be empty."""
    found, several = [value], False
    for step in steps:
        containers = [_opened(item) for item in found]
        if isinstance(step, Each):
            lists = [c for c in containers if isinstance(c, list | tuple)]
            if not (lists or several):
                return ABSENT
            found, several = [item for items in lists for item in items if step.takes(item)], True
        elif isinstance(step, int):
            lists = [c for c in containers if isinstance(c, list | tuple)]
            found = [items[step] for items in lists if -len(items) <= step < len(items)]
        else:
            found = [c[step] for c in containers if isinstance(c, dict) and step in c]
    return found if several else next(iter(found), ABSENT)


def _opened(value: Any) -> Any:
    """Answers, tool results and spreadsheet cells often hold JSON as text."""
    with suppress(ValueError):
        return as_data(value)
    return value
