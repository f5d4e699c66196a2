"""Tiers: how much to sample, and what may be skipped or reused."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from noslip.config.section import Options, Section
from noslip.core.errors import NoslipError, suggest

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Repeats = Annotated[int, Meta(ge=1, le=1000)]


class RunBudget(Options, frozen=True, kw_only=True):
    """Spending any of these ends the run with `error`."""

    usd: Positive | None = None
    tokens: Count | None = None
    minutes: Positive | None = None


class Tier(Options, frozen=True, kw_only=True):
    extends: str | None = None
    sampling: Literal["all", "until_decided"] = "all"
    repeats: Repeats = 3  # of every case; when sampling until decided, the most for one case
    max_repeats: Repeats | None = None  # while a regression gate is undecided; default: twice
    max_samples: Count | None = None  # for each suite, when sampling until decided
    max_minutes: Positive | None = None  # the same; reaching either is no error
    judges: Literal["all", "essential"] = "all"
    watch: bool = False
    cache: bool = False  # whether the agent's answers may come from the cache
    always: str | list[str] = []
    on_inconclusive: Literal["warn", "block"] = "warn"
    budget: RunBudget = RunBudget()
    runs_per_month: Annotated[int, Meta(ge=0)] = 30  # only `noslip plan` reads this

    @property
    def pinned_tags(self) -> list[str]:
        return [self.always] if isinstance(self.always, str) else list(self.always)

    @property
    def sequential(self) -> bool:
        return self.sampling == "until_decided"

    def in_full(self) -> "Tier":
        """A sampling tier then takes every case once, and more only while a gate is undecided."""
        tier = msgspec.structs.replace(self, judges="all", watch=False, cache=False)
        if not self.sequential:
            return tier
        every = msgspec.structs.replace(tier, sampling="all", repeats=1, max_repeats=self.repeats)
        return msgspec.structs.replace(every, max_samples=None, max_minutes=None)


DEFAULT_TIER = "nightly"
BUILT_IN = {
    "pr": Tier(
        sampling="until_decided",
        repeats=5,
        max_samples=300,
        max_minutes=3,
        judges="essential",
        watch=True,
        cache=True,
        runs_per_month=400,
    ),
    "merge": Tier(sampling="until_decided", repeats=5, cache=True, runs_per_month=100),
    "nightly": Tier(),
}


def read_tiers(section: Section) -> dict[str, Tier]:
    """The built-in tiers with the user's changes, and the user's own."""
    tiers = dict(BUILT_IN)
    for name, entry in section.entries().items():
        given = entry.parse(Tier)
        parent = given.extends or name
        if given.extends and parent not in tiers:
            raise entry["extends"].error(f'no tier "{parent}" so far. {suggest(parent, tiers)}')
        changes = {key: getattr(given, key) for key in entry.entries()}
        tier = tiers[name] = msgspec.structs.replace(tiers.get(parent, Tier()), **changes)
        if not tier.sequential and (limits := {"max_samples", "max_minutes"} & changes.keys()):
            raise entry[min(limits)].error(f"{min(limits)} needs `sampling: until_decided`.")
    return tiers


def find_tier(tiers: dict[str, Tier], name: str) -> Tier:
    if name not in tiers:
        raise NoslipError(f'There is no tier "{name}". {suggest(name, tiers)}')
    return tiers[name]
