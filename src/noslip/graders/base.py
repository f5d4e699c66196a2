"""What every kind of grader is given and gives back, and the options that all of them share."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from noslip.config.project import Project
from noslip.config.section import Options
from noslip.errors import Halt
from noslip.files import digest
from noslip.providers import Models
from noslip.records import NOT_APPLICABLE, Case, Output, Score
from noslip.results import Notice


class GraderOptions(Options, frozen=True, kw_only=True):
    type: str
    negate: bool = False


@dataclass(frozen=True)
class GraderContext:
    project: Project
    suite: str
    models: Models
    name: str = ""  # of the metric
    guards: bool = False  # a `never` gate rests on it, so what it matches is sensitive

    @property
    def root(self) -> Path:
        return self.project.root


@dataclass(frozen=True)
class Check:
    """A kind's work. A kind that needs none of the other fields may return just the function."""

    score: Callable[[Case, Output], Score | Awaitable[Score]]
    needs_expected: bool = False  # so it does not apply to a case without one
    bounds: tuple[float, float] = (0.0, 1.0)
    content: Any = None  # what it depends on beyond its options, for the ruler
    costly: bool = False  # a judge, which tiers with `judges: essential` leave out
    files: Sequence[Path] = ()  # a change to these runs the suite under `watch`
    served: Callable[[], Awaitable[str]] | None = None  # its model's version, for the ruler
    notices: Callable[[], Iterable[Notice]] = tuple  # asked after a run, and by `noslip check`


@dataclass(frozen=True)
class Grader:
    options: GraderOptions
    check: Check
    written: dict[str, Any]  # the options as given, so a new default changes no ruler

    async def fingerprint(self) -> str:
        """The grader's part of the ruler."""
        essential = {k: v for k, v in self.written.items() if k != "timeout" and v is not False}
        served = await self.check.served() if self.check.served else None
        return digest([essential, self.check.content, served])

    def applies_to(self, case: Case) -> bool:
        return case.expected is not None or not self.check.needs_expected

    async def grade(self, case: Case, output: Output, repeat: int = 0) -> Score:
        """A broken grader leaves the sample unmeasured: never a pass, with `negate` or without."""
        if not self.applies_to(case):
            return NOT_APPLICABLE
        try:
            result = self.check.score(case, output)
            score = result if isinstance(result, Score) else await result
        except Halt:
            raise
        except Exception as error:
            return unmeasured(f"{type(error).__name__}: {error}")
        if score.status != "scored":
            return score
        low, high = self.check.bounds
        if score.value is None or math.isnan(score.value) or not low <= score.value <= high:
            return unmeasured(f"the score {score.value} is outside {low:g} to {high:g}")
        return replace(score, value=low + high - score.value) if self.options.negate else score


def unmeasured(reason: str) -> Score:
    return Score(reason=reason, status="unmeasured")


def verdict(passed: bool, reason: str, sensitive: tuple[str, ...] = ()) -> Score:
    """A pass or a fail. The reason states a fact, so that it also reads right under `negate`."""
    return Score(float(passed), reason, sensitive=sensitive)
