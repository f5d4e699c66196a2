"""The dataset that a command works on: a file, or a suite's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from noslip.config.project import DatasetOptions, Project, SuiteOptions
from noslip.core.errors import NoslipError
from noslip.core.text import some
from noslip.datasets.cases import Columns, source_columns
from noslip.datasets.dataset import RowAndCase, dataset_options, read_cases, with_unique_ids
from noslip.datasets.formats import find_files


@dataclass(frozen=True)
class TargetDataset:
    name: str
    root: Path
    options: DatasetOptions
    project: Project | None = None  # set when `name` is one of its suites

    @property
    def path(self) -> Path:
        return self.root / self.options.path

    @property
    def column_names(self) -> list[str]:
        return source_columns(self.options.columns)

    def files(self) -> list[Path]:
        return find_files(self.root, self.options.path)

    def read(self) -> list[RowAndCase]:
        pairs = list(read_cases(self.files(), self.options))
        clash = len({case.id for _, case in pairs}) < len(pairs)
        return list(with_unique_ids(lambda: pairs)) if clash else pairs


def of_file(file: str, columns: Columns, project: Project | None = None) -> TargetDataset:
    """A file that a suite uses is read as that suite reads it."""
    for suite in of_suites(project) if project and not columns else ():
        if suite.path.resolve() == Path(file).resolve():
            return suite
        with suppress(NoslipError):  # another suite's files may be absent
            if Path(file).resolve() in map(Path.resolve, suite.files()):
                columns = suite.options.columns
    return TargetDataset(file, Path.cwd(), DatasetOptions(path=file, columns=dict(columns)))


def of_suites(project: Project, names: Sequence[str] = ()) -> list[TargetDataset]:
    return [
        TargetDataset(
            name, project.root, dataset_options(section.parse(SuiteOptions).dataset), project
        )
        for name, section in project.suites(names).items()
    ]


def only(targets: Sequence[TargetDataset]) -> TargetDataset:
    if len({target.path for target in targets}) > 1:
        raise NoslipError(f"Choose one of {some(target.name for target in targets)} with --suite.")
    return targets[0]
