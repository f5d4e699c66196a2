"""`bisect`: find the commit that made the agent worse."""

from typing import Annotated, TypedDict, Unpack

from msgspec import Meta

from noslip.api.arguments import Config, Count, Names, Progress, project_at, validated
from noslip.api.waiting import wait_for
from noslip.bisection import job
from noslip.bisection.report import BisectResult
from noslip.config.project import DEFAULT_FILE


class BisectArguments(TypedDict, total=False):
    """The options of `noslip bisect`."""

    suite: str | None
    metric: str | None
    cases: Names
    setup: str | None
    tier: str
    max_calls: Count | None
    resume: bool
    confidence: Annotated[float, Meta(ge=0.8, le=0.999, description="from 0.8 to 0.999")]
    concurrency: Count | None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number under 2**63")] | None


@validated
def bisect(
    good: str,
    bad: str,
    *,
    config: Config = DEFAULT_FILE,
    progress: Progress | None = None,
    **options: Unpack[BisectArguments],
) -> BisectResult:
    """Search the commits between two git refs, each in a worktree of its own."""
    search = job.BisectOptions(good=good, bad=bad, **options)  # type: ignore[arg-type]
    return wait_for(job.bisect(project_at(config), search, progress))
