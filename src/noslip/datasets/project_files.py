"""Where the datasets of all of a project's suites are."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from noslip.config.project import Project, SuiteOptions
from noslip.core.errors import NoslipError
from noslip.datasets.dataset import dataset_options
from noslip.datasets.formats import find_files, split_sheet


def dataset_files(project: Project) -> Iterator[Path]:
    for suite in project.suites().values():
        with suppress(NoslipError):  # which that suite will report
            pattern = dataset_options(suite.parse(SuiteOptions).dataset).path
            yield from (split_sheet(path)[0] for path in find_files(project.root, pattern))
