"""`prune`: remove old runs."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from noslip.api.arguments import StrPath, validated
from noslip.config.project import DEFAULT_FILE
from noslip.project.prune import Pruned
from noslip.project.prune import prune as prune_runs

_Days = Annotated[int, Meta(ge=0, le=100_000, description="a whole number from 0 to 100,000")]


@validated
def prune(
    config: StrPath = DEFAULT_FILE, *, keep_days: _Days = 30, dry_run: bool = False
) -> Pruned:
    """Remove older runs, except the latest and those in a baseline's window."""
    return prune_runs(Path(config), keep_days, dry_run=dry_run)
