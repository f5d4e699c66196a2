"""`executor: dask`: an isolated agent's workers on a cluster, checked to run the same agent."""

import io
import os
import sys
import zipfile
from importlib.machinery import PathFinder
from pathlib import Path, PurePath

import msgspec
from msgspec.structs import replace

from noslip import __version__
from noslip.agents.base import AgentContext
from noslip.agents.remote.isolated import HANDLER, ImportReport, IsolatedAgent, TurnResult
from noslip.agents.remote.requirements import MissingItem
from noslip.agents.tools import ToolingOptions
from noslip.config.project import load_project
from noslip.core.environment import expand
from noslip.core.errors import Halt, NoslipError, Unavailable
from noslip.core.files import matching, shown
from noslip.core.text import some
from noslip.datasets.dataset import dataset_files
from noslip.providers.attempt import SampleClock
from noslip.usercode.dependencies import ABSENT, FileHashes, absolute, fingerprint, visible_files
from noslip.workers.client import WorkerError, WorkerExited
from noslip.workers.cluster.connection import Connection
from noslip.workers.cluster.host import LaunchSpec
from noslip.workers.cluster.options import DaskOptions
from noslip.workers.cluster.worker import ClusterWorker

MOST_BYTES = 100 * 2**20  # of the files that are sent


class ClusterAgent(IsolatedAgent):
    def __init__(
        self, options: ToolingOptions, context: AgentContext, cluster: DaskOptions | None
    ) -> None:
        """Nothing is contacted before the first sample."""
        super().__init__(options, context)
        self._is_remote, self._variables = cluster is not None, set(os.environ)
        # A cluster that noslip starts is on this machine, and uses the project where it is.
        self._spec, self._archive = LaunchSpec(__version__, str(context.root), str(Path.cwd())), b""
        with context.section["executor"].blamed():
            if cluster:
                self._spec, self._archive = _pack(options, cluster, context, self._report)
            self._connection = Connection(cluster)
        context.scope.push_async_callback(self._connection.close)

    async def _take(self, clock: SampleClock) -> ClusterWorker:
        return ClusterWorker(self._connection, await self._connection.lease(), clock)

    def _release(self, worker: ClusterWorker) -> None:
        worker.release()

    async def _start(self, worker: ClusterWorker) -> None:
        await worker.launch(self._spec, self._archive)
        address, modules = worker.lease.address, self._report.modules
        request = replace(self._import, root=worker.folder, modules=list(modules))
        try:
            there = msgspec.json.decode(await worker.start(HANDLER, request), type=ImportReport)
        except (WorkerExited, TimeoutError) as error:
            why = str(error) or "the import took too long"
            raise Unavailable(f"the agent could not start on {address}: {why}") from None
        except WorkerError as error:
            raise Halt(
                f"The agent can be imported here, but not on the Dask worker {address}, which may "
                f"lack a package, or something to list under `files` or `env`. {error}"
            ) from None
        if differing := [m for m in modules if there.modules.get(m) not in (None, modules[m])]:
            raise Halt(
                f"The Dask worker {address} has other code than this machine for "
                f"{some(differing)}. Only the config's folder is sent: move the code there, or "
                "update the workers."
            )
        # Importing may set some here alone, as from a .env file.
        self._variables |= set(self._report.variables).difference(there.variables)
        self._check(worker, there.missing, there.loaded)

    def _checked(self, worker: ClusterWorker, result: TurnResult) -> TurnResult:
        self._check(worker, result.missing, result.loaded or FileHashes())
        if failure := result.failure:
            message, detail = (self._local(t, worker) for t in (failure.message, failure.detail))
            result.failure = replace(failure, message=message, detail=detail)
        return result

    def _check(self, worker: ClusterWorker, missing: list[MissingItem], loaded: FileHashes) -> None:
        """Stops the run if the worker lacks something that the agent finds on this machine."""
        for name, content in loaded.files.items():
            # The agent may have caught the error, and answered without the file.
            if content == ABSENT and not PurePath(name).name.startswith(".env"):
                file = absolute(name, Path(worker.folder))
                if fingerprint(self._local(file, worker)) != ABSENT:
                    missing.append(MissingItem("file", file))
        for item in missing if self._is_remote else ():
            if what := self._only_here(item, worker):
                raise Halt(f"The Dask worker {worker.lease.address} lacks {what}.")

    def _only_here(self, item: MissingItem, worker: ClusterWorker) -> str | None:
        """What it is and how to supply it, if this machine has it."""
        (kind, name), here = item, self._report
        if kind == "module" and item not in here.missing and _can_import(name, here.sys_path):
            return f'the module "{name}". Install it there, or list it under `files`'
        if kind == "variable" and name in self._variables:
            return f"the variable {name}. Set it there, or list it under the executor's `env`"
        if kind == "file" and (file := Path(self._local(name, worker))).exists():
            return f"{shown(file)}. Put it there, or list it under the executor's `files`"
        return None

    def _local(self, text: str, worker: ClusterWorker) -> str:
        """The text with the project's own paths in place of those of the worker's copy."""
        return text.replace(worker.folder, str(self._root))


def _can_import(module: str, path: list[str]) -> bool:
    """Found without importing its packages, which would run their code here."""
    *packages, name = module.split(".")
    folders = [str(Path(entry, *packages)) for entry in path]
    # An editable install has a finder of its own.
    finders = () if packages else (f for f in sys.meta_path if hasattr(f, "find_spec"))
    return bool(
        PathFinder.find_spec(name, folders) or any(f.find_spec(name, None) for f in finders)
    )


def _pack(
    options: ToolingOptions, cluster: DaskOptions, context: AgentContext, report: ImportReport
) -> tuple[LaunchSpec, bytes]:
    """How to start a worker in the project's copy, and that copy as a zip archive."""
    root = context.root
    if unmatched := [pattern for pattern in cluster.files if not matching(root, [pattern])]:
        raise NoslipError(f"{some(unmatched)} matches no file.")
    named = [*cluster.files, *(options.cache.files if options.cache else ())]
    # No suite's dataset is sent: they hold the expected answers, and the held-out cases.
    files = {*visible_files(root), *matching(root, named)} - set(context.dataset.files)
    if (config := root / PurePath(context.section.file).name).is_file():
        files -= set(dataset_files(load_project(config)))
    files |= {Path(file) for file in report.files if not file.endswith(".py")}
    files |= {f for f in map(Path, report.imported) if f.is_relative_to(root) and f.is_file()}
    spec = LaunchSpec(
        __version__,
        cwd=next(iter(_inside(root, [Path.cwd()])), "."),
        import_from=_inside(root, [Path(entry).absolute() for entry in sys.path]),
        variables={name: expand(f"${{{name}}}") for name in cluster.env},
    )
    return spec, _archive(root, files)


def _inside(root: Path, paths: list[Path]) -> list[str]:
    inside = (path for path in paths if path.is_relative_to(root))
    return [p.relative_to(root).as_posix() for p in inside if "site-packages" not in p.parts]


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
