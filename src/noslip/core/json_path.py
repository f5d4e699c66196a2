"""Paths into JSON-like data: `order.items[0].sku`, `[-1]`, `[*]`, `[name=search]`, `["a.b"]`."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from noslip.core.errors import NoslipError
from noslip.core.records import as_text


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


def follow(
    value: Any,
    steps: list[Step],
    decode: Callable[[Any], Any] = lambda value: value,
    *,
    dotted_indexes: bool = False,
) -> Any:
    """What the path leads to, or ABSENT. From an `Each` on, it is a list, which may be empty.

    `decode` is applied to each value before a step into it. With `dotted_indexes`, `items.0` and
    `items[0]` mean the same.
    """
    found, several = [value], False
    for step in steps:
        parents = list(map(decode, found))
        if isinstance(step, Each):
            lists = [parent for parent in parents if isinstance(parent, list | tuple)]
            if not (lists or several):
                return ABSENT
            found, several = [item for items in lists for item in items if step.takes(item)], True
        else:
            children = (_child(parent, step, dotted_indexes) for parent in parents)
            found = [child for child in children if child is not ABSENT]
    return found if several else next(iter(found), ABSENT)


def _child(parent: Any, step: str | int, dotted_indexes: bool) -> Any:
    if dotted_indexes and re.fullmatch(r"-?\d{1,9}", str(step)):
        step = str(step) if isinstance(parent, dict) else int(step)
    if isinstance(step, str):
        return parent.get(step, ABSENT) if isinstance(parent, dict) else ABSENT
    exists = isinstance(parent, list | tuple) and -len(parent) <= step < len(parent)
    return parent[step] if exists else ABSENT
