"""A Python callable, sync or async."""

import inspect
from pathlib import Path
from typing import Literal

from noslip.agents.base import Agent, AgentContext, Answer
from noslip.agents.cluster.options import DaskOptions
from noslip.agents.metering import Meter
from noslip.agents.metering.clients import import_clients, watch_clients
from noslip.agents.outages.hangs import Hang
from noslip.agents.outputs import to_output
from noslip.agents.spans import note_spans, watch_spans
from noslip.agents.tools import Toolbox, ToolingOptions, with_tools
from noslip.agents.trial import Trial
from noslip.errors import NoslipError
from noslip.records import Case, Output, plain
from noslip.usercode.calling import Caller
from noslip.usercode.loading import load_callable, parameter_names, project_files


class PythonOptions(ToolingOptions, frozen=True, kw_only=True):
    python: str
    meter: bool = False
    isolation: Literal["none", "process"] = "none"
    executor: Literal["dask"] | DaskOptions | None = None


def python_agent(options: PythonOptions, context: AgentContext) -> Agent:
    if options.isolation == "process" or options.executor:
        from noslip.agents.isolation import Pool

        pool = Pool(options, context)
        answer: Answer = pool.answer
        files = pool.files
    else:
        answer = in_process(options, context.root)
        toolbox = Toolbox.of(options, context)
        answer = with_tools(answer, toolbox)
        files = [*project_files(context.root), *(toolbox.files if toolbox else ())]
    if not options.meter:
        return Agent(options, answer, files=files)
    meter = Meter(context.models, options)

    async def metered(case: Case, trial: Trial) -> Output:
        with meter.relaying(trial):
            return await answer(case, trial)

    return Agent(options, metered, files=files)


def in_process(options: PythonOptions, root: Path) -> Answer:
    function = load_callable(options.python, root)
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
    call = Caller(function)

    async def answer(case: Case, trial: Trial) -> Output:
        watch_clients()
        watch_spans()
        content = plain(case.input)  # a copy: graders must see the input as it was
        extra = {"trial": trial} if wants_trial else {}
        try:
            with Hang(trial, options.timeout):
                return to_output(await call.within(trial, content, **extra))
        finally:
            note_spans(trial)

    return answer
