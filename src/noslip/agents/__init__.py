"""The kinds of agent. Each answers a case, and leaves time limits and grading to the runner."""

from dataclasses import replace

from noslip.agents.base import Agent, AgentContext, LiveOptions, read_sample_setup
from noslip.agents.conversation import with_conversations
from noslip.config.registry import Registry
from noslip.config.section import Section
from noslip.core.errors import suggest

KINDS = Registry(
    "noslip.agents",
    {
        "python": "noslip.agents.python:python_agent",
        "command": "noslip.agents.command:command_agent",
        "http": "noslip.agents.http:http_agent",
        "model": "noslip.agents.model:model_agent",
        "recorded": "noslip.agents.recorded:recorded_agent",
    },
)


def build_agent(section: Section, context: AgentContext) -> Agent:
    context = replace(context, section=section, observers=[])
    keys = list(section.entries())
    named = [key for key in keys if key in KINDS.built_in] or [key for key in keys if key in KINDS]
    if not named:
        first = next(iter(keys), "")
        raise section[first].error(f"the agent's kind is missing. {suggest(first, KINDS.names())}")
    if len(named) > 1:
        raise section[named[1]].error(f"an agent is of one kind: {' or '.join(named)}, not both.")
    with section[named[0]].blamed():
        kind = KINDS.load(named[0])
        options = section.parse(kind.options)
        agent: Agent = kind.build(options, context)
    if isinstance(options, LiveOptions):
        setup = read_sample_setup(options, context)
        answer = with_conversations(agent.answer, options, context)
        files = [*agent.files, *setup.files]
        agent = replace(agent, answer=answer, files=files, setup=setup)
    return replace(agent, models=context.models, observers=context.observers)
