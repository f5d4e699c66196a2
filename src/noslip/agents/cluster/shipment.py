"""What a cluster is sent of the project, and the checks that it then runs the same agent."""

import io
import os
import sys
import zipfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from msgspec.structs import replace

from noslip import __version__
from noslip.agents.base import AgentContext
from noslip.agents.cluster.host import Launch
from noslip.agents.cluster.options import DaskOptions
from noslip.agents.isolation import notes
from noslip.config.project import load_project
from noslip.core.errors import Halt, NoslipError
from noslip.core.files import matching, shown
from noslip.core.text import some
from noslip.datasets.project_files import dataset_files
from noslip.providers.options import expand
from noslip.usercode.dependencies import ABSENT, Loaded, absolute, fingerprint, visible_files

if TYPE_CHECKING:
    from noslip.agents.python import PythonAgentOptions

MOST_BYTES = 100 * 2**20


class Shipment:
    def __init__(
        self,
        options: "PythonAgentOptions",
        cluster: DaskOptions | None,
        context: AgentContext,
        load: notes.Load,
        ready: notes.Ready,
    ) -> None:
        """Without a `cluster` the workers are on this machine, and use the project where it is."""
        self._root, self._load, self._modules = context.root, load, ready.modules
        self._here, self._variables = ready, set(os.environ)
        self.archive: bytes | None = None
        root, here = context.root, Path.cwd()
        if cluster is None:
            self.launch = Launch(__version__, folder=str(root), start=str(here))
            return
        if idle := [pattern for pattern in cluster.files if not matching(root, [pattern])]:
            raise NoslipError(f"{some(idle)} matches no file.")
        named = [*cluster.files, *(options.cache.files if options.cache else ())]
        files = {*visible_files(root), *matching(root, named)} - set(_datasets(context))
        files |= {Path(file) for file in ready.files if not file.endswith(".py")}
        files |= {f for f in map(Path, ready.imported) if f.is_relative_to(root) and f.is_file()}
        self.archive = _archive(root, files)
        self.launch = Launch(
            __version__,
            start=next(iter(_inside(root, [here])), "."),
            import_from=_inside(root, [Path(entry).absolute() for entry in sys.path]),
            variables={name: expand(f"${{{name}}}") for name in cluster.env},
        )

    def load_in(self, folder: str) -> notes.Load:
        return replace(self._load, root=folder, modules=list(self._modules))

    def check_import(self, ready: notes.Ready, folder: str, worker: str) -> None:
        if ready.error:
            raise Halt(
                f"The agent can be imported here, but not on the Dask worker {worker}, which may "
                f"lack a package, or something to list under `files` or `env`. {ready.error}"
            )
        if differing := [
            name for name, there in ready.modules.items() if self._modules.get(name, there) != there
        ]:
            raise Halt(
                f"The Dask worker {worker} has other code than this machine for {some(differing)}. "
                "Only the config's folder is sent: move the code there, or update the workers."
            )
        # Importing may set some here alone, as from a .env file.
        self._variables |= set(self._here.variables).difference(ready.variables)
        for lack in ready.misses:
            self.check_lack(lack, folder, worker)

    def check_lack(self, lack: notes.Lack, folder: str, worker: str) -> None:
        """What the agent does for want of something that this machine has says nothing of it."""
        if self.archive is None or (lack.kind == "module" and lack in self._here.misses):
            return
        if lack.kind == "module" and _can_import(lack.name, self._here.import_from):
            what = f'the module "{lack.name}". Install it there, or list it under `files`'
        elif lack.kind == "variable" and lack.name in self._variables:
            what = f"the variable {lack.name}. Set it there, or list it under the executor's `env`"
        elif lack.kind == "file" and (file := Path(self.localised(lack.name, folder))).exists():
            what = f"{shown(file)}. Put it there, or list it under the executor's `files`"
        else:
            return
        raise Halt(f"The Dask worker {worker} lacks {what}.")

    def check_loaded(self, loaded: Loaded, folder: str, worker: str) -> None:
        """The agent may have caught the error, and answered without the file."""
        for name, content in loaded.files.items():
            if content == ABSENT and not PurePath(name).name.startswith(".env"):
                path = absolute(name, Path(folder))
                if fingerprint(self.localised(path, folder)) != ABSENT:
                    self.check_lack(notes.Lack("file", path), folder, worker)

    def localised(self, text: str, folder: str) -> str:
        """The text with the project's own paths in place of those of a worker's copy."""
        return text.replace(folder, str(self._root))


def _can_import(module: str, path: list[str]) -> bool:
    """Found without importing its packages, which would run their code here."""
    *packages, name = module.split(".")
    folders = [str(Path(entry, *packages)) for entry in path]
    # An editable install has a finder of its own.
    finders = () if packages else (f for f in sys.meta_path if hasattr(f, "find_spec"))
    return bool(
        PathFinder.find_spec(name, folders) or any(f.find_spec(name, None) for f in finders)
    )


def _inside(root: Path, paths: list[Path]) -> list[str]:
    own = (
        path for path in paths if path.is_relative_to(root) and "site-packages" not in path.parts
    )
    return [path.relative_to(root).as_posix() for path in own]


def _datasets(context: AgentContext) -> Iterator[Path]:
    """Those of every suite: they hold the expected answers, and the held-out cases."""
    yield from context.dataset.files
    config = context.root / PurePath(context.section.file).name
    yield from dataset_files(load_project(config)) if config.is_file() else ()


def _archive(root: Path, files: set[Path]) -> bytes:
    if outside := [shown(f) for f in files if not Path(os.path.normpath(f)).is_relative_to(root)]:
        raise NoslipError(f"Only the config's folder is sent, and {some(outside)} is outside it.")
    sizes = {file: file.stat().st_size for file in files}
    if sum(sizes.values()) > MOST_BYTES:
        largest = [shown(file) for file in sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]]
        raise NoslipError(
            f"The files to send to the cluster are over the limit of {MOST_BYTES // 2**20} MB. The "
            f"largest are {some(largest)}. Have git ignore those that the agent does not need."
        )
    packed = io.BytesIO()
    with zipfile.ZipFile(
        packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for file in sorted(files):
            try:
                archive.write(file, file.relative_to(root))
            except OSError as error:
                raise NoslipError(f"Cannot read {shown(file)}: {error.strerror}.") from None
    return packed.getvalue()
