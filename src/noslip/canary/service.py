"""The canary's main loop: feeding the pipeline from its sources until it is time to stop."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from noslip.canary.actions import Actions
from noslip.canary.deployment_step import DeploymentStep
from noslip.canary.pipeline import Pipeline
from noslip.canary.rollout import AmbiguousRollout
from noslip.canary.sources import read_file, read_stdin
from noslip.core.errors import NoslipError
from noslip.runtime.signals import on_signals
from noslip.store.canary.results import Look

if TYPE_CHECKING:
    from noslip.canary.receiver import Address

End = Literal["decision", "signal", "input", "time"]
_IDLE_SECONDS = 0.1
_REPORT_SECONDS = 30
_REDELIVERY_SECONDS = 60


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


class Service:
    def __init__(
        self,
        pipeline: Pipeline,
        actions: Actions,
        request: CanaryRequest,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._pipeline, self._actions, self._store = pipeline, actions, pipeline.store
        self._options, self._request, self._say, self._warn = pipeline.options, request, say, warn
        self._delivery: asyncio.Task[None] | None = None
        self._attempted = "", 0.0  # the decision last delivered, and when
        self._reported: tuple[object, float] = None, 0.0
        self._published = 0.0
        named = bool(request.new)
        self._step = DeploymentStep(pipeline, named=named) if request.until_decided else None

    async def run(self, address: "Address | None") -> Look:
        pipeline, request, step = self._pipeline, self._request, self._step
        if request.reset or (step and step.inherits_a_verdict()):
            pipeline.reset()
        with self._store.transaction():  # all or nothing, so a file can be fixed and given again
            for path in request.files:
                arrivals = read_file(path, pipeline.inbox, self._options.columns)
                pipeline.inbox.put(arrivals, recorded=True)
        if request.files:
            pipeline.sample_all()
        end = await self._follow(address) if address or request.stdin else "input"
        if end == "input":
            await self._drain()
        elif end != "decision" and step:
            look = pipeline.look(last=end == "time", may_pass=step.may_pass())
            pipeline.latest = step.out_of_time(look) if end == "time" else step.interrupted(look)
        if self._delivery:
            await self._delivery
        if self._attempted[0] != pipeline.latest.key:
            await self._actions.deliver(self._store.results, pipeline.latest)
        look = pipeline.latest
        if step and not self._actions.pending(self._store.results, look):
            step.finish(look)
        if look.decided and look.key not in pipeline.decisions.made:
            self._say(f"This was decided earlier. To judge {look.deployment} afresh, use --reset.")
        return look

    async def _drain(self) -> None:
        """Finish all that is stored, since no more will come."""
        pipeline, step = self._pipeline, self._step
        pipeline.sample_all()
        while await pipeline.step(ending=True):
            # The rest may hold a violation, so only a fail can be final before the end.
            look = pipeline.look(may_pass=False)
            if look.verdict == "fail" and (not step or step.ends_with(look)):
                self._deliver(look)
                if step:
                    break
            await asyncio.sleep(0)
        look = pipeline.look(last=True)
        if step and step.ends_with(look):
            return
        if step and look.verdict == "fail":
            pipeline.latest = step.with_an_earlier_fail(look)
        elif not (pipeline.inbox.received or pipeline.observed or look.verdict == "fail"):
            pipeline.latest = look.undecided("error", "The input held no traffic.")

    async def _follow(self, address: "Address | None") -> End:
        """Work on live traffic, and say what ended that."""
        stop = asyncio.Event()
        ends: dict[asyncio.Task[Any], End] = {}
        async with AsyncExitStack() as stack:
            # asyncio has its own handler for SIGINT, and a script's `&` starts with it ignored.
            stack.enter_context(on_signals(stop.set, "SIGINT", "SIGTERM", override=True))
            if address:
                from noslip.canary.receiver import Receiver

                receiver = Receiver(self._pipeline, self._warn)
                url = await stack.enter_async_context(receiver.serving(address))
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
            self._warn(f"Not graded: {error}")
            with self._store.transaction():
                self._store.traffic.counts["unreadable"] += 1

        async for arrivals in read_stdin(inbox, self._options.columns, on_error):
            with self._store.transaction():
                inbox.put(arrivals)
            while self._store.traffic.queue_bytes() >= limit:
                await asyncio.sleep(_IDLE_SECONDS)

    async def _work(self) -> None:
        pipeline, step, busy = self._pipeline, self._step, True
        while True:
            if busy or time.monotonic() > self._published + 1:
                try:
                    look = pipeline.look(may_pass=not step or step.may_pass())
                except AmbiguousRollout as problem:
                    if self._request.until_decided:
                        raise
                    look = pipeline.latest = Look(verdict="error", reason=str(problem))
                over = step is not None and step.ends_with(look)
                if step and look.decided and not over:
                    look = pipeline.latest = step.waiting(look)
                self._report(look)
                self._deliver(look)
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

    def _deliver(self, look: Look) -> None:
        """In the background: a slow rollback must not stop the grading."""
        if self._delivery and not self._delivery.done():
            return
        if self._delivery:
            self._delivery.result()
        key, when = self._attempted
        due = look.key != key or time.monotonic() > when + _REDELIVERY_SECONDS
        if due and self._actions.pending(self._store.results, look):
            self._attempted = look.key, time.monotonic()
            self._delivery = asyncio.create_task(self._actions.deliver(self._store.results, look))
