"""What every kind of agent is given and gives back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from noslip.agents.trial import Trial
from noslip.config.section import Options
from noslip.datasets.dataset import Dataset
from noslip.providers import Models
from noslip.records import Case, Output


class AgentOptions(Options, frozen=True, kw_only=True):
    concurrency: Annotated[int, Meta(ge=1, le=4096)] = 8
    timeout: Annotated[float, Meta(gt=0)] = 60  # seconds for one sample


@dataclass(frozen=True)
class AgentContext:
    root: Path
    dataset: Dataset
    models: Models


@dataclass(frozen=True)
class Agent:
    options: AgentOptions
    answer: Callable[[Case, Trial], Awaitable[Output]]
    files: Sequence[Path] = ()  # its own code, as far as noslip can tell
    available: Mapping[str, int] | None = None  # answers for each case, when they are finite
