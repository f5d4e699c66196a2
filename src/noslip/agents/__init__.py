"""The kinds of agent. Each answers a case, and leaves time limits and grading to the runner."""

from dataclasses import replace

from noslip.agents.base import Agent, AgentContext, CacheOptions, LiveOptions
from noslip.agents.conversation import with_conversations
from noslip.config.registry import Registry
from noslip.config.section import Section
from noslip.core.environment import expand
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import matching
from noslip.core.text import some
from noslip.datasets.dataset import Dataset
from noslip.run_scope import RunScope
from noslip.runtime.clock import parse_moment, per_call_clock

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


def build_agent(section: Section, scope: RunScope, dataset: Dataset) -> Agent:
    context = AgentContext(scope, dataset, section)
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
        _set_up_clocks(options, context)
        if options.cache:
            with section["cache"].blamed():
                agent = _with_cache(agent, options.cache, context)
        agent = replace(agent, answer=with_conversations(agent.answer, options, context))
    return replace(agent, models=context.models, observers=context.observers)


def _set_up_clocks(options: LiveOptions, context: AgentContext) -> None:
    """Checks every frozen time now. `run_trial` gives each trial its own."""
    if options.clock is not None:
        with context.section["clock"].blamed():
            parse_moment(options.clock)
    own_clocks = "clock" in context.dataset.fields
    for case in context.dataset if own_clocks else ():
        if "clock" in case.fields:
            with context.case_section(case).blamed():
                parse_moment(case.fields["clock"])
    if options.clock or own_clocks:
        context.scope.enter_context(per_call_clock())


def _with_cache(agent: Agent, cache: CacheOptions, context: AgentContext) -> Agent:
    if not cache.files and cache.version is None:
        raise NoslipError("say what the answers depend on: files, version or both.")
    if unmatched := [p for p in cache.files if not matching(context.root, [p])]:
        raise NoslipError(f"{some(unmatched)} matches no file, so no change could be seen.")
    files = [*agent.files, *matching(context.root, cache.files)]
    return replace(agent, files=files, cache_version=expand(str(cache.version)))
