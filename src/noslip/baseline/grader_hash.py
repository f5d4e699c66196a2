"""A grader's hash: `MAIN`, and `+KEY=HASH` for each indirect dependency, such as a data file.

Not every run can see each dependency, so two hashes are compared on those that both have.
"""

from collections.abc import Mapping
from urllib.parse import quote, unquote


def with_indirect(main: str | None, indirect: Mapping[str, str]) -> str | None:
    parts = "".join(f"+{quote(key, '/:')}={content}" for key, content in sorted(indirect.items()))
    return (main or "") + parts if parts else main


def _split(content: str | None) -> tuple[str, dict[str, str]]:
    """None is a grader that is gone, or that only individual cases define."""
    main, *parts = (content or "").split("+")
    return main, {unquote(part.partition("=")[0]): part.partition("=")[2] for part in parts}


def changed_indirectly(first: str | None, second: str | None) -> list[str]:
    one, other = _split(first)[1], _split(second)[1]
    return [key for key, content in one.items() if other.get(key, content) != content]


def same_grader(first: str | None, second: str | None) -> bool:
    return _split(first)[0] == _split(second)[0] and not changed_indirectly(first, second)


def promoted_graders(before: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """The run's hashes, plus the baseline's data files that it could not see (as without git)."""
    merged = {}
    for name, content in now.items():
        main, indirect = _split(content)
        kept = _split(before.get(name))[1] if same_grader(before.get(name), content) else {}
        merged[name] = with_indirect(main, kept | indirect) or content
    return merged
