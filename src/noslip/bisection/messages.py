"""What the search and a commit's process say to each other, one line of JSON at a time."""

from typing import Any

from msgspec import Struct

from noslip.config.tiers import RunBudget
from noslip.core.records import Case, Sample


class Start(Struct):
    config: str  # its path in the worktree, where it may be absent
    suite: str
    fallback: dict[str, Any]  # the checkout's config, for a commit that does not have the suite
    cases: list[Case]
    seed: int
    budget: RunBudget
    changed: list[str] = []  # the files that differ between the ends


class Ready(Struct):
    problem: str | None = None  # why there is no agent
    concurrency: int = 1
    timeout: float = 0
    available: dict[str, int] | None = None
    borrowed: bool = False  # whether the agent's section is the checkout's


class Ask(Struct):
    case: int
    repeat: int


class Answer(Struct):
    case: int
    repeat: int
    sample: Sample | None = None  # ungraded
    halt: str = ""
    same: str = ""  # why the agent may be the same at every commit
