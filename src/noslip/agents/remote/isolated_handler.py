"""An isolated Python agent, inside its worker. It runs as it would in noslip's own process."""

import itertools
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
from msgspec import Raw

from noslip.agents.failures import failure_of
from noslip.agents.python import PythonAgentOptions, in_process
from noslip.agents.remote import isolated
from noslip.agents.remote.isolated import ImportReport, ImportRequest, TurnRequest, TurnResult
from noslip.agents.remote.requirements import MissedLookups, missing_in, module_hashes
from noslip.agents.tools import Toolbox
from noslip.agents.trial import Trial
from noslip.config.section import Section
from noslip.core.credentials import known_secrets
from noslip.core.http import HttpRequest, Response
from noslip.core.records import NO_TRACE, plain
from noslip.providers.attempt import Attempt
from noslip.runtime.clock import per_call_clock
from noslip.usercode.dependencies import FileHashes, LoadedFileUpdates


class IsolatedHandler:
    def __init__(self, hello: Raw, closing: AsyncExitStack) -> None:
        request = msgspec.json.decode(hello, type=ImportRequest)
        options = msgspec.convert(request.options, PythonAgentOptions)
        root, package = Path(request.root), options.python.partition(":")[0].partition(".")[0]
        self._missed = MissedLookups(package) if options.executor else None
        toolbox = Toolbox(options, root, Section(request.options, "the agent's tools"), closing)
        self._answer, codes = in_process(options, root, toolbox, closing)
        if toolbox.guard:
            toolbox.guard.one_sample_at_a_time = True
        self._updates, self._events = LoadedFileUpdates(codes, root), _EventSender()
        self._metered = options.meter
        self._trial: Trial | None = None
        if request.clock:
            closing.enter_context(per_call_clock())
        files = [str(file) for file in (*codes[0].files, *toolbox.files)]
        report = ImportReport(files, self._updates.take() or FileHashes(), [*known_secrets()])
        if self._missed:
            report.imported = sorted(codes[0].namespace.observations.executed)
            report.modules = module_hashes(request.modules, package)
            report.missing, report.variables = self._missed.take(), [*os.environ]
            report.sys_path = [str(entry) for entry in sys.path]
        self._report = report

    async def start(self) -> ImportReport:
        return self._report

    async def handle(self, body: Raw, emit: Callable[[object], None]) -> TurnResult:
        request = msgspec.json.decode(body, type=TurnRequest)
        if self._trial is None or not request.turn:
            self._trial = _ReportingTrial(request, self._events, metered=self._metered)
            random.seed(self._trial.seed)  # here no other sample shares it
        trial, output, failure, missing = self._trial, None, None, []
        trial.turn = request.turn
        began = time.monotonic() - trial.attempt.clock.delay
        try:
            self._events.route(emit)
            output = await self._answer(request.case, trial)
        except Exception as error:
            failure, missing = failure_of(error), missing_in(error)
        finally:
            self._events.route(None)
        seconds = time.monotonic() - trial.attempt.clock.delay - began
        if trial.stopped:
            failure, missing = failure_of(trial.stopped), []
        trace = trial.trace
        return TurnResult(
            seconds,
            output,
            failure,
            from_spans=None if trace.from_spans is NO_TRACE else trace.from_spans,
            state=plain(trace.state),
            real_calls=trace.real_calls,
            secrets=[*known_secrets()],
            loaded=self._updates.take(),
            missing=missing + (self._missed.take() if self._missed else []),
        )

    def notify(self, event: Raw) -> None:
        number, response = msgspec.json.decode(event, type=tuple[int, Response])
        if (future := self._events.awaited.pop(number)).set_running_or_notify_cancel():
            future.set_result(response)


class _EventSender:
    """The agent's threads may outlive a turn. What they do in between is sent with the next."""

    def __init__(self) -> None:
        self.awaited: dict[int, Future[Response]] = {}
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self._emit: Callable[[object], None] | None = None
        self._held: list[object] = []

    def route(self, emit: Callable[[object], None] | None) -> None:
        with self._lock:
            self._emit, held, self._held = emit, self._held, []
            for event in held:
                (emit or self._held.append)(event)

    def send(self, event: object) -> None:
        with self._lock:
            (self._emit or self._held.append)(event)

    def relay(self, request: HttpRequest) -> Future[Response]:
        number, future = next(self._numbers), Future[Response]()
        self.awaited[number] = future
        self.send(isolated.MeteredCallEvent(number, request))
        return future


class _ReportingTrial(Trial):
    def __init__(self, request: TurnRequest, events: _EventSender, *, metered: bool) -> None:
        super().__init__(Attempt(request.case.id, request.repeat), request.run_seed)
        self.conversation, self.now = request.conversation, request.now
        self.relay = events.relay if metered else None
        self._send, self._sent_steps, self._sending = events.send, (0, 0), threading.Lock()

    def enforce_budget(self) -> None:
        """noslip does that, from the steps that it is sent."""
        with self._sending:
            calls, chunks = self._sent_steps
            steps = isolated.StepsEvent(self.trace.tool_calls[calls:], self.trace.chunks[chunks:])
            self._sent_steps = calls + len(steps.tool_calls), chunks + len(steps.chunks)
            if (steps.tool_calls or steps.chunks) and not self.stopped:
                self._send(steps)

    def _forward(self, method: Callable[..., None], *arguments: object) -> None:
        self._send(isolated.TrialEvent(method.__name__, arguments))

    def note_printed(self, text: str) -> None:
        if text:
            self._forward(Trial.note_printed, text)

    def note_streamed(self, piece: str) -> None:
        self._forward(Trial.note_streamed, piece)

    def note_unmetered_call(self, opening: bool, fault: str | None = None) -> None:
        self._forward(Trial.note_unmetered_call, opening, fault)

    def note_call(self, layer: str, address: str, failure: str) -> None:
        if failure or self.failed_calls:
            super().note_call(layer, address, failure)
            self._forward(Trial.note_call, layer, address, failure)

    def note_network_wait(self, seconds: float | None) -> None:
        self._forward(Trial.note_network_wait, seconds)
