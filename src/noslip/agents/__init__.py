"""The kinds of agent. Each answers a case, and leaves time limits and grading to the runner."""

from noslip.agents.base import Agent, AgentContext
from noslip.config.registry import Registry
from noslip.config.section import Section
from noslip.errors import suggest

KINDS = Registry(
    "noslip.agents",
    {
        "python": "noslip.agents.python:python_agent",
        "command": "noslip.agents.command:command_agent",
        "recorded": "noslip.agents.recorded:recorded_agent",
    },
)


def build_agent(section: Section, context: AgentContext) -> Agent:
    keys = list(section.entries())
    named = [key for key in keys if key in KINDS.built_in] or [key for key in keys if key in KINDS]
    if not named:
        first = next(iter(keys), "")
        raise section[first].error(f"the agent's kind is missing. {suggest(first, KINDS.names())}")
    if len(named) > 1:
        raise section[named[1]].error(f"an agent is of one kind: {' or '.join(named)}, not both.")
    with section[named[0]].blamed():
        kind = KINDS.load(named[0])
        agent: Agent = kind.build(section.parse(kind.options), context)
    return agent
