"""Caching an agent's whole answers, and checking that the files it read are unchanged."""

import hashlib
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from noslip.agents.base import Agent, LiveOptions
from noslip.config.project import Project
from noslip.core.git import tracked_paths
from noslip.core.records import Case, Output, to_json
from noslip.datasets.dataset import dataset_files
from noslip.providers.attempt import Attempt
from noslip.store.cache import FILE_LIST, Cache, CacheEntry
from noslip.usercode.dependencies import (
    OUTPUT,
    FileHashes,
    LoadedFileUpdates,
    absolute,
    fingerprint,
    is_code,
    is_report,
    merge_hashes,
    relative,
    visible_files,
    within_file_limit,
)
from noslip.usercode.native import NativeInputs, may_use_native

_outputs = msgspec.json.Decoder(Output)


@dataclass(frozen=True)
class CachePolicy:
    """What a suite's samples may take from the cache. The default leaves it alone."""

    journal: str = ""  # the run and suite
    answers: bool = False  # the agent's, and its model calls
    grades: bool = False  # the graders' model calls
    code: str = ""  # a hash of the agent's options and files
    project: Project | None = None


def native_inputs(
    loaded: Collection[str], project: Project, options: object
) -> NativeInputs | tuple[()]:
    """Files that compiled code may have opened unobserved, except the cases and baselines."""
    if not may_use_native(loaded, project.root):
        return ()
    excluded = [project.path, project.baselines, *dataset_files(project)]
    return NativeInputs(loaded, project.root, str(options), excluded)


class _LoadedInputs:
    """The files that the agent loaded beyond those in the key, kept in a separate cache entry.

    They are known only once the agent has run, so they are checked after an answer is found.
    """

    def __init__(self, cache: Cache, agent: Agent, project: Project) -> None:
        root, self._project, self._agent = project.root, project, agent
        self._cache, self._root = cache, root
        self._updates = LoadedFileUpdates(agent.observers, root)
        self._in_key = {relative(str(file), root) for file in agent.files}
        self._key, self._began = b"", time.time()  # no key while there are none
        self._unseen = FileHashes()  # files that it may have read unobserved
        self._unseen_for: object = None  # the loaded code that `_unseen` was listed for
        self._checked: dict[bytes | None, bool] = {None: False}

    def save(self) -> bytes:
        """Returns the key of their entry."""
        if (loaded := self._updates.take()) is None:
            return self._key
        if (code := (set(filter(is_code, loaded.files)), loaded.complete)) != self._unseen_for:
            self._unseen_for, native = code, self._native_inputs(loaded.files)
            others = () if loaded.complete else visible_files(self._root)
            now = _snapshot(chain(native, others), self._root, self._began)
            self._unseen = merge_hashes([self._unseen, now])
        files = (self._unseen.files | loaded.files).items()
        loaded = FileHashes(
            {n: old for n, old in files if n not in self._in_key}, self._unseen.complete
        )
        if loaded.files or not loaded.complete:
            self._key = self._key or os.urandom(32)
            self._cache.forget([self._key])  # if the new list cannot be kept, the old must not stay
            self._cache.put(self._key, CacheEntry(to_json(loaded), "", 0, 0), FILE_LIST)
        return self._key

    def unchanged(self, key: bytes | None) -> bool:
        if key and key == self._key:
            return True
        if key is not None and key not in self._checked:
            entry = self._cache.get(key) if key else CacheEntry(b"{}", "", 0, 0)
            loaded = entry and msgspec.json.decode(entry.body, type=FileHashes)
            self._checked[key] = bool(loaded and loaded.complete and self._is_current(loaded))
        return self._checked[key]

    def _is_current(self, loaded: FileHashes) -> bool:
        """A new data file counts too, as compiled code may list its folder, but not among logs."""
        root, files = self._root, loaded.files
        logs = {os.path.dirname(name) for name, old in files.items() if old == OUTPUT} - {""}  # noqa: PTH120
        names = (relative(str(f), root) for f in self._native_inputs(files) if not is_report(f))
        new = (name for name in names if name not in files and name not in self._in_key)
        return loaded.unchanged(root) and logs.issuperset(map(os.path.dirname, new))

    def _native_inputs(self, names: Iterable[str]) -> Iterable[Path]:
        paths = [absolute(n, self._root) for n in (*self._in_key, *names) if self._agent.observers]
        return native_inputs(paths, self._project, self._agent.options)


def _snapshot(candidates: Iterable[Path], root: Path, began: float) -> FileHashes:
    """Hash the files. Reports and logs change with every run, so they are only marked as output."""
    if (files := within_file_limit(candidates)) is None:
        return FileHashes(complete=False)
    tracked = tracked_paths(root) if files else set()

    def is_output(file: Path) -> bool:
        with suppress(OSError):
            status = file.stat()
            is_log = not status.st_size or status.st_mtime > began or file.suffix == ".log"
            may_be_log = file not in tracked and not is_code(file.name)
            return is_report(file) or (is_log and may_be_log)
        return False

    hashes = {str(file): OUTPUT if is_output(file) else fingerprint(str(file)) for file in files}
    return FileHashes({relative(file, root): content for file, content in hashes.items()})


class AnswerCache:
    @classmethod
    def of(cls, agent: Agent, policy: CachePolicy) -> "AnswerCache | None":
        """None where no answer needs keeping."""
        models, version = agent.models, agent.cache_version
        live = isinstance(agent.options, LiveOptions)
        if not (policy.journal and models and live and policy.project):
            return None
        # An answer that waits for a slow judge is cached, so that --resume need not pay for it
        # again. A `model` agent needs no such entry, since its calls are cached.
        judged = models.used and not hasattr(agent.options, "model")
        if version is None and not judged:
            return None
        cache = models.gateway.cache
        inputs = None if version is None else _LoadedInputs(cache, agent, policy.project)
        return cls(cache, policy.code, version, inputs)

    def __init__(
        self, cache: Cache, code: str, version: str | None, inputs: _LoadedInputs | None
    ) -> None:
        """Without a declared `version`, an answer serves only its own run, when that is resumed."""
        self._cache, self._code, self._version, self._inputs = cache, code, version, inputs

    def find(self, case: Case, attempt: Attempt) -> tuple[Output, float, bool] | None:
        """The answer, its latency, and whether it is another run's."""
        shared = attempt.cache.reuse and self._version is not None
        if case.held_out or not (shared or attempt.cache.resumed):
            return None
        if (entry := self._cache.get(key := self._key(case, attempt))) is None:
            return None
        own = attempt.cache.resumed and entry.journal == attempt.cache.journal
        if not own and not shared:
            return None
        if self._inputs and not self._inputs.unchanged(entry.inputs):
            return None
        attempt.cache.keys.append(key)
        output = _outputs.decode(entry.body)
        if not own:
            calls = tuple(replace(call, cached=True) for call in output.trace.model_calls)
            output = replace(output, trace=replace(output.trace, model_calls=calls))
        return output, entry.seconds, not own

    def keep(self, case: Case, attempt: Attempt, output: Output, seconds: float) -> None:
        if not case.held_out:
            attempt.cache.keys.append(key := self._key(case, attempt))
            inputs = self._inputs.save() if self._inputs else None
            self._cache.put(
                key, CacheEntry(to_json(output), attempt.cache.journal, 0, seconds, inputs=inputs)
            )

    def _key(self, case: Case, attempt: Attempt) -> bytes:
        asked = [self._code, self._version, case.id, case.input, case.fields, attempt.repeat]
        return hashlib.sha256(to_json(asked)).digest()
