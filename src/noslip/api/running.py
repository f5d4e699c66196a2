"""`run`, `arun` and `merge`: measure an agent, and gate the result."""

import asyncio
from collections.abc import Coroutine, Iterable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypedDict, Unpack

from msgspec import Meta

from noslip.api.arguments import (
    Config,
    Count,
    Names,
    Progress,
    Seed,
    StrPath,
    project_at,
    validated,
)
from noslip.api.result import Result, ResultOrigin
from noslip.api.waiting import in_background, wait_for
from noslip.config.project import DEFAULT_FILE
from noslip.core.errors import NoslipError
from noslip.runtime.signals import cancel_when_terminated


class RunArguments(TypedDict, total=False):
    """The options of `noslip run`."""

    tier: str | None
    suites: Names
    cases: Names
    repeats: Annotated[int, Meta(ge=1, le=1000, description="a whole number from 1 to 1000")] | None
    concurrency: Count | None
    seed: Seed | None
    cache: bool
    full: bool
    resume: bool
    base: str | None
    allow_new_suites: bool
    shard: str | None  # such as "2/4"
    regrade: str | None
    progress: Progress | None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run. It is stored, and `result` holds what it had measured."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.reason)
        self.result = result


@validated
def run(config_path: Config = DEFAULT_FILE, **options: Unpack[RunArguments]) -> Result:
    """Run the suites of a config and gate them. Bad usage raises `NoslipError` before any call."""
    return _interruptibly(_run(config_path, **options))


@validated
async def arun(config_path: Config = DEFAULT_FILE, **options: Unpack[RunArguments]) -> Result:
    """`run` for async code. If it is cancelled, it stores what it had measured and then raises."""
    return await in_background(_run(config_path, **options))


@validated
def merge(
    shards: Iterable[StrPath], *, config: Config = DEFAULT_FILE, base: str | None = None
) -> Result:
    """Gate the samples of a run's shards together. Each shard is a `.jsonl` report."""
    from noslip.runner.merge import merge as merge_shards

    paths = [shards] if isinstance(shards, str | PathLike) else shards
    if not (files := [Path(path).absolute() for path in paths]):
        raise NoslipError("There are no shards to merge.")
    project = project_at(config)

    async def work() -> Result:
        return Result._of(await merge_shards(project, files, base), ResultOrigin(project))

    return _interruptibly(work())


async def _run(config: Config, progress: Progress | None = None, **options: Any) -> Result:
    # Imported here so that, under `arun`, the caller's loop does not wait for numpy.
    from noslip.runner.options import RunOptions
    from noslip.runner.run import run_project
    from noslip.runner.shards import parse_shard

    shard = parse_shard(text) if (text := options.pop("shard", None)) else None
    project = project_at(config)
    if project.options.alerts is not None:  # also keeps their credentials out of what is stored
        from noslip.alerts import read_channels

        read_channels(project)
    run = await run_project(project, RunOptions(shard=shard, **options), progress)
    return Result._of(run, ResultOrigin(project))


def _interruptibly(work: Coroutine[Any, Any, Result]) -> Result:
    """A cancelled run returns its result, and a loop of runs would then go on spending."""

    async def watched() -> tuple[Result, bool]:
        with cancel_when_terminated():
            result, task = await work, asyncio.current_task()
        return result, bool(task and task.cancelling())

    result, interrupted = wait_for(watched())
    if interrupted:
        raise Interrupted(result)
    return result
