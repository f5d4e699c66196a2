"""The worker process. It runs the agent as noslip itself would, and reports over its stdout."""

import asyncio
import itertools
import os
import random
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec

from noslip.agents.base import Answer
from noslip.agents.failures import failure_of
from noslip.agents.isolation import notes
from noslip.agents.isolation.needs import Misses, lack_in, module_hashes, own_modules
from noslip.agents.python import PythonAgentOptions, in_process
from noslip.agents.tools import Toolbox
from noslip.agents.trial import Trial
from noslip.config.section import Section
from noslip.core.credentials import known_secrets
from noslip.core.errors import NoslipError
from noslip.core.masking import redact
from noslip.core.records import NO_TRACE, plain
from noslip.core.text import encodable
from noslip.providers.endpoint import Outgoing, Response
from noslip.runtime.clock import ambient_clock
from noslip.runtime.output import contained
from noslip.usercode.dependencies import Loaded, News

_EXIT_SECONDS = 2


class _Line:
    """The pipes to noslip, moved out of the way of whatever the agent reads and prints."""

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if hasattr(os, "register_at_fork"):  # a child that held the pipe would hide our death
            os.register_at_fork(after_in_child=lambda: os.dup2(2, self._out.fileno()))
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self._asked: dict[int, Future[Response]] = {}
        self.runs: SimpleQueue[notes.Run | None] = SimpleQueue()

    def tell(self, note: Any) -> None:
        with self._lock:
            self._out.write(notes.framed(note))
            self._out.flush()

    def hear(self) -> Any:
        body = notes.read_body(self._in)
        return notes.to_worker.decode(body) if body else None

    def ask(self, request: Outgoing) -> Future[Response]:
        number, future = next(self._numbers), Future[Response]()
        self._asked[number] = future
        self.tell(notes.Ask(number, request))
        return future

    def listen(self) -> None:
        while note := self.hear():
            if isinstance(note, notes.Run):
                self.runs.put(note)
            elif (future := self._asked.pop(note.number)).set_running_or_notify_cancel():
                future.set_result(note.response)
        self.runs.put(None)
        threading.Event().wait(_EXIT_SECONDS)
        os._exit(0)  # noslip is done or dead, and a stuck agent must not outlive it


class _RemoteTrial(Trial):
    def __init__(self, run: notes.Run, line: _Line, *, metered: bool) -> None:
        super().__init__(run.case.id, run.repeat, run.run_seed)
        self.conversation, self.now = run.conversation, run.now
        self.relay = line.ask if metered else None
        self._line, self._told, self._telling = line, (0, 0), threading.Lock()

    def enforce_budget(self) -> None:
        """noslip does that, from the steps that it is told of."""
        with self._telling:
            calls, chunks = self._told
            steps = notes.Steps(self.trace.tool_calls[calls:], self.trace.chunks[chunks:])
            self._told = calls + len(steps.tool_calls), chunks + len(steps.chunks)
            if (steps.tool_calls or steps.chunks) and not self.stopped:
                self._line.tell(steps)

    def note_printed(self, text: str) -> None:
        if text:
            self._line.tell(notes.Said(printed=encodable(text)))

    def note_streamed(self, piece: str) -> None:
        self._line.tell(notes.Said(streamed=encodable(piece)))

    def unmetered_call(self, *, opening: bool, fault: str | None = None) -> None:
        self._line.tell(notes.Unmetered(opening, fault))

    def note_call(self, layer: str, address: str, failure: str) -> None:
        if failure or self.failed_calls:
            super().note_call(layer, address, failure)
            self._line.tell(notes.Called(layer, encodable(address), failure))

    def waits_on_network(self, seconds: float | None) -> None:
        self._line.tell(notes.Waiting(seconds))


async def _answer(answer: Answer, run: notes.Run, trial: Trial) -> notes.Done:
    output, failure, lack, trial.turn = None, None, None, run.turn
    began = time.monotonic() - trial.attempt.delay
    try:
        output = await answer(run.case, trial)
    except Exception as error:
        failure, lack = failure_of(error), lack_in(error)
    seconds = time.monotonic() - trial.attempt.delay - began
    if trial.stopped:
        failure, lack = failure_of(trial.stopped), None
    trace, tools = trial.trace, vars(trial).get("tools")
    from_spans = None if trace.from_spans is NO_TRACE else trace.from_spans
    real_calls = tools.real_calls if tools else []
    state, secrets = plain(trace.state), [*known_secrets()]
    return notes.Done(seconds, output, failure, from_spans, state, real_calls, secrets, lack)


def main() -> None:
    line = _Line()
    load = line.hear()
    root, options = Path(load.root), msgspec.convert(load.options, PythonAgentOptions)
    misses = Misses(options.python)
    if options.executor:
        misses.watch()
    with ExitStack() as stack:
        try:
            toolbox = Toolbox(options, root, Section(load.options, "the agent's tools"), stack)
            answer, codes = in_process(options, root, toolbox, stack)
        except NoslipError as error:
            line.tell(notes.Ready(error=redact(str(error))))
            stack.close()
            os._exit(0)
        if toolbox.guard:
            toolbox.guard.one_sample_at_a_time = True
        news = News(codes, root)
        ready = notes.Ready([str(file) for file in (*codes[0].files, *toolbox.files)])
        ready.imported = sorted(codes[0].namespace.observations.executed)
        ready.secrets = [*known_secrets()]
        ready.loaded = news.take() or Loaded()
        if options.executor:
            ready.modules = module_hashes(load.modules or own_modules(options.python))
            ready.misses, ready.variables = misses.take(), [*map(encodable, os.environ)]
            ready.import_from = [encodable(str(entry)) for entry in sys.path]
        line.tell(ready)
        threading.Thread(target=line.listen, daemon=True).start()
        runner, trial = stack.enter_context(asyncio.Runner()), None
        # Not the interpreter's own stream, which would be muted with a crash's last words.
        sys.stderr = os.fdopen(os.dup(2), "w", 1)
        stack.enter_context(contained())
        if load.clock:
            stack.enter_context(ambient_clock())
        while run := line.runs.get():
            if trial is None or not run.turn:
                trial = _RemoteTrial(run, line, metered=options.meter)
                random.seed(trial.seed)  # here no other sample shares it
            done = runner.run(_answer(answer, run, trial))
            done.loaded, done.misses = news.take(), misses.take()
            line.tell(done)


if __name__ == "__main__":
    main()
