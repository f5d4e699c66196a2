"""Whole answers in the cache."""

import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from noslip.agents.base import Agent
from noslip.errors import NoslipError
from noslip.git import git
from noslip.providers.attempt import Attempt
from noslip.providers.cache import FILE_LIST, Cache, Entry
from noslip.records import Case, Output, to_json
from noslip.usercode.dependencies import (
    MOST_PROJECT_FILES,
    Loaded,
    News,
    fingerprint,
    is_code,
    is_report,
    joined,
    relative,
    visible_files,
)

_outputs = msgspec.json.Decoder(Output)


@dataclass(frozen=True)
class Reuse:
    """What a suite's samples may take from the cache. The default leaves it alone."""

    journal: str = ""  # the run and suite
    answers: bool = False  # the agent's, and its model calls
    grades: bool = False  # the graders' model calls
    code: str = ""  # a hash of the agent's options and files


class _Inputs:
    """The files that a run's agent loaded, beyond those in the key, in an entry of their own.

    They are known only once the agent has run, so they are checked after an answer is found.
    """

    def __init__(self, cache: Cache, agent: Agent, root: Path) -> None:
        self._cache, self._root, self._news = cache, root, News(agent.observers, root)
        self._in_key = {relative(str(file), root) for file in agent.files}
        self._key, self._began = b"", time.time()  # no key while there are none
        self._everything: Loaded | None = None
        self._checked: dict[bytes | None, bool] = {b"": True, None: False}

    def save(self) -> bytes:
        """Returns the key of their entry."""
        if (loaded := self._news.take()) is None:
            return self._key
        if not loaded.complete:
            self._everything = self._everything or _whole_project(self._root, self._began)
            loaded = joined([loaded, self._everything])
            loaded.complete = self._everything.complete
        loaded.files = {n: old for n, old in loaded.files.items() if n not in self._in_key}
        if loaded.files or not loaded.complete:
            self._key = self._key or os.urandom(32)
            self._cache.forget([self._key])  # if the new list cannot be kept, the old must not stay
            self._cache.put(self._key, Entry(to_json(loaded), "", 0, 0), FILE_LIST)
        return self._key

    def unchanged(self, key: bytes | None) -> bool:
        if key == self._key:
            return True
        if key is not None and key not in self._checked:
            entry = self._cache.get(key)
            loaded = entry and msgspec.json.decode(entry.body, type=Loaded)
            self._checked[key] = bool(loaded and loaded.complete and loaded.unchanged(self._root))
        return self._checked[key]


def _whole_project(root: Path, began: float) -> Loaded:
    """For an agent that may have read anything. Reports and logs change with every run."""
    tracked: set[Path] = set()
    with suppress(NoslipError):  # there is no repository
        tracked = {root / name for name in git(root, "ls-files", "-z").split("\0") if name}

    def is_output(file: Path) -> bool:
        with suppress(OSError):
            status = file.stat()
            is_log = not status.st_size or status.st_mtime > began or file.suffix == ".log"
            may_be_log = file not in tracked and not is_code(file.name)
            return is_report(file) or (is_log and may_be_log)
        return False

    inputs = (file for file in visible_files(root) if not is_output(file))
    files = [str(file) for file in islice(inputs, MOST_PROJECT_FILES + 1)]
    if len(files) > MOST_PROJECT_FILES:
        return Loaded(complete=False)
    return Loaded({relative(file, root): fingerprint(file) for file in files})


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
        if not wanted:
            return None
        cache = models.gateway.cache
        inputs = None if setting.version is None else _Inputs(cache, agent, setting.root)
        return cls(cache, reuse.code, setting.version, inputs)

    def __init__(
        self, cache: Cache, code: str, version: str | None, inputs: _Inputs | None
    ) -> None:
        """Without a declared `version`, an answer serves only its own run, when that is resumed."""
        self._cache, self._code, self._version, self._inputs = cache, code, version, inputs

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
        if self._inputs and not self._inputs.unchanged(entry.inputs):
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
            inputs = self._inputs.save() if self._inputs else None
            self._cache.put(key, Entry(to_json(output), attempt.journal, 0, seconds, inputs=inputs))

    def _key(self, case: Case, attempt: Attempt) -> bytes:
        asked = [self._code, self._version, case.id, case.input, case.fields, attempt.repeat]
        return hashlib.sha256(to_json(asked)).digest()
