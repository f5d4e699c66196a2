"""A grader's hash: `MAIN`, and `+KEY=HASH` for each thing that it depends on indirectly.

Not every run knows of each such thing, so two hashes are compared on those that both have.
"""

from collections.abc import Mapping


def with_indirect(main: str | None, indirect: Mapping[str, str]) -> str | None:
    parts = "".join(f"+{key}={content}" for key, content in sorted(indirect.items()))
    return (main or "") + parts if parts else main


def same_grader(first: str | None, second: str | None) -> bool:
    """None is a grader that is gone, or that only single cases bring."""
    (main, *parts), (other_main, *other_parts) = ((h or "").split("+") for h in (first, second))
    keys = [part.partition("=")[0] for part in {*parts, *other_parts}]
    return main == other_main and len(keys) == len(set(keys))
