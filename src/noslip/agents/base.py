"""What every kind of agent is given and gives back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from noslip.agents.trial import Trial
from noslip.config.section import Options, Section
from noslip.core.files import shown
from noslip.core.records import Case, Output
from noslip.datasets.dataset import Dataset
from noslip.providers import Models
from noslip.run_scope import RunScope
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
    section: Section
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
class Agent:
    options: AgentOptions
    answer: Answer
    files: Sequence[Path] = ()  # its own code, as far as noslip can tell
    available: Mapping[str, int] | None = None  # answers for each case, when they are finite
    # `build_agent` adds the rest.
    cache_version: str | None = None  # None unless whole answers may be cached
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
