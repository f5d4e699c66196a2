"""Checking all that a canary needs before it takes any traffic, and its exit code after."""

import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from noslip.canary.actions import Actions
from noslip.canary.options import read_options
from noslip.canary.pipeline import Pipeline
from noslip.canary.rollout import Rollout
from noslip.canary.ruler import LiveRuler
from noslip.canary.service import CanaryRequest, Service
from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.text import some
from noslip.gates.verdict import Conclusion, roll_up
from noslip.store.canary import database_path, open_store
from noslip.store.canary.results import CanaryStatus

_WARNINGS_A_MINUTE = 10


class CanaryOutcome(NamedTuple):
    status: CanaryStatus
    exit_code: int


async def run_canary(
    project: Project, request: CanaryRequest, say: Callable[[str], None]
) -> CanaryOutcome:
    options = read_options(project)
    suite = _choose_suite(project, request.suite or options.suite)
    if request.new and request.new == request.previous:
        raise NoslipError("--new and --previous name the same deployment.")
    address = None
    if request.listen is not None:
        from noslip.canary.receiver import read_address

        address = read_address(request.listen, options.receiver)
    acting = not request.dry_run
    rollback = options.rollback if acting else None
    actions = Actions(project, suite, rollback, say, alert=request.alert and acting)
    async with AsyncExitStack() as stack:
        ruler = await stack.enter_async_context(LiveRuler(project, suite))
        root = project.root if acting else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = database_path(root, suite)
        store = stack.enter_context(open_store(path))
        try:
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
        except Timeout:
            raise NoslipError(f'A canary of "{suite}" is running already in this folder.') from None
        warn, named = _RateLimitedWarnings(say), Rollout(request.new, request.previous)
        for warning in ruler.warnings():
            say(warning)
        pipeline = Pipeline(store, ruler, options, named, warn)
        look = await Service(pipeline, actions, request, say, warn).run(address)
        conclusion = roll_up(look.gates, ruler.on_inconclusive)
        if conclusion.verdict != look.verdict:  # more cautious, as on too little traffic
            conclusion = Conclusion.of(look.verdict, None, look.reason, ruler.on_inconclusive)
        return CanaryOutcome(pipeline.publish(), conclusion.exit_code)


def _choose_suite(project: Project, name: str | None) -> str:
    suites = project.suites([name] if name else [])
    if len(suites) > 1:
        raise NoslipError(f"A canary watches one suite. Choose with --suite: {some(suites)}.")
    return next(iter(suites))


class _RateLimitedWarnings:
    """Says each thing once a minute, and only a few, however often traffic repeats it."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._minute = say, 0.0
        self._said: set[str] = set()

    def __call__(self, message: str) -> None:
        if time.monotonic() > self._minute:
            self._minute, self._said = time.monotonic() + 60, set()
        if message not in self._said and len(self._said) < _WARNINGS_A_MINUTE:
            self._said.add(message)
            self._say(message)
