"""What every kind of agent is given and gives back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from noslip.agents.trial import Trial
from noslip.config.section import Options, Section
from noslip.core.environment import expand
from noslip.core.errors import NoslipError
from noslip.core.files import matching, shown
from noslip.core.records import Case, Output
from noslip.core.text import some
from noslip.datasets.dataset import Dataset
from noslip.providers import Models
from noslip.run_scope import RunScope
from noslip.runtime.clock import parse_moment, per_call_clock
from noslip.usercode.dependencies import Observer


class AgentOptions(Options, frozen=True, kw_only=True):
    concurrency: Annotated[int, Meta(ge=1, le=4096)] = 8
    timeout: Annotated[float, Meta(gt=0)] = 60  # seconds for one sample


class SampleBudget(Options, frozen=True, kw_only=True):
    """A sample that runs past either has crashed."""

    usd: Annotated[float, Meta(gt=0)] | None = None
    steps: Annotated[int, Meta(ge=0)] | None = None


class CacheOptions(Options, frozen=True, kw_only=True):
    """All that the agent's answers depend on. Declaring it lets them be cached whole."""

    files: list[str] = []
    version: str | int | float | None = None


class UserOptions(Options, frozen=True, kw_only=True):
    """A model that plays the user, in cases that have a `user` field."""

    model: str
    max_turns: Annotated[int, Meta(ge=1, le=1000)] = 10


class LiveOptions(AgentOptions, frozen=True, kw_only=True):
    """The options of every kind but `recorded`."""

    budget: SampleBudget = SampleBudget()
    cache: CacheOptions | None = None
    clock: str | None = None
    user: UserOptions | None = None


Answer = Callable[[Case, Trial], Awaitable[Output]]


@dataclass(frozen=True)
class AgentContext:
    scope: RunScope
    dataset: Dataset
    section: Section = field(default_factory=lambda: Section({}, "the agent"))
    observers: list[Observer] = field(default_factory=list)  # a kind adds those of its code

    @property
    def root(self) -> Path:
        return self.scope.project.root

    @property
    def models(self) -> Models:
        return self.scope.models

    def case_section(self, case: Case) -> Section:
        """A case's further fields, for errors that name the case."""
        place = shown(self.dataset.files[0]) if self.dataset.files else "the dataset"
        return Section(case.fields, f'{place}, case "{case.id}"')


@dataclass(frozen=True)
class SampleSetup:
    """What is the same for every kind of live agent: its budget, its clock and its cache key."""

    budget: SampleBudget
    now: datetime | None
    root: Path
    files: Sequence[Path] = ()
    version: str | None = None  # None unless whole answers may be cached

    def apply(self, case: Case, trial: Trial) -> None:
        trial.max_steps, trial.max_usd = self.budget.steps, self.budget.usd
        trial.now = parse_moment(case.fields["clock"]) if "clock" in case.fields else self.now


def read_sample_setup(options: LiveOptions, context: AgentContext) -> SampleSetup:
    with context.section["clock"].blamed():
        now = None if options.clock is None else parse_moment(options.clock)
    own_clocks = "clock" in context.dataset.fields
    for case in context.dataset if own_clocks else ():
        if "clock" in case.fields:
            with context.case_section(case).blamed():
                parse_moment(case.fields["clock"])
    if now or own_clocks:
        context.scope.enter_context(per_call_clock())
    if not (cache := options.cache):
        return SampleSetup(options.budget, now, context.root)
    with context.section["cache"].blamed():
        if not cache.files and cache.version is None:
            raise NoslipError("say what the answers depend on: files, version or both.")
        if unmatched := [p for p in cache.files if not matching(context.root, [p])]:
            raise NoslipError(f"{some(unmatched)} matches no file, so no change could be seen.")
        files, version = matching(context.root, cache.files), expand(str(cache.version))
    return SampleSetup(options.budget, now, context.root, files, version)


@dataclass(frozen=True)
class Agent:
    options: AgentOptions
    answer: Answer
    files: Sequence[Path] = ()  # its own code, as far as noslip can tell
    available: Mapping[str, int] | None = None  # answers for each case, when they are finite
    setup: SampleSetup | None = None  # `build_agent` adds this and the rest
    models: Models | None = None
    observers: Sequence[Observer] = ()  # of the files that it loads as it runs

    def shows_tools(self) -> bool:
        """Whether its tool calls would be seen, even if it happens to make none."""
        if hasattr(self.options, "model") or getattr(self.options, "tools", None):
            return True
        sources = (file for file in self.files if file.suffix == ".py")
        return hasattr(self.options, "python") and any(
            b".tool_call(" in file.read_bytes() for file in sources
        )


def without_isolation(options: Any) -> Any:
    """It is the same agent in any process, so a stuck run can be resumed in worker processes."""
    if not isinstance(options, Mapping):
        return options
    return {key: value for key, value in options.items() if key != "isolation"}
