"""What an agent may know of the sample that it is running, and where it records its steps."""

import os
import random
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from noslip.core.errors import AgentFailed, OverBudget
from noslip.core.files import digest
from noslip.core.http import HttpRequest, Response
from noslip.core.records import NO_TRACE, Chunk, ModelCall, Output, ToolCall, plain
from noslip.providers.attempt import Attempt
from noslip.runtime.call_context import Stopped
from noslip.runtime.probe.noslip_calls import REQUEST
from noslip.usercode.loading import UserCall

MOST_STEPS = 10_000  # without a budget: a loop over instant tools would fill the memory
_MOST_FAILED_CALLS = 100
_NOTHING = Output()

Relay = Callable[[HttpRequest], "Future[Response]"]


class TraceRecorder:
    """Collects a trace. What it holds survives a crash or a timeout."""

    def __init__(self, trial: "Trial") -> None:
        self.tool_calls: list[ToolCall] = []
        self.chunks: list[Chunk] = []
        self.model_calls: list[ModelCall] = []  # those that went through noslip
        self.requested: list[ToolCall] = []  # by the model, as the meter saw it
        self.real_calls: list[ToolCall] = []  # answered by a real tool, for `record`
        self.from_spans = NO_TRACE
        self.state: Any = None
        # In case the sample is cut short: a conversation's finished turns, and the present one.
        self.turns = self.turn_so_far = _NOTHING
        self._trial = weakref.ref(trial)  # a cycle would leave every sample to the collector

    def _changed(self) -> None:
        if trial := self._trial():
            trial.check()

    def tool_call(
        self, name: str, arguments: Any = None, result: Any = None, error: str | None = None
    ) -> None:
        self.tool_calls.append(ToolCall(name, plain(arguments), plain(result), plain(error)))
        self._changed()

    def retrieved(self, chunks: Iterable[Chunk | str | dict[str, Any]]) -> None:
        self.chunks.extend(map(as_chunk, chunks))
        self._changed()

    def so_far(self, streamed: str) -> Output:
        """What the agent had answered when it was cut short."""
        before, now = self.turns.trace, self.turn_so_far.trace
        trace = replace(
            before,
            tool_calls=before.tool_calls + now.tool_calls,
            messages=before.messages + now.messages,
        )
        return replace(self.turns, value=streamed or self.turn_so_far.value, trace=trace)

    def added_to(self, output: Output) -> Output:
        """The output with what was recorded. Steps that the output lists take precedence."""
        own, spans = output.trace, self.from_spans
        noted = self.tool_calls or self.chunks or self.model_calls or self.state is not None
        if not noted and spans is NO_TRACE:
            return output
        seen = _merged(_merged(self.requested, spans.tool_calls), self.tool_calls)
        given = len(own.tool_calls)
        trace = replace(
            own,
            tool_calls=own.tool_calls or seen,
            unreported=_merged(own.tool_calls, seen)[given:] if given else (),
            chunks=own.chunks or tuple(self.chunks) or spans.chunks,
            model_calls=tuple(self.model_calls) or own.model_calls or spans.model_calls,
            state=plain(self.state) if own.state is None else own.state,
        )
        traced = output.traced or bool(self.model_calls or spans.model_calls)
        return replace(output, trace=trace, traced=traced)


def _merged(earlier: Sequence[ToolCall], preferred: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    """Two records of the same calls, either of which may lack some. Each call counts once."""
    calls, unmatched = list(earlier), list(range(len(earlier)))
    for call in preferred:
        named = [index for index in unmatched if calls[index].name == call.name]
        if not named:
            calls.append(call)
            continue
        index = next((i for i in named if calls[i].arguments == call.arguments), named[0])
        unmatched.remove(index)
        calls[index] = replace(
            call,
            arguments=calls[index].arguments if call.arguments is None else call.arguments,
            result=calls[index].result if call.result is None else call.result,
        )
    return tuple(calls)


def as_chunk(chunk: Chunk | str | dict[str, Any]) -> Chunk:
    if isinstance(chunk, dict):
        named = {"id": str(chunk["id"])} if chunk.get("id") is not None else {}
        return msgspec.convert(plain(chunk) | named, Chunk)
    return Chunk(plain(str.__str__(chunk))) if isinstance(chunk, str) else chunk


class ToolFunctions(Protocol):
    """As `trial.tools.search(query="...")` or `trial.tools["search"]`."""

    def __getattr__(self, name: str) -> Callable[..., Any]: ...
    def __getitem__(self, name: str) -> Callable[..., Any]: ...


class Trial(UserCall):
    """Passed to a Python agent that has a parameter named `trial`.

    Agents may use `case_id`, `repeat`, `seed`, `random`, `now`, `conversation`, `turn`, `tools`
    and `trace`. The rest is internal.
    """

    turn = 0  # how many times the agent has answered in this conversation
    in_conversation = False
    max_steps: int | None = None
    max_usd: float | None = None
    relay: Relay | None = None  # takes the agent's model calls, when they are metered
    stderr = ""  # the end of a command's stderr, if it gave no answer
    retried = ""  # an address at which a request failed, and then succeeded
    unmetered_calls = 0
    provider_fault: str | None = None  # the error of the latest unmetered call
    _waiting_since: float | None = None  # by the agent's clock
    stopped: Exception | None = None
    on_stop: Callable[[], object] | None = None
    on_end: Callable[[], object] | None = None  # after the last turn

    def __init__(self, attempt: Attempt, run_seed: int) -> None:
        self.case_id, self.repeat = attempt.case, attempt.repeat
        self.attempt, self.run_seed = attempt, run_seed
        self.trace = TraceRecorder(self)
        self.spans: list[tuple[Any, int, int]] = []
        self.failed_calls: dict[tuple[str, str], str] = {}  # by network layer and address

    @cached_property
    def seed(self) -> int:
        """Fixed by the run's seed, the case and the repeat. It fits a signed 32-bit integer."""
        return int(digest([self.run_seed, self.case_id, self.repeat]), 16) % 2**31

    @cached_property
    def random(self) -> random.Random:
        """Seeded with `seed`. The `random` module is shared by all samples that run at once."""
        return random.Random(self.seed)

    @cached_property
    def conversation(self) -> str:
        """An id that no other sample has, in this run or another."""
        return os.urandom(12).hex()

    @cached_property
    def tools(self) -> ToolFunctions:
        raise AgentFailed("trial.tools is empty. List the tools under the agent's `tools`.")

    def stop(self, error: Exception) -> None:
        """End the sample with this outcome, whatever the agent does next. Thread-safe."""
        if self.stopped is None:
            self.stopped = error
            if on_stop := self.on_stop:
                on_stop()

    def enforce_budget(self) -> None:
        trace = self.trace
        if self.max_steps is None and len(trace.tool_calls) > MOST_STEPS:
            self.max_steps = MOST_STEPS
        if self.max_steps is not None:
            # Each turn may end in one model call that is no step. Embeddings write no tokens.
            rounds = sum(call.output_tokens > 0 for call in trace.model_calls) - self.turn - 1
            self.enforce_totals(max(len(trace.tool_calls), len(trace.requested), rounds), 0)
        if self.max_usd is not None:
            self.enforce_totals(0, sum(call.cost_usd or 0.0 for call in trace.model_calls))

    def enforce_totals(self, steps: float, usd: float) -> None:
        if self.max_steps is not None and steps > self.max_steps:
            self.stop(OverBudget(f"ran past its budget of {self.max_steps} steps"))
        if self.max_usd is not None and usd > self.max_usd:
            self.stop(OverBudget(f"ran past its budget of ${self.max_usd:g}"))

    def check(self) -> None:
        """Unwind the agent if its sample is over."""
        self.enforce_budget()
        if self.stopped:
            raise Stopped

    def note_unmetered_call(self, opening: bool, fault: str | None = None) -> None:
        """The agent's own call to a provider begins or ends. A hang there is not the agent's."""
        if opening:
            self.unmetered_calls += 1
            self.attempt.clock.in_flight.append(time.monotonic())
        elif self.attempt.clock.in_flight:
            self.attempt.clock.in_flight.pop()
            self.provider_fault = fault

    def note_call(self, layer: str, address: str, failure: str) -> None:
        """How a network call of the agent's ended. A later success there clears a failure."""
        call = layer, address.rpartition("@")[2]  # a malformed address may hold a password
        if failure and len(self.failed_calls) < _MOST_FAILED_CALLS:
            self.failed_calls[call] = failure
        elif not failure and self.failed_calls.pop(call, "") and layer.startswith(REQUEST):
            self.retried = call[1]

    def note_network_wait(self, seconds: float | None) -> None:
        """How long the agent has been in its current network call. None if it is in none."""
        self._waiting_since = None if seconds is None else self.attempt.clock.elapsed() - seconds

    def network_wait(self) -> float:
        since = self._waiting_since
        return 0.0 if since is None else self.attempt.clock.elapsed() - since
