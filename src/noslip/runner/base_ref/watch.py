"""Whether `watch` may skip a suite: only if the change touches nothing that the suite loads.

A fresh checkout knows what that is from the baseline, which remembers it of the last promoted run.
"""

import glob
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from noslip.agents.base import Agent
from noslip.baseline.file import read_baseline
from noslip.core.errors import NoslipError
from noslip.core.files import LoadedFiles, digest, matching
from noslip.core.git import ignored_paths, repository_root
from noslip.core.text import some
from noslip.datasets.dataset import dataset_options
from noslip.runner.sampling.answer_cache import native_inputs
from noslip.runner.suites.spec import SuiteSpec
from noslip.usercode.dependencies import (
    ABSENT,
    OUTPUT,
    FileHashes,
    LoadedFileUpdates,
    absolute,
    is_code,
    merge_hashes,
)

# They say which packages are installed.
_MANIFEST = re.compile(
    r"(requirements|constraints).*\.(txt|in)|.*\.lock|.*-lock\.(json|yaml)|pyproject\.toml"
    r"|package\.json"
)
_NO_MATCH = 1  # git grep's exit status
_PROSE = (".md", ".rst", ".txt", "")
_ABOUT_THE_PROJECT = ("README", "CHANGELOG", "CONTRIBUTING", "LICENSE", "DOCS")


def check_watch(spec: SuiteSpec, changed: Sequence[Path] | None = None) -> None:
    """Refuse a pattern that matches no file, unless this change deleted its last one."""
    root, watch = spec.project.root, spec.options.watch
    with spec.section["watch"].blamed():
        idle = [pattern for pattern in watch if not matching(root, [pattern])]
        if idle := [p for p in idle if not _touches(changed or (), root, [p], ())]:
            raise NoslipError(f"watch matches no file: {some(idle)}. Correct or remove it.")


def may_skip(spec: SuiteSpec, agent: Agent, changed: Sequence[Path]) -> bool:
    root, watch = spec.project.root, spec.options.watch
    if not watch:
        return False
    baseline = read_baseline(spec.project.baselines, spec.name)
    then, now = baseline and baseline.loaded, _loaded(spec, agent)
    paths = [absolute(name, root) for name in (*now.files, *(then.files if then else ()))]
    listed = {Path(path) for path in paths if path.endswith(("/", "\\"))}
    own = [*spec.own_files(agent), *(set(map(Path, paths)) - listed)]
    # The dataset's pattern too: one of its files may be gone.
    patterns = [*watch, *filter(None, [dataset_options(spec.options.dataset).path])]
    in_listed_folder = any(listed.intersection(path.parents) for path in changed)
    if in_listed_folder or _touches(changed, root, patterns, own):
        return False
    if not (agent.observers or spec.grading.context.observers):
        return True
    manifests = [path for path in changed if _MANIFEST.fullmatch(path.name)]
    if any(file.is_relative_to(manifest.parent) for manifest in manifests for file in own):
        return False
    options = [spec.section[key].data for key in ("agent", "graders")]
    if any(map(native_inputs(paths, spec.project, options).__contains__, changed)):
        return False
    # Other code, options or cases than the promoted run's may load other files.
    known = then and then.setup == _setup(spec) and FileHashes(then.files).unchanged(root)
    return bool(known) or _only_documents(changed, root)


def record_loaded(spec: SuiteSpec, agent: Agent) -> LoadedFiles | None:
    """For the baseline, after a run. None where it is not needed, or not all is known."""
    if not spec.options.watch or not (loaded := _loaded(spec, agent)).complete:
        return None
    root, files = spec.project.root, loaded.files
    ignored = {name for name in files if Path(name).name.startswith(".env")}
    with suppress(NoslipError):  # there is no repository
        top = repository_root(root)
        unshared = ignored_paths(top)
        paths = {name: Path(absolute(name, root)) for name in files}
        ignored = {n for n, path in paths.items() if unshared & {path, *path.parents}}
        if any(is_code(name) and files[name] != ABSENT for name in ignored):
            return None  # generated code, whose sources are unknown
        ignored |= {name for name, path in paths.items() if not path.is_relative_to(top)}
    shared = {name: files[name] for name in sorted(files.keys() - ignored)}
    return LoadedFiles(_setup(spec), shared)


def merge_loaded(parts: Sequence[LoadedFiles | None]) -> LoadedFiles | None:
    """Join what each shard of a run loaded. None if any of them does not know."""
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    return LoadedFiles(known[0].setup, merge_hashes(FileHashes(part.files) for part in known).files)


def _loaded(spec: SuiteSpec, agent: Agent) -> FileHashes:
    observers = [*agent.observers, *spec.grading.context.observers]
    loaded = LoadedFileUpdates(observers, spec.project.root).take() or FileHashes()
    return FileHashes({n: old for n, old in loaded.files.items() if old != OUTPUT}, loaded.complete)


def _setup(spec: SuiteSpec) -> str:
    section = spec.section
    return digest([section["agent"].data, section["graders"].data, spec.dataset.hashes])


def _only_documents(changed: Sequence[Path], root: Path) -> bool:
    """Whether all of it is the project's README or the like, which no program in it names."""
    top, names = repository_root(root), set()
    for path in (path for path in changed if "__pycache__" not in path.parts):
        name = path.relative_to(root if path.is_relative_to(root) else top).parts[0]
        if path.suffix not in _PROSE or name.partition(".")[0].upper() not in _ABOUT_THE_PROJECT:
            return False
        names.add(name)
    if not names:
        return True
    words = [word for name in names for word in ("-e", name)]
    prose = [f":!*{suffix}" for suffix in (".md", ".rst", ".toml", ".lock", "ignore")]
    search = ["git", "-C", str(top), "grep", "-qIwF", *words, "--", *prose]
    return subprocess.run(search, capture_output=True, check=False).returncode == _NO_MATCH


def _touches(
    changed: Iterable[Path], root: Path, watch: Sequence[str], own: Iterable[Path]
) -> bool:
    """Errs toward running the suite: here `*` also crosses folders."""
    files = {
        form
        for path in (*own, *matching(root, watch))
        for form in (Path(os.path.normpath(path)), path.resolve())
    }
    # Git names a changed submodule, or a link to a folder, without the files in it.
    present = files | {folder for file in files for folder in file.parents}
    # A suite's baseline, quarantine and amendments share the start of their names.
    families = {_family(file) for file in files if file.suffix == ".json"}
    patterns = [pattern + inside for pattern in _absolute(root, watch) for inside in ("", "/*")]
    return any(
        path in present
        or (not path.exists() and _family(path) in families)
        or any(fnmatchcase(path.as_posix(), pattern) for pattern in patterns)
        for path in changed
    )


def _family(path: Path) -> tuple[Path, str]:
    return path.parent, path.name.partition(".")[0]


def _absolute(root: Path, watch: Sequence[str]) -> list[str]:
    """Patterns catch the deleted files, which no glob finds."""
    folder = Path(glob.escape(str(root)))
    return [Path(os.path.normpath(folder / p.replace("**/", "*"))).as_posix() for p in watch]
