"""What is the same for every kind of live agent: its clock, its budget and its declared files."""

from noslip.agents.base import AgentContext, LiveOptions
from noslip.agents.trial import Trial
from noslip.core.errors import NoslipError
from noslip.core.files import matching
from noslip.core.records import Case
from noslip.core.text import some
from noslip.providers.options import expand
from noslip.runtime.clock import ambient_clock, parse_moment


class SampleSetup:
    def __init__(self, options: LiveOptions, context: AgentContext) -> None:
        self.budget, self.root, self.files = options.budget, context.root, []
        self.version: str | None = None  # None unless whole answers may be cached
        with context.section["clock"].blamed():
            self._now = None if options.clock is None else parse_moment(options.clock)
        own_clocks = "clock" in context.dataset.fields
        for case in context.dataset if own_clocks else ():
            if "clock" in case.fields:
                with context.case_section(case).blamed():
                    parse_moment(case.fields["clock"])
        if self._now or own_clocks:
            context.models.closing.enter_context(ambient_clock())
        if cache := options.cache:
            with context.section["cache"].blamed():
                if not cache.files and cache.version is None:
                    raise NoslipError("say what the answers depend on: files, version or both.")
                if idle := [p for p in cache.files if not matching(context.root, [p])]:
                    raise NoslipError(f"{some(idle)} matches no file, so no change could be seen.")
                self.files = matching(context.root, cache.files)
                self.version = expand(str(cache.version))

    def apply(self, case: Case, trial: Trial) -> None:
        trial.max_steps, trial.max_usd = self.budget.steps, self.budget.usd
        trial.now = parse_moment(case.fields["clock"]) if "clock" in case.fields else self._now
