"""The Python API. The command line and the pytest plugin are thin faces on it."""

import asyncio
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from noslip.config.project import DEFAULT_FILE, load_project
from noslip.config.tiers import DEFAULT_TIER
from noslip.errors import NoslipError
from noslip.results import Result
from noslip.runner.execute import Progress
from noslip.runner.live import run_project
from noslip.runner.request import Request
from noslip.store.runs import Store

if TYPE_CHECKING:
    from noslip.jobs.promote import Promotion

T = TypeVar("T")


def run(
    config_path: str | Path = DEFAULT_FILE,
    *,
    tier: str = DEFAULT_TIER,
    suites: Sequence[str] = (),
    cases: Sequence[str] = (),
    repeats: int | None = None,
    concurrency: int | None = None,
    seed: int | None = None,
    cache: bool = True,
    resume: bool = False,
    base: str | None = None,
    regrade: str | None = None,
    progress: Progress | None = None,
) -> Result:
    """Run the suites of a config and gate them. Bad usage raises `NoslipError` before any call."""
    limits = {"repeats": (repeats, 1), "concurrency": (concurrency, 1), "seed": (seed, 0)}
    for name, (value, least) in limits.items():
        if value is not None and value < least:
            raise NoslipError(f"{name} must be at least {least}, not {value}.")
    request = Request(
        tier=tier,
        suites=(suites,) if isinstance(suites, str) else tuple(suites),
        cases=(cases,) if isinstance(cases, str) else tuple(cases),
        repeats=repeats,
        concurrency=concurrency,
        seed=Request().seed if seed is None else int(seed),
        cache=cache,
        resume=resume,
        base=base,
        regrade=regrade,
    )
    return wait_for(run_project(load_project(config_path), request, progress))


def promote(config_path: str | Path = DEFAULT_FILE, *, run: str = "latest") -> "list[Promotion]":
    """Add a stored run to the committed baselines. A refusal raises `NoslipError`."""
    from noslip.jobs.promote import promote_run

    project = load_project(config_path)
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
