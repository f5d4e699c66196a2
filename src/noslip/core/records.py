"""The frozen values that flow through a run: a case becomes an output, then a scored sample."""

import sys
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from noslip.core.storable import Copier, describe, is_plain_text
from noslip.core.text import dollars

T = TypeVar("T")

RETRIED = "retried"  # in a sample's failed calls: a call that then succeeded on a retry

Outcome = Literal["scored", "crashed", "unmeasured"]


class Case(Struct, frozen=True, omit_defaults=True):
    id: str
    input: Any
    expected: Any = None
    slice: str | None = None
    tags: tuple[str, ...] = ()
    split: str | None = None
    graders: dict[str, dict[str, Any]] = {}
    fields: dict[str, Any] = {}

    @property
    def held_out(self) -> bool:
        return self.split == "holdout"

    def get(self, name: str) -> Any:
        """A standard or further field, or None when the case lacks it."""
        standard = name in ("id", "input", "expected", "slice", "tags", "split")
        return getattr(self, name) if standard else self.fields.get(name)


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """One call of a tool. `arguments` is None when they were not recorded."""

    name: str
    arguments: Any = None
    result: Any = None
    error: str | None = None


class Chunk(Struct, frozen=True, omit_defaults=True):
    """One retrieved passage."""

    text: str = ""
    id: str | None = None
    score: float | None = None


class ModelCall(Struct, frozen=True, omit_defaults=True):
    """One call of a model. Cached input tokens are a part of `input_tokens`."""

    model: str
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cost_usd: float | None = None  # what it cost when it was live; None when no price is known
    cached: bool = False  # served from noslip's cache, so free this time


class _Unstated(tuple[ToolCall, ...]):
    """The default of a trace's tool calls. An agent that gives `()` says that it made none."""


UNSTATED = _Unstated()


class Trace(Struct, frozen=True, omit_defaults=True):
    """What the agent did on the way to its answer."""

    tool_calls: tuple[ToolCall, ...] = UNSTATED
    chunks: tuple[Chunk, ...] = ()
    model_calls: tuple[ModelCall, ...] = ()
    messages: tuple[dict[str, Any], ...] = ()
    state: Any = None  # of the mocked tools, at the end
    unreported: tuple[ToolCall, ...] = ()  # seen by noslip, but missing from the agent's own trace


NO_TRACE = Trace()


class Output(Struct, frozen=True, omit_defaults=True):
    """An agent's answer. Cost, tokens and steps come from the trace unless they are given."""

    value: Any = None
    trace: Trace = NO_TRACE
    cost_usd: float | None = None
    tokens: int | None = None
    steps: int | None = None
    latency: float | None = None  # given by answers that were timed elsewhere
    metadata: dict[str, Any] = {}
    traced: bool = False  # its tool calls can be seen, so a trace without any means that none ran

    @property
    def text(self) -> str:
        return as_text(self.value)

    def shown(self) -> set[str]:
        """The parts of a trace that this output proves noslip can see."""
        trace, parts = self.trace, set()
        if self.traced or trace.tool_calls:
            parts |= {"tool_calls", "steps"}
        elif self.steps is not None:
            parts.add("steps")
        if trace is not NO_TRACE:
            parts.update(part for part in ("chunks", "messages", "state") if getattr(trace, part))
        return parts | {"trace"} if parts else parts


class Score(Struct, frozen=True, omit_defaults=True):
    """One grader's score for one output. It has a value only when its status is `scored`."""

    value: float | None = None
    reason: str = ""
    status: Literal["scored", "unmeasured", "not_applicable"] = "scored"
    sensitive: tuple[str, ...] = ()  # text to mask before the sample is stored
    model_calls: tuple[ModelCall, ...] = ()
    details: dict[str, Any] = {}
    # Added to `value` in means: a cascade's audit gives here the cheap stages' measured error
    # over the audit's rate.
    correction: float = 0.0
    violated: bool = False  # the sample has no answer, but violated a `never` gate first

    def violates(self, bounds: tuple[float, float] | None, *, answered: bool) -> bool:
        short = self.value is not None and bounds is not None and self.value < bounds[1]
        return self.violated or (answered and short)


NOT_APPLICABLE = Score(status="not_applicable")


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a sample has no answer."""

    kind: str
    message: str
    detail: str = ""  # a traceback, or the end of a command's stderr
    log: str = ""  # more of what the agent printed: for `never` gates, and not stored
    printed_at: int | None = None  # the line of `detail` that heads what the agent printed


class Sample(Struct, frozen=True, omit_defaults=True):
    """One attempt at one case."""

    case: str
    repeat: int
    outcome: Outcome
    output: Output
    scores: dict[str, Score] = {}
    usage: dict[str, float] = {}  # the built-in metrics that could be seen
    failure: Failure | None = None
    cached: bool = False  # the answer is a replay, so no new evidence
    spent_usd: float = 0.0  # paid in this run, graders included
    failed_calls: dict[str, str] = {}  # the agent's own, by a hash of the address and the error
    masked: bool | None = None  # whether "[masked]" in the output is noslip's, if it is there

    @property
    def complete(self) -> bool:
        """Whether nothing about the sample is left to measure."""
        return self.outcome != "unmeasured" and all(
            score.status != "unmeasured" for score in self.scores.values()
        )

    def violates(self, metric: "Metric") -> bool:
        """For a metric under a `never` gate. A crash scores low, but a violation has to be seen."""
        score = self.scores.get(metric.name)
        answered = self.outcome == "scored"
        return score is not None and score.violates(metric.bounds, answered=answered)

    @property
    def violated(self) -> bool:
        return any(score.violated for score in self.scores.values())


class Metric(Struct, frozen=True):
    """How to read a number. Without bounds it is a quantity, such as seconds or dollars."""

    name: str
    bounds: tuple[float, float] | None = (0.0, 1.0)
    higher_is_better: bool = True
    unit: str = ""
    audit: float = 1.0  # the share of samples whose `Score.correction` is known
    least_audit: float | None = None  # of a cascade: the share that its config asks for
    reads: tuple[str, ...] = ()  # the parts of the trace without which its scores say nothing

    @property
    def is_cascade(self) -> bool:
        return self.least_audit is not None or self.audit < 1

    def show(self, value: float) -> str:
        if self.bounds == (0, 1):
            return f"{value:.1%}"
        if self.unit == "$":
            return dollars(value)
        if self.unit == " s" and abs(value) < 0.9995:
            return f"{value * 1000:.{0 if value >= 0.01 else 1 if value >= 0.001 else 2}f} ms"
        return (f"{value:,.0f}" if abs(value) >= 999.5 else f"{value + 0.0:.3g}") + self.unit

    def show_change(self, size: float) -> str:
        """A change's size: points of a score's range, or a share of a quantity's baseline."""
        return f"{size * 100:.1f} points" if self.bounds else f"{size:.1%}"


USAGE_METRICS = {
    name: Metric(name, None, higher_is_better=False, unit=unit, reads=(name,) * (name == "steps"))
    for name, unit in {"latency": " s", "cost": "$", "tokens": "", "steps": ""}.items()
}


_encoder = msgspec.json.Encoder(enc_hook=describe)


def plain(value: Any) -> Any:
    """A copy in dicts, lists, strings and numbers. What cannot be stored becomes a placeholder."""
    return value if is_plain_text(value) else Copier().copy(value)


def to_json(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except (ValueError, TypeError, RecursionError):
        return _encoder.encode(Copier(limit=sys.maxsize).copy(value))


def as_text(value: Any) -> str:
    """Text as it is, nothing as empty text, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value).decode()
