"""`select` and `against`: pointing any grader at a part of the output, or of the case."""

import dataclasses
from collections.abc import Awaitable

from msgspec import Struct
from msgspec.structs import replace

from noslip.core.errors import NoslipError, suggest
from noslip.core.json_path import ABSENT, Each, Step, follow, parse_path
from noslip.core.records import Case, Chunk, Output, Score, ToolCall, plain
from noslip.datasets.row import column_key
from noslip.graders.base import Check, unreadable
from noslip.graders.values import data_or_text

_OF_OUTPUT = {"output": "value", "$": "value", "metadata": "metadata"}
_OF_TRACE = ("tool_calls", "chunks", "messages", "state")
_RECORDS: dict[str, type[Struct]] = {"tool_calls": ToolCall, "chunks": Chunk}


def with_select(check: Check, path: str) -> Check:
    root, *steps = parse_path(path.removeprefix("trace."))
    if not isinstance(root, str) or root not in (*_OF_OUTPUT, *_OF_TRACE):
        raise NoslipError(
            f"select starts with output, metadata, {', '.join(_OF_TRACE)}. For a field of the "
            f'answer, write "output{"." if isinstance(root, str) else ""}{path}".'
        )
    if root in _RECORDS and steps:
        _check_fields(root, steps)

    def score(case: Case, output: Output) -> Score | Awaitable[Score]:
        if root in _OF_OUTPUT:
            whole = getattr(output, _OF_OUTPUT[root])
        else:
            whole = plain(getattr(output.trace, root))
        if (part := follow(whole, steps, data_or_text)) is ABSENT:
            return unreadable(f"there is no {path}", check.bounds[0])
        return check.score(case, replace(output, value=part))

    reads = (root,) if root in ("tool_calls", "chunks", "messages") else ()
    return dataclasses.replace(check, score=score, reads=(*check.reads, *reads))


def _check_fields(root: str, steps: list[Step]) -> None:
    """A misspelt field would select an empty list, which every check for leaks passes."""
    if isinstance(item := steps[0], str):
        raise NoslipError(f'{root} is a list. For a field of each item, write "{root}[*].{item}".')
    fields = _RECORDS[root].__struct_fields__
    for name in (item.field if isinstance(item, Each) else None, *steps[1:2]):
        if name is not None and name not in fields:
            raise NoslipError(f'the items of {root} have no "{name}". {suggest(name, fields)}')


def with_against(check: Check, path: str) -> Check:
    root, *steps = parse_path(path)
    if not isinstance(root, str):
        raise NoslipError('against starts with a field of the case, as in "expected.tools".')
    field = column_key(root)

    def with_expected(case: Case) -> Case:
        part = follow(case.get(field), steps, data_or_text)
        return replace(case, expected=None if part is ABSENT else part)

    return dataclasses.replace(
        check,
        score=lambda case, output: check.score(with_expected(case), output),
        applies=lambda case: check.applies_to(with_expected(case)),
        needs_expected=check.needs_expected and field == "expected",
        parts=[
            dataclasses.replace(part, check=with_against(part.check, path)) for part in check.parts
        ],
    )
