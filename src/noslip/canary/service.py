"""`noslip canary`: check the setup, then feed the pipeline until it is time to stop."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock, Timeout

from noslip.canary.actions import Actions
from noslip.canary.options import Address, read_address, read_options
from noslip.canary.pipeline import Pipeline
from noslip.canary.rollout import AmbiguousRollout, Rollout
from noslip.canary.ruler import LiveRuler
from noslip.canary.sources import read_file, read_stdin
from noslip.canary.until_decided import UntilDecided
from noslip.config.project import Project
from noslip.core.errors import NoslipError
from noslip.core.text import some
from noslip.gates.verdict import Conclusion, roll_up
from noslip.run_scope import RunScope
from noslip.runtime.signals import on_signals
from noslip.store.canary import database_path, open_store
from noslip.store.canary.results import CanaryStatus, Look

Say = Callable[[str], None]
End = Literal["decision", "signal", "input", "time"]
_IDLE_SECONDS = 0.1
_REPORT_SECONDS = 30
_WARNINGS_A_MINUTE = 10


@dataclass(frozen=True)
class CanaryRequest:
    suite: str | None = None
    files: Sequence[Path] = ()
    stdin: bool = False
    listen: str | None = None
    new: str | None = None
    previous: str | None = None
    until_decided: bool = False
    alert: bool = False
    reset: bool = False
    dry_run: bool = False


class CanaryOutcome(NamedTuple):
    status: CanaryStatus
    exit_code: int


async def run_canary(project: Project, request: CanaryRequest, say: Say) -> CanaryOutcome:
    options = read_options(project)
    name = request.suite or options.suite
    suite, *others = project.suites([name] if name else [])
    if others:
        choices = some([suite, *others])
        raise NoslipError(f"A canary watches one suite. Choose with --suite: {choices}.")
    if request.new and request.new == request.previous:
        raise NoslipError("--new and --previous name the same deployment.")
    address = None if request.listen is None else read_address(request.listen, options.receiver)
    acting = not request.dry_run
    rollback = options.rollback if acting else None
    actions = Actions(project, suite, rollback, say, alert=request.alert and acting)
    async with RunScope(project) as scope, AsyncExitStack() as stack:
        ruler = LiveRuler(scope, suite)
        root = project.root if acting else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = database_path(root, suite)
        store = stack.enter_context(open_store(path))
        try:
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
        except Timeout:
            raise NoslipError(f'A canary of "{suite}" is running already in this folder.') from None
        for warning in scope.models.warnings():
            say(warning)
        named = Rollout(request.new, request.previous)
        pipeline = Pipeline(store, ruler, options, named, _RateLimitedWarnings(say))
        look = await _Service(pipeline, actions, request, say).run(address)
        conclusion = roll_up(look.gates, ruler.on_inconclusive)
        if conclusion.verdict != look.verdict:  # it overruled the gates, as on too little traffic
            conclusion = Conclusion.of(look.verdict, None, look.reason, ruler.on_inconclusive)
        return CanaryOutcome(pipeline.publish(), conclusion.exit_code)


class _RateLimitedWarnings:
    """Prints each warning at most once a minute, and only a few different ones."""

    def __init__(self, say: Say) -> None:
        self._say, self._minute = say, 0.0
        self._said: set[str] = set()

    def __call__(self, message: str) -> None:
        if time.monotonic() > self._minute:
            self._minute, self._said = time.monotonic() + 60, set()
        if message not in self._said and len(self._said) < _WARNINGS_A_MINUTE:
            self._said.add(message)
            self._say(message)


class _Service:
    def __init__(
        self, pipeline: Pipeline, actions: Actions, request: CanaryRequest, say: Say
    ) -> None:
        self._pipeline, self._actions, self._store = pipeline, actions, pipeline.store
        self._options, self._request, self._say = pipeline.options, request, say
        self._reported: tuple[object, float] = None, 0.0  # the state last printed, and when
        self._published = 0.0
        self._until = UntilDecided(pipeline) if request.until_decided else None

    async def run(self, address: Address | None) -> Look:
        pipeline, request, until = self._pipeline, self._request, self._until
        if request.reset or (until and until.inherits_a_verdict()):
            pipeline.reset()
        with self._store.transaction():  # all or nothing, so a file can be fixed and given again
            for path in request.files:
                pipeline.inbox.put(read_file(path, pipeline.inbox), recorded=True)
        if request.files:
            pipeline.sample_all()
        end = await self._follow(address) if address or request.stdin else "input"
        if end == "input":
            await self._drain()
        elif end != "decision" and until:
            pipeline.latest = until.stopped(timed_out=end == "time")
        look = pipeline.latest
        await self._actions.finish(self._store.results, look)
        if until and not self._actions.pending(self._store.results, look):
            until.finish(look)
        if look.decided and look.key not in pipeline.decided_here:
            self._say(f"This was decided earlier. To judge {look.deployment} afresh, use --reset.")
        return look

    async def _drain(self) -> None:
        """Finish all that is stored, since no more will come."""
        pipeline, until = self._pipeline, self._until
        pipeline.sample_all()
        while await pipeline.step(ending=True):
            # The rest may hold a violation, so only a fail can be final before the end.
            look = pipeline.look(may_pass=False)
            if look.verdict == "fail" and (not until or until.ends_with(look)):
                self._actions.start(self._store.results, look)
                if until:
                    break
            await asyncio.sleep(0)
        look = pipeline.look(last=True)
        if until and until.ends_with(look):
            return
        if until and look.verdict == "fail":
            pipeline.latest = until.earlier_fail_at_end(look)
        elif not (pipeline.inbox.received or pipeline.observed or look.verdict == "fail"):
            pipeline.latest = look.undecided("error", "The input held no traffic.")

    async def _follow(self, address: Address | None) -> End:
        """Grade live traffic. Returns why it stopped."""
        stop = asyncio.Event()
        ends: dict[asyncio.Task[Any], End] = {}
        async with AsyncExitStack() as stack:
            # asyncio has its own handler for SIGINT, and a script's `&` starts with it ignored.
            stack.enter_context(on_signals(stop.set, "SIGINT", "SIGTERM", override=True))
            if address:
                from noslip.canary.receiver import Receiver

                url = await stack.enter_async_context(Receiver(self._pipeline, address).serving())
                self._say(f"Listening on {url}/v1/traces")
            ends[asyncio.create_task(self._work())] = "decision"
            ends[asyncio.create_task(stop.wait())] = "signal"
            if self._request.stdin:
                ends[asyncio.create_task(self._read())] = "input"
            limit = 60 * self._options.max_minutes if self._request.until_decided else None
            try:
                done, _ = await asyncio.wait(ends, timeout=limit, return_when="FIRST_COMPLETED")
            finally:
                for task in ends:
                    task.cancel()
                await asyncio.wait(ends)
        for task in done:
            task.result()
        return next((end for task, end in ends.items() if task in done), "time")

    async def _read(self) -> None:
        inbox, limit = self._pipeline.inbox, self._options.receiver.max_queue_mb * 2**20

        def on_error(error: NoslipError) -> None:
            self._pipeline.warn(f"Not graded: {error}")
            with self._store.transaction():
                self._store.traffic.counts["unreadable"] += 1

        async for arrivals in read_stdin(inbox, on_error):
            with self._store.transaction():
                inbox.put(arrivals)
            while self._store.traffic.queue_bytes() >= limit:
                await asyncio.sleep(_IDLE_SECONDS)

    async def _work(self) -> None:
        pipeline, until, busy = self._pipeline, self._until, True
        while True:
            if busy or time.monotonic() > self._published + 1:
                try:
                    look = pipeline.look(may_pass=not until or until.may_pass())
                except AmbiguousRollout as problem:
                    if self._request.until_decided:
                        raise
                    look = pipeline.latest = Look(verdict="error", reason=str(problem))
                over = until is not None and until.ends_with(look)
                if until and look.decided and not over:
                    look = pipeline.latest = until.waiting(look)
                self._report(look)
                self._actions.start(self._store.results, look)
                if over:
                    return
            await asyncio.sleep(0 if busy else _IDLE_SECONDS)
            busy = await pipeline.step()

    def _report(self, look: Look) -> None:
        state, moment = (look.deployment, look.previous, look.verdict), time.monotonic()
        changed = state != self._reported[0]
        if changed or moment > self._published + 1:
            self._pipeline.publish()
            self._published = moment
        waiting = self._request.until_decided and moment > self._reported[1] + _REPORT_SECONDS
        if look.deployment is None and look.verdict != "error":
            return
        if changed or waiting:
            against = f" against {look.previous}" if look.previous else ""
            self._say(f"{look.deployment or 'canary'}{against}: {look.verdict}. {look.reason}")
            self._reported = state, moment
