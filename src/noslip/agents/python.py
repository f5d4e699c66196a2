"""A Python callable, sync or async, in this process."""

import inspect

from noslip.agents.base import Agent, AgentContext, AgentOptions
from noslip.agents.outputs import to_output
from noslip.agents.trial import Trial
from noslip.errors import NoslipError
from noslip.records import Case, Output, plain
from noslip.usercode.calling import Caller
from noslip.usercode.loading import load_callable, parameter_names, project_files


class PythonOptions(AgentOptions, frozen=True, kw_only=True):
    python: str


def python_agent(options: PythonOptions, context: AgentContext) -> Agent:
    function = load_callable(options.python, context.root)
    parameters = parameter_names(function)
    wants_trial = "trial" in parameters
    if inspect.isfunction(function):
        try:
            signature = inspect.signature(function, follow_wrapped=False)
            signature.bind(None, **({"trial": None} if wants_trial else {}))
        except TypeError as error:
            raise NoslipError(
                f"{options.python} must take the case's input, and optionally `trial`: {error}."
            ) from None
    call = Caller(function)

    async def answer(case: Case, trial: Trial) -> Output:
        content = plain(case.input)  # a copy: graders must see the input as it was
        return to_output(await (call(content, trial=trial) if wants_trial else call(content)))

    return Agent(options, answer, files=project_files(context.root))
