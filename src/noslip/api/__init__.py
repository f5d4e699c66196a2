"""The Python API. The command line and the pytest plugin are thin faces on it."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from noslip.config.project import DEFAULT_FILE, Project, load_project
from noslip.config.tiers import DEFAULT_TIER
from noslip.core.errors import NoslipError
from noslip.core.results import RunResult
from noslip.runner.execute import Progress
from noslip.runner.live import run_project
from noslip.runner.options import RunOptions
from noslip.runner.resume import find_earlier
from noslip.runner.shards import parse_shard
from noslip.store.runs import Store

if TYPE_CHECKING:
    from noslip.promotion import Promotion

T = TypeVar("T")
Result = RunResult


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a run. It is stored, and `result` holds what it had measured."""

    def __init__(self, result: RunResult) -> None:
        super().__init__(result.reason)
        self.result = result


def run(
    config_path: str | Path | Project = DEFAULT_FILE,
    *,
    tier: str = DEFAULT_TIER,
    suites: Sequence[str] = (),
    cases: Sequence[str] = (),
    repeats: int | None = None,
    concurrency: int | None = None,
    seed: int | None = None,
    cache: bool = True,
    full: bool = False,
    resume: bool = False,
    base: str | None = None,
    allow_new_suites: bool = False,
    shard: str | None = None,
    regrade: str | None = None,
    progress: Progress | None = None,
) -> RunResult:
    """Run the suites of a config and gate them. Bad usage raises `NoslipError` before any call."""
    limits = {"repeats": (repeats, 1), "concurrency": (concurrency, 1), "seed": (seed, 0)}
    for name, (value, least) in limits.items():
        if value is not None and (not isinstance(value, Integral) or int(value) < least):
            raise NoslipError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    request = RunOptions(
        tier=tier,
        suites=(suites,) if isinstance(suites, str) else tuple(suites),
        cases=(cases,) if isinstance(cases, str) else tuple(cases),
        repeats=repeats,
        concurrency=concurrency,
        seed=RunOptions().seed if seed is None else int(seed),
        cache=cache,
        full=full,
        resume=resume,
        base=base,
        allow_new_suites=allow_new_suites,
        shard=parse_shard(str(shard)) if shard else None,
        regrade=regrade,
    )
    project = _project(config_path)
    if project.options.alerts is not None:  # also keeps their credentials out of what is stored
        from noslip.alerts.options import read_channels

        read_channels(project)
    if resume:
        with Store(project.root) as store:
            earlier = find_earlier(store, project.path.name)
        base = earlier.setup.request.base if earlier else base
    interrupted = False

    async def measure() -> RunResult:
        nonlocal interrupted
        result, task = await run_project(project, request, progress), asyncio.current_task()
        interrupted = bool(task and task.cancelling())
        return result

    result = reviewed(project, base, lambda: wait_for(measure()))
    if interrupted:  # or a loop of runs, or a test session, would go on spending
        raise Interrupted(result)
    return result


def _project(config: str | Path | Project) -> Project:
    return config if isinstance(config, Project) else load_project(config)


def reviewed(project: Project, base: str | None, measure: Callable[[], RunResult]) -> RunResult:
    """The result of `measure`, with what a reviewer must know of the change since `base`."""
    if not base:
        return measure()
    from noslip.ci.review import change_notices, inherited_failures

    notices = change_notices(project, base)  # first, so that a bad ref costs no calls
    result = measure()
    with Store(project.root) as store:
        notices += inherited_failures(result, store)
        result = msgspec.structs.replace(result, notices=(*notices, *result.notices))
        store.finish_run(result)
    return result


def promote(
    config_path: str | Path | Project = DEFAULT_FILE, *, run: str = "latest"
) -> "list[Promotion]":
    """Add a stored run to the committed baselines. A refusal raises `NoslipError`."""
    from noslip.promotion import promote_run

    project = _project(config_path)
    with Store(project.root) as store:
        return promote_run(store, store.find(run, project.path.name), project.baselines)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, also where a loop is running already, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _wait_in_thread(work)
    return asyncio.run(work)


def _wait_in_thread(work: Coroutine[Any, Any, T]) -> T:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as pool:
            finished = pool.submit(loop.run_until_complete, task)
            try:
                return finished.result()
            except KeyboardInterrupt:  # or the run would go on spending, out of sight
                loop.call_soon_threadsafe(task.cancel)
                return finished.result()
    finally:
        loop.close()
