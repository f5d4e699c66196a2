"""The checks on a file that is about to be written, for every `-o` and for `Result.write`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from noslip.api.arguments import Config, StrPath, project_at
from noslip.config.project import DEFAULT_FILE, Project, SuiteOptions
from noslip.core.errors import NoslipError
from noslip.core.files import shown
from noslip.reports import writer_for

_REPORT = re.compile(
    rb'\{\s*"format": ?\d+,\s*"verdict"|\{"kind":"noslip-run"|...suite,case,slice,'
)


def check_reports(
    paths: Iterable[Path], config: Config | None, inputs: Iterable[StrPath | None] = ()
) -> None:
    """Call before the work, so that a bad name costs no calls."""
    for path in paths:
        refuse_overwriting(path, config, inputs)
        writer_for(path)


def check_json(path: Path | None, config: Config, inputs: Iterable[StrPath | None] = ()) -> None:
    if path is not None:
        refuse_overwriting(path, config, inputs)
        if path.suffix.lower() != ".json":
            raise NoslipError(f"-o must name a .json file, not {shown(path)}.")


def refuse_overwriting(path: Path, config: Config | None, inputs: Iterable[StrPath | None]) -> None:
    """`inputs` are the files, folders or globs that the command reads beside the project's."""
    if not path.exists():
        return
    read = (file for given in inputs if given for file in _named(Path.cwd(), str(given)))
    # The file may lie in another project than the one that the result came from.
    around = (folder / DEFAULT_FILE for folder in path.resolve().parents)
    configs = [config or DEFAULT_FILE, *filter(Path.is_file, around)]
    owned = (file for each in configs for file in _project_files(each))
    for what, files in {"part of the project": owned, "an input": read}.items():
        if any(_same_file(path, file) for file in files):
            raise NoslipError(f"{shown(path)} is {what}. Give the output another name.")


def refuse_replacing_data(path: Path) -> None:
    """Where no config lists the datasets and baselines, any data file but a report may be one."""
    if path.suffix.lower() in (".json", ".jsonl", ".csv") and path.is_file():
        with path.open("rb") as file:
            if (opening := file.read(100)) and not _REPORT.match(opening):
                raise NoslipError(f"{shown(path)} is not a report. Give the output another name.")


def _project_files(config: Config) -> Iterator[Path]:
    yield config.path if isinstance(config, Project) else Path(config)
    try:
        project = project_at(config)
    except NoslipError:  # stored runs and bare files need no config
        return
    yield project.path
    yield from (project.root / text for text in _texts(project.section.data))  # any may be a path
    if project.baselines != project.root:  # other configs' suites may keep theirs there too
        yield from project.baselines.glob("*.json")
    for name, suite in project.suites().items():
        yield from project.baselines.glob(f"{name}.*json")
        if dataset := suite.parse(SuiteOptions).dataset:  # empty for cases given in Python
            yield from _named(project.root, dataset if isinstance(dataset, str) else dataset.path)


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _texts(part)


def _named(root: Path, pattern: str) -> Iterator[Path]:
    """After a # comes a workbook's sheet, or one of a results file's systems."""
    from noslip.datasets.formats import find_files

    parts = pattern.split("#")
    yield from (root / "#".join(parts[: n + 1]) for n in range(len(parts)))
    with suppress(NoslipError):
        yield from find_files(root, pattern)


def _same_file(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):  # most texts are not paths
        return False
