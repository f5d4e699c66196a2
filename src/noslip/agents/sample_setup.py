"""Reads and checks the options that every kind of live agent has."""

from noslip.agents.base import AgentContext, LiveOptions, SampleSetup
from noslip.core.environment import expand
from noslip.core.errors import NoslipError
from noslip.core.files import matching
from noslip.core.text import some
from noslip.runtime.clock import parse_moment, per_call_clock


def read_sample_setup(options: LiveOptions, context: AgentContext) -> SampleSetup:
    with context.section["clock"].blamed():
        now = None if options.clock is None else parse_moment(options.clock)
    own_clocks = "clock" in context.dataset.fields
    for case in context.dataset if own_clocks else ():
        if "clock" in case.fields:
            with context.case_section(case).blamed():
                parse_moment(case.fields["clock"])
    if now or own_clocks:
        context.scope.enter_context(per_call_clock())
    if not (cache := options.cache):
        return SampleSetup(options.budget, now, context.root)
    with context.section["cache"].blamed():
        if not cache.files and cache.version is None:
            raise NoslipError("say what the answers depend on: files, version or both.")
        if unmatched := [p for p in cache.files if not matching(context.root, [p])]:
            raise NoslipError(f"{some(unmatched)} matches no file, so no change could be seen.")
        files, version = matching(context.root, cache.files), expand(str(cache.version))
    return SampleSetup(options.budget, now, context.root, files, version)
