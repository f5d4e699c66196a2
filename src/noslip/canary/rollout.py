"""Which deployment is the new one, and which it replaces."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from noslip.core.errors import NoslipError
from noslip.store.canary.traffic import Deployment

UNLABELLED = "unlabelled"
_LEAST_ARRIVAL_GAP = 30  # conversations; with fewer, the order of arrival may be chance
_VERSION = re.compile(r"(\D*)(\d{1,6}|\d{1,14}(?:[._-]\d{1,14})+)")
_ROLE_ORDER = {
    **dict.fromkeys((UNLABELLED, "old", "previous", "stable", "baseline", "control"), -1),
    **dict.fromkeys(("new", "canary", "candidate"), 1),
}


class Rollout(NamedTuple):
    new: str | None
    previous: str | None


class AmbiguousRollout(NoslipError):
    """Raised instead of guessing: with the two swapped, a worse deployment would pass."""


def is_role_name(name: str | None) -> bool:
    """Whether it names a role, such as `canary`, that each rollout's new deployment takes."""
    return _ROLE_ORDER.get((name or "").lower(), 0) > 0


def find_rollout(seen: Sequence[Deployment], named: Rollout, failed: Collection[str]) -> Rollout:
    new = named.new or _newest([d for d in seen if d.name != named.previous], "--new")
    others = [d for d in seen if d.name != new and d.name not in failed]
    return Rollout(new, named.previous or _newest(others, "--previous"))


def _newest(deployments: Sequence[Deployment], option: str) -> str | None:
    if not deployments:
        return None
    *earlier, newest = sorted(deployments, key=lambda deployment: deployment.arrival)
    for other in earlier:
        newest = other if _is_newer(other, newest) else newest
    for other in deployments:
        if other is not newest and _is_newer(newest, other) is None:
            raise AmbiguousRollout(
                f'"{other.name}" and "{newest.name}" appeared together, and their names do not '
                f"say which is newer. Name it with {option}."
            )
    return newest.name


def _is_newer(one: Deployment, other: Deployment) -> bool | None:
    first, second = _VERSION.fullmatch(one.name), _VERSION.fullmatch(other.name)
    if first and second and first[1] == second[1]:
        numbers = [[int(part) for part in re.split("[._-]", m[2])] for m in (first, second)]
        return numbers[0] > numbers[1]
    if gap := _ROLE_ORDER.get(one.name.lower(), 0) - _ROLE_ORDER.get(other.name.lower(), 0):
        return gap > 0
    gap = one.arrival - other.arrival
    return gap > 0 if abs(gap) >= _LEAST_ARRIVAL_GAP else None
