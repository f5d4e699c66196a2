"""A Python callable, sync or async."""

import inspect
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from noslip.agents.base import Agent, AgentContext, Answer
from noslip.agents.metering.clients import import_clients, watch_clients
from noslip.agents.metering.meter import Meter
from noslip.agents.outages.handled import note_earlier_failures, watch_calls
from noslip.agents.outages.hangs import HangDetector
from noslip.agents.outputs import to_output
from noslip.agents.tools import Toolbox, ToolingOptions, toolbox_for, with_tools
from noslip.agents.trial import Trial
from noslip.core.errors import NoslipError
from noslip.core.records import Case, Output, Trace, plain
from noslip.runtime.call_context import CallContext
from noslip.runtime.libraries import report_spans
from noslip.usercode.calling import Caller
from noslip.usercode.loading import Closing, Code, load_code, parameter_names
from noslip.usercode.watchdog import WatchdogLimit
from noslip.workers.cluster.options import DaskOptions

if TYPE_CHECKING:
    from noslip.agents.remote.isolated import IsolatedAgent


class PythonAgentOptions(ToolingOptions, frozen=True, kw_only=True):
    python: str
    meter: bool = False
    isolation: Literal["none", "process"] = "none"
    executor: Literal["dask"] | DaskOptions | None = None


def python_agent(options: PythonAgentOptions, context: AgentContext) -> Agent:
    if options.isolation == "process" or options.executor:
        isolated = _isolated(options, context)
        answer: Answer = isolated.answer
        files = isolated.files
        context.observers.append(isolated)
    else:
        toolbox = toolbox_for(options, context)
        unlimited, codes = in_process(options, context.root, toolbox, context.scope)
        answer = _with_watchdog(unlimited, options)
        files = [*codes[0].files, *(toolbox.files if toolbox else ())]
        context.observers.extend(codes)
    if not options.meter:
        return Agent(options, answer, files=files)
    meter = Meter(context.models, options)

    async def metered(case: Case, trial: Trial) -> Output:
        with meter.relaying(trial):
            return await answer(case, trial)

    return Agent(options, metered, files=files)


def _isolated(options: PythonAgentOptions, context: AgentContext) -> "IsolatedAgent":
    from noslip.agents.remote.isolated import IsolatedAgent

    if not options.executor:
        return IsolatedAgent(options, context)
    if not find_spec("distributed"):
        raise context.section["executor"].error(
            "This executor needs noslip's dask extra: `pip install distributed`."
        )
    from noslip.agents.remote.on_cluster import ClusterAgent

    return ClusterAgent(options, context, None if options.executor == "dask" else options.executor)


def _with_watchdog(answer: Answer, options: PythonAgentOptions) -> Answer:
    limit = WatchdogLimit(
        options.timeout,
        f"The agent {options.python}",
        "Give it `isolation: process`, which loses only that sample. "
        "`noslip run --resume` keeps what was measured.",
    )

    async def limited(case: Case, trial: Trial) -> Output:
        with limit.prepare(trial.attempt.clock.paused):
            return await answer(case, trial)

    return limited


def in_process(
    options: PythonAgentOptions, root: Path, toolbox: Toolbox | None, closing: Closing
) -> tuple[Answer, list[Code]]:
    """Imports the agent here. Also returns its code, and then that of its tools."""
    watch_calls()
    code = load_code(options.python, root, closing, no_children=bool(toolbox and toolbox.guard))
    if toolbox:
        toolbox.load(code)
    function = code.function
    wants_trial = "trial" in parameter_names(function)
    if inspect.isfunction(function):
        try:
            signature = inspect.signature(function, follow_wrapped=False)
            signature.bind(None, **({"trial": None} if wants_trial else {}))
        except TypeError as error:
            raise NoslipError(
                f"{options.python} must take the case's input, and optionally `trial`: {error}."
            ) from None
    if options.meter:
        import_clients()
    call, hangs = Caller(function, code), HangDetector(options.timeout)

    async def answer(case: Case, trial: Trial) -> Output:
        code.namespace.activate()
        watch_clients()
        report_spans(_keep_span)
        content = plain(case.input)  # a copy: graders must see the input as it was
        extra = {"trial": trial} if wants_trial else {}
        began = time.monotonic()
        try:
            with hangs.watch(trial):
                return to_output(await call.within(trial, content, **extra))
        finally:
            if trial.spans:
                trial.trace.from_spans = _trace_of_spans(list(trial.spans))
            note_earlier_failures(trial, code, began)

    return with_tools(answer, toolbox), [code, *(toolbox.codes if toolbox else ())]


def _keep_span(call: CallContext, span: Any, start: int, end: int) -> None:
    if isinstance(call, Trial):
        call.spans.append((span, start, end))


def _trace_of_spans(spans: list[tuple[Any, int, int]]) -> Trace:
    """From those that the agent made with OpenTelemetry's SDK, each with its start and end."""
    from noslip.traces.otel import interaction
    from noslip.traces.spans import Event, Span

    def attributes(holder: Any) -> dict[str, Any]:
        pairs = (holder.attributes or {}).items()
        return {k: list(v) if isinstance(v, tuple) else plain(v) for k, v in pairs}

    converted = (
        Span(
            trace_id=f"{span.context.trace_id:032x}",
            span_id=f"{span.context.span_id:016x}",
            parent_id=f"{span.parent.span_id:016x}" if span.parent else None,
            name=span.name,
            start=start,
            end=end,
            attributes=attributes(span),
            events=tuple(Event(name=e.name, attributes=attributes(e)) for e in span.events),
            error=None if span.status.is_ok else span.status.description or "error",
        )
        for span, start, end in spans
    )
    return replace(interaction(converted).output.trace, messages=())
