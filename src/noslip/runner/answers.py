"""Whole answers in the cache."""

import hashlib
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from noslip.agents.base import Agent
from noslip.providers.attempt import Attempt
from noslip.providers.cache import Cache, Entry
from noslip.records import Case, Output, to_json

_outputs = msgspec.json.Decoder(Output)


@dataclass(frozen=True)
class Reuse:
    """What a suite's samples may take from the cache. The default leaves it alone."""

    journal: str = ""  # the run and suite
    answers: bool = False  # the agent's, and its model calls
    grades: bool = False  # the graders' model calls
    code: str = ""  # a hash of the agent's options and files


class Answers:
    @classmethod
    def of(cls, agent: Agent, reuse: Reuse) -> "Answers | None":
        """None where no answer needs keeping."""
        models, setting = agent.models, agent.setting
        if not (reuse.journal and models and setting):
            return None
        # While a judge takes its time, a finished answer must be able to outlive the process.
        # A `model` agent's does anyway, as its calls are kept.
        judged = models.used and not hasattr(agent.options, "model")
        wanted = setting.version is not None or judged
        return cls(models.gateway.cache, reuse.code, setting.version) if wanted else None

    def __init__(self, cache: Cache, code: str, version: str | None) -> None:
        """Without a declared `version`, an answer serves only its own run, when that is resumed."""
        self._cache, self._code, self._version = cache, code, version

    def find(self, case: Case, attempt: Attempt) -> tuple[Output, float, bool] | None:
        """The answer, its latency, and whether it is another run's."""
        shared = attempt.reuse and self._version is not None
        if case.held_out or not (shared or attempt.again):
            return None
        if (entry := self._cache.get(key := self._key(case, attempt))) is None:
            return None
        own = attempt.again and entry.journal == attempt.journal
        if not own and not shared:
            return None
        attempt.keys.append(key)
        output = _outputs.decode(entry.body)
        if not own:
            calls = tuple(replace(call, cached=True) for call in output.trace.model_calls)
            output = replace(output, trace=replace(output.trace, model_calls=calls))
        return output, entry.seconds, not own

    def keep(self, case: Case, attempt: Attempt, output: Output, seconds: float) -> None:
        if not case.held_out:
            attempt.keys.append(key := self._key(case, attempt))
            self._cache.put(key, Entry(to_json(output), attempt.journal, 0.0, seconds))

    def _key(self, case: Case, attempt: Attempt) -> bytes:
        asked = [self._code, self._version, case.id, case.input, case.fields, attempt.repeat]
        return hashlib.sha256(to_json(asked)).digest()
