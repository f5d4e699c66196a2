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
from noslip.agents.python import in_process
from noslip.agents.python_options import PythonAgentOptions
from noslip.agents.remote import messages
from noslip.agents.remote.messages import ImportReport, ImportRequest, TurnRequest, TurnResult
from noslip.agents.remote.requirements import MissedLookups, missing_in, module_hashes, own_modules
from noslip.agents.tools import Toolbox
from noslip.agents.trial import Trial
from noslip.config.section import Section
from noslip.core.credentials import known_secrets
from noslip.core.http import HttpRequest, Response
from noslip.core.records import NO_TRACE, plain
from noslip.core.text import encodable
from noslip.runtime.clock import per_call_clock
from noslip.usercode.dependencies import FileHashes, LoadedFileUpdates


class IsolatedHandler:
    def __init__(self, hello: Raw, closing: AsyncExitStack) -> None:
        request = self._import = msgspec.json.decode(hello, type=ImportRequest)
        options = self._options = msgspec.convert(request.options, PythonAgentOptions)
        root, self._misses = Path(request.root), MissedLookups(options.python)
        if options.executor:
            self._misses.watch()
        toolbox = Toolbox(options, root, Section(request.options, "the agent's tools"), closing)
        self._answer, codes = in_process(options, root, toolbox, closing)
        if toolbox.guard:
            toolbox.guard.one_sample_at_a_time = True
        self._news, self._events = LoadedFileUpdates(codes, root), _EventSender()
        self._report = ImportReport(
            files=[str(file) for file in (*codes[0].files, *toolbox.files)],
            imported=sorted(codes[0].namespace.observations.executed),
            loaded=self._news.take() or FileHashes(),
            secrets=[*known_secrets()],
        )
        self._trial: Trial | None = None
        if request.clock:
            closing.enter_context(per_call_clock())

    async def start(self) -> ImportReport:
        report, options = self._report, self._options
        if options.executor:
            report.modules = module_hashes(self._import.modules or own_modules(options.python))
            report.misses, report.variables = self._misses.take(), [*map(encodable, os.environ)]
            report.import_from = [encodable(str(entry)) for entry in sys.path]
        return report

    async def handle(self, body: Raw, emit: Callable[[object], None]) -> TurnResult:
        request = msgspec.json.decode(body, type=TurnRequest)
        if self._trial is None or not request.turn:
            self._trial = _ReportingTrial(request, self._events, metered=self._options.meter)
            random.seed(self._trial.seed)  # here no other sample shares it
        self._trial.turn = request.turn
        self._events.route(emit)
        try:
            return await self._run_turn(request, self._trial)
        finally:
            self._events.route(None)

    async def _run_turn(self, request: TurnRequest, trial: Trial) -> TurnResult:
        output, failure, missing = None, None, []
        began = time.monotonic() - trial.attempt.clock.delay
        try:
            output = await self._answer(request.case, trial)
        except Exception as error:
            failure, missing = failure_of(error), missing_in(error)
        seconds = time.monotonic() - trial.attempt.clock.delay - began
        if trial.stopped:
            failure, missing = failure_of(trial.stopped), []
        trace, tools = trial.trace, vars(trial).get("tools")
        return TurnResult(
            seconds,
            output,
            failure,
            from_spans=None if trace.from_spans is NO_TRACE else trace.from_spans,
            state=plain(trace.state),
            real_calls=tools.real_calls if tools else [],
            secrets=[*known_secrets()],
            loaded=self._news.take(),
            missing=missing + self._misses.take(),
        )

    def notify(self, event: Raw) -> None:
        reply = msgspec.json.decode(event, type=messages.MeteredReply)
        if (future := self._events.awaited.pop(reply.number)).set_running_or_notify_cancel():
            future.set_result(reply.response)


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
        self.send(messages.MeteredCallEvent(number, request))
        return future


class _ReportingTrial(Trial):
    def __init__(self, request: TurnRequest, events: _EventSender, *, metered: bool) -> None:
        super().__init__(request.case.id, request.repeat, request.run_seed)
        self.conversation, self.now = request.conversation, request.now
        self.relay = events.relay if metered else None
        self._send, self._sent_steps, self._sending = events.send, (0, 0), threading.Lock()

    def enforce_budget(self) -> None:
        """noslip does that, from the steps that it is sent."""
        with self._sending:
            calls, chunks = self._sent_steps
            steps = messages.StepsEvent(self.trace.tool_calls[calls:], self.trace.chunks[chunks:])
            self._sent_steps = calls + len(steps.tool_calls), chunks + len(steps.chunks)
            if (steps.tool_calls or steps.chunks) and not self.stopped:
                self._send(steps)

    def note_printed(self, text: str) -> None:
        if text:
            self._send(messages.TextEvent(printed=encodable(text)))

    def note_streamed(self, piece: str) -> None:
        self._send(messages.TextEvent(streamed=encodable(piece)))

    def unmetered_call(self, *, opening: bool, fault: str | None = None) -> None:
        self._send(messages.UnmeteredCallEvent(opening, fault))

    def note_call(self, layer: str, address: str, failure: str) -> None:
        if failure or self.failed_calls:
            super().note_call(layer, address, failure)
            self._send(messages.NetworkCallEvent(layer, encodable(address), failure))

    def waits_on_network(self, seconds: float | None) -> None:
        self._send(messages.NetworkWaitEvent(seconds))
