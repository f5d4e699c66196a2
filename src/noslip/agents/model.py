"""A prompt and a model as the agent. With tools, noslip runs the loop."""

import re
from pathlib import Path
from typing import Any

from noslip.agents.base import Agent, AgentContext
from noslip.agents.templates import Template, check_names, variables
from noslip.agents.tools import ToolError, ToolingOptions, toolbox_for, with_tools
from noslip.agents.trial import Trial
from noslip.core.errors import AgentFailed, NoslipError, Unavailable
from noslip.core.files import reading
from noslip.core.records import Case, Output, Trace, as_text
from noslip.providers.chat import ChatRequest, ToolRequest
from noslip.providers.prices import no_price_message
from noslip.traces.messages import Message, is_chat
from noslip.usercode.calling import Caller

DEFAULT_STEPS = 20
_FILE_NAME = re.compile(r"[\w./\\:-]+\.(?:txt|md|j2|jinja2?|prompt|tmpl|xml)", re.I)


class ModelAgentOptions(ToolingOptions, frozen=True, kw_only=True):
    model: str
    prompt: str | None = None  # a template, or its file
    system: str | None = None  # the same


def model_agent(options: ModelAgentOptions, context: AgentContext) -> Agent:
    model, files = context.models.get(options.model), list[Path]()
    if options.budget.usd and not model.has_price:
        raise NoslipError(no_price_message(model.model))
    prompt = _template(options.prompt, "prompt", context, files)
    instructions = list(filter(None, [_template(options.system, "system", context, files)]))
    if prompt and not prompt.names:  # it has no place for the input, so the input follows it
        instructions, prompt = [*instructions, prompt], None
    if toolbox := toolbox_for(options, context):
        toolbox.load(None)
        context.observers.extend(toolbox.codes)
        files += toolbox.files
    use_tool = Caller(lambda trial, request: trial.tools.call(request.name, **request.arguments))

    def opening(case: Case, trial: Trial) -> list[Message]:
        texts = (template.text(variables(case, trial)) for template in instructions)
        system = [{"role": "system", "content": text} for text in texts]
        if prompt is None and is_chat(case.input):
            return [*system, *case.input]
        if prompt and trial.in_conversation:
            return system + [
                m | {"content": prompt.text(variables(case, trial, m["content"]))}
                if m["role"] == "user"
                else m
                for m in case.input
            ]
        text = prompt.text(variables(case, trial)) if prompt else as_text(case.input)
        return [*system, {"role": "user", "content": text}]

    async def result(request: ToolRequest, trial: Trial) -> Message:
        message: Message = {"role": "tool", "tool_call_id": request.id}
        try:
            if not toolbox or not isinstance(request.arguments, dict):
                problem = "the arguments must be a JSON object" if toolbox else "there are no tools"
                trial.trace.tool_call(request.name, request.arguments, error=problem)
                raise ToolError(problem)
            return message | {"content": as_text(await use_tool.within(trial, trial, request))}
        except Unavailable:
            raise
        except Exception as error:  # the model is told, and may do better
            trial.check()
            return message | {"content": f"Error: {error}", "is_error": True}

    async def answer(case: Case, trial: Trial) -> Output:
        messages, tools = opening(case, trial), trial.tools.specs() if toolbox else ()
        natives: dict[int, Any] = {}  # by position: a reply in the provider's own format
        opened = len(messages)
        paused_text = ""  # the start of an answer that the provider paused
        if trial.max_steps is None:
            trial.max_steps = DEFAULT_STEPS
        while True:
            sent = [m | natives.get(index, {}) for index, m in enumerate(messages)]
            reply = await model.chat(ChatRequest(messages=sent, tools=tools))
            trial.trace.model_calls.append(reply.call)
            trial.check()
            natives[len(messages)] = {"native": reply.native}
            messages.append(reply.as_message())
            trial.trace.turn_so_far = Output(trace=Trace(messages=tuple(messages[opened:])))
            if reply.unfinished and not reply.paused:
                raise AgentFailed(f"the model did not finish: {reply.unfinished}", reply.text)
            if not reply.tool_requests and not reply.unfinished:
                notes = {"cut_off": True} if reply.cut_off else {}
                text = paused_text + (reply.text or reply.refusal or "")
                return Output(text, Trace(messages=tuple(messages)), metadata=notes)
            paused_text = "" if reply.tool_requests else paused_text + reply.text
            messages += [await result(request, trial) for request in reply.tool_requests]

    return Agent(options, with_tools(answer, toolbox), files=files)


def _template(
    given: str | None, key: str, context: AgentContext, files: list[Path]
) -> Template | None:
    if given is None:
        return None
    with context.section[key].blamed():
        name = given.removeprefix("file://")
        path = context.root / name
        short = len(name) < 200 and name.isprintable()
        if name != given or _FILE_NAME.fullmatch(name) or (short and path.is_file()):
            files.append(path)
            with reading(path) as file:
                given = file.read().replace("\r\n", "\n").rstrip()
        template = Template(given)
        check_names([template], context.dataset)
    return template
