"""Which deployment is the new one, and which it replaces."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from noslip.core.errors import NoslipError

UNLABELLED = "unlabelled"
_CLEAR_LEAD = 30  # conversations; with less, two deployments' order of arrival may be chance
_VERSION = re.compile(r"(\D*)(\d{1,6}|\d{1,14}(?:[._-]\d{1,14})+)")
_AGES = {
    **dict.fromkeys((UNLABELLED, "old", "previous", "stable", "baseline", "control"), -1),
    **dict.fromkeys(("new", "canary", "candidate"), 1),
}


class Deployment(NamedTuple):
    name: str
    arrival: int  # how many conversations of others had come before its first
    conversations: int


class Rollout(NamedTuple):
    new: str | None
    previous: str | None


class Ambiguous(NoslipError):
    """A guess could take the canary for the control, and pass it for being worse."""


def is_reused(name: str | None) -> bool:
    """Whether it names a role, such as `canary`, that each rollout's new deployment takes."""
    return _AGES.get((name or "").lower(), 0) > 0


def find_rollout(seen: Sequence[Deployment], named: Rollout, failed: Collection[str]) -> Rollout:
    new = named.new or _newest([d for d in seen if d.name != named.previous], "--new")
    others = [d for d in seen if d.name != new and d.name not in failed]
    return Rollout(new, named.previous or _newest(others, "--previous"))


def _newest(deployments: Sequence[Deployment], option: str) -> str | None:
    if not deployments:
        return None
    *earlier, last = sorted(deployments, key=lambda deployment: deployment.arrival)
    winner = last
    for other in earlier:
        winner = other if _is_newer(other, winner) else winner
    for other in deployments:
        if other is not winner and _is_newer(winner, other) is None:
            raise Ambiguous(
                f'"{other.name}" and "{winner.name}" appeared together, and their names do not '
                f"say which is newer. Name it with {option}."
            )
    return winner.name


def _is_newer(one: Deployment, other: Deployment) -> bool | None:
    first, second = _VERSION.fullmatch(one.name), _VERSION.fullmatch(other.name)
    if first and second and first[1] == second[1]:
        numbers = [[int(part) for part in re.split("[._-]", m[2])] for m in (first, second)]
        return numbers[0] > numbers[1]
    if lead := _AGES.get(one.name.lower(), 0) - _AGES.get(other.name.lower(), 0):
        return lead > 0
    lead = one.arrival - other.arrival
    return lead > 0 if abs(lead) >= _CLEAR_LEAD else None
