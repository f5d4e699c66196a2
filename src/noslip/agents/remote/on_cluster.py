"""`executor: dask`: an isolated agent's workers on a cluster, checked to run the same agent."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path, PurePath

import msgspec
from msgspec.structs import replace

from noslip import __version__
from noslip.agents.base import AgentContext
from noslip.agents.python_options import PythonAgentOptions
from noslip.agents.remote.messages import (
    HANDLER,
    ImportReport,
    ImportRequest,
    MissingItem,
    TurnResult,
)
from noslip.agents.remote.upload import pack_project
from noslip.core.errors import Halt, Unavailable
from noslip.core.files import shown
from noslip.core.text import some
from noslip.usercode.dependencies import ABSENT, FileHashes, absolute, fingerprint
from noslip.workers.client import WorkerError, WorkerExited
from noslip.workers.cluster.connection import Connection
from noslip.workers.cluster.host import LaunchSpec
from noslip.workers.cluster.pool import ClusterPool, ClusterWorker


class ClusterWorkers(ClusterPool):
    def __init__(
        self, options: PythonAgentOptions, context: AgentContext, here: ImportReport
    ) -> None:
        """Nothing is contacted before the first sample."""
        self._root, self._here, self._variables = context.root, here, set(os.environ)
        cluster = None if isinstance(options.executor, str) else options.executor
        self._remote = cluster is not None
        if cluster:
            spec, archive = pack_project(options, cluster, context, here)
        else:  # the cluster is on this machine, and uses the project where it is
            spec, archive = LaunchSpec(__version__, str(context.root), str(Path.cwd())), None
        super().__init__(Connection(cluster), spec, archive, options.timeout)

    async def start(self, worker: ClusterWorker, request: ImportRequest) -> None:
        address, modules = worker.lease.address, self._here.modules
        request = replace(request, root=worker.folder, modules=list(modules))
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
        if differing := [
            m for m, hashed in there.modules.items() if modules.get(m, hashed) != hashed
        ]:
            raise Halt(
                f"The Dask worker {address} has other code than this machine for "
                f"{some(differing)}. Only the config's folder is sent: move the code there, or "
                "update the workers."
            )
        # Importing may set some here alone, as from a .env file.
        self._variables |= set(self._here.variables).difference(there.variables)
        self._check(worker, there.misses, there.loaded)

    def checked(self, worker: ClusterWorker, result: TurnResult) -> TurnResult:
        self._check(worker, result.missing, result.loaded or FileHashes())
        if failure := result.failure:
            message, detail = (self._local(t, worker) for t in (failure.message, failure.detail))
            result.failure = replace(failure, message=message, detail=detail)
        return result

    def _check(self, worker: ClusterWorker, missing: list[MissingItem], loaded: FileHashes) -> None:
        """What the agent does without something that this machine has says nothing of the agent."""
        # It may have caught the error, and answered without a file.
        absent = (
            absolute(name, Path(worker.folder))
            for name, content in loaded.files.items()
            if content == ABSENT and not PurePath(name).name.startswith(".env")
        )
        files = [
            MissingItem("file", f) for f in absent if fingerprint(self._local(f, worker)) != ABSENT
        ]
        for item in missing + files if self._remote else ():
            if what := self._only_here(item, worker):
                raise Halt(f"The Dask worker {worker.lease.address} lacks {what}.")

    def _only_here(self, item: MissingItem, worker: ClusterWorker) -> str | None:
        """What it is and how to supply it, if this machine has it."""
        name, here = item.name, self._here
        if (
            item.kind == "module"
            and item not in here.misses
            and _can_import(name, here.import_from)
        ):
            return f'the module "{name}". Install it there, or list it under `files`'
        if item.kind == "variable" and name in self._variables:
            return f"the variable {name}. Set it there, or list it under the executor's `env`"
        if item.kind == "file" and (file := Path(self._local(name, worker))).exists():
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
