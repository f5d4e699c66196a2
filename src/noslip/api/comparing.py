"""`compare`: the gates' verdict on two finished runs."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from noslip.api.arguments import Config, Names, StrPath, project_at, validated
from noslip.api.result import Result, ResultOrigin
from noslip.config.project import DEFAULT_FILE, Project
from noslip.core.errors import NoslipError
from noslip.core.results import Policy

if TYPE_CHECKING:
    from noslip.comparison.options import CompareOptions


class CompareArguments(TypedDict, total=False):
    """What a comparison gates: the options of `noslip compare`."""

    metrics: Names
    ranges: tuple[float, float] | Mapping[str, tuple[float, float]] | None  # for all, or by metric
    min_effect: float | None
    detect: float | None
    floor: float | None
    on_inconclusive: Policy | None
    rebaseline: bool


@validated
def compare(
    baseline: StrPath | Result,
    candidate: StrPath | Result,
    *,
    config: Config | None = None,
    suites: Names = (),
    **options: Unpack[CompareArguments],
) -> Result:
    """Each side is a `Result`, a stored run's id, or a file of results from any supported tool.

    With `config`, its gates apply. The comparison is stored beside it, or in the working folder.
    """
    from noslip.comparison.compare import compare as compare_sides

    project = project_at(config) if config else None
    origin = ResultOrigin(project or Path.cwd() / DEFAULT_FILE)
    gating = compare_options(project, options)
    with ExitStack() as stores:
        before, after = (
            (stores.enter_context(s._store()), s.id) if isinstance(s, Result) else fspath(s)
            for s in (baseline, candidate)
        )
        run = compare_sides(before, after, origin.root, gating, suites)
    return Result._of(run, origin)


def compare_options(project: Project | None, given: Mapping[str, Any]) -> "CompareOptions":
    from noslip.comparison.options import CompareOptions

    ranges = given.get("ranges", {})
    ranges = ranges if isinstance(ranges, Mapping) else {"": ranges}
    options = CompareOptions(**{**given, "ranges": {m: _bounds(r) for m, r in ranges.items()}})
    return options.with_config(project) if project else options


def _bounds(ends: Any) -> tuple[float, float]:
    match ends:
        case [int() | float() as low, int() | float() as high] if -math.inf < low < high < math.inf:
            return float(low), float(high)
    raise NoslipError(f"{ends!r} is no range. Give the lowest score and then the highest.")
