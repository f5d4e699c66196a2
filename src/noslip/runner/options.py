"""What the caller asked of one run."""

import secrets

from msgspec import Struct, field


class RunOptions(Struct, frozen=True, kw_only=True):
    tier: str = ""  # default: that of the resumed run, or else nightly
    suites: tuple[str, ...] = ()  # default: all
    cases: tuple[str, ...] = ()  # default: all
    repeats: int | None = None
    concurrency: int | None = None
    seed: int = field(default_factory=lambda: secrets.randbelow(2**31))
    cache: bool = True
    full: bool = False  # every case afresh, so that the run can be promoted
    resume: bool = False
    base: str | None = None  # the git ref that this change would merge into
    allow_new_suites: bool = False  # one that the change adds may lack a baseline
    shard: tuple[int, int] | None = None  # which of how many, from 1
    regrade: str | None = None  # a stored run, whose answers stand in for the agent
