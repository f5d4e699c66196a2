"""What a cluster is sent of the project."""

import io
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePath

from noslip import __version__
from noslip.agents.base import AgentContext, LiveOptions
from noslip.agents.remote.isolated import ImportReport
from noslip.config.project import load_project
from noslip.core.environment import expand
from noslip.core.errors import NoslipError
from noslip.core.files import matching, shown
from noslip.core.text import some
from noslip.datasets.dataset import dataset_files
from noslip.usercode.dependencies import visible_files
from noslip.workers.cluster.host import LaunchSpec
from noslip.workers.cluster.options import DaskOptions

MOST_BYTES = 100 * 2**20


def pack_project(
    options: LiveOptions, cluster: DaskOptions, context: AgentContext, report: ImportReport
) -> tuple[LaunchSpec, bytes]:
    """How to start a worker in the project's copy, and that copy as a zip archive."""
    root = context.root
    if unmatched := [pattern for pattern in cluster.files if not matching(root, [pattern])]:
        raise NoslipError(f"{some(unmatched)} matches no file.")
    named = [*cluster.files, *(options.cache.files if options.cache else ())]
    files = {*visible_files(root), *matching(root, named)} - set(_datasets(context))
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
