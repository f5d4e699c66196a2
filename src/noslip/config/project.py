"""The top of noslip.yaml. Agents, graders, gates and models validate their own sections."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from noslip.config.section import Options, Section
from noslip.config.tiers import Tier, read_tiers
from noslip.config.yaml_file import read_yaml
from noslip.core.credentials import declare_dotenv
from noslip.core.errors import NoslipError, suggest
from noslip.core.files import shown

DEFAULT_FILE = "noslip.yaml"


class DatasetOptions(Options, frozen=True, kw_only=True):
    path: str
    columns: dict[str, str | list[str]] = {}  # case field -> the file's column, or several


class SuiteOptions(Options, frozen=True, kw_only=True):
    dataset: str | DatasetOptions
    agent: dict[str, Any]
    graders: dict[str, Any] = {}
    gates: list[Any] = []
    watch: list[str] = []


class ProjectOptions(Options, frozen=True, kw_only=True):
    suites: Annotated[dict[str, Any], Meta(min_length=1)]
    models: dict[str, Any] | None = None
    tiers: dict[str, Any] | None = None
    alerts: Any = None
    canary: Any = None
    alpha: Annotated[float, Meta(gt=0, le=0.2)] = 0.01
    baselines: str = "baselines"
    stale_after_days: Annotated[int, Meta(ge=1)] = 14


@dataclass(frozen=True)
class Project:
    path: Path
    section: Section
    options: ProjectOptions
    tiers: dict[str, Tier]
    # By suite, the cases that were given in Python, in place of the files that `dataset` names.
    cases: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def baselines(self) -> Path:
        return self.root / self.options.baselines

    def suites(self, names: Sequence[str] = ()) -> dict[str, Section]:
        """The sections of the named suites, or of all of them."""
        sections = self.section["suites"].entries()
        for name in names:
            if name not in sections:
                raise NoslipError(f'There is no suite "{name}". {suggest(name, sections)}')
        return {name: section for name, section in sections.items() if not names or name in names}


def load_project(path: str | Path = DEFAULT_FILE) -> Project:
    file = Path(path).absolute()
    if file.is_dir():
        file /= DEFAULT_FILE
    if not file.exists():
        raise NoslipError(f"There is no {shown(file)}. Run `noslip init`, or name a file with -c.")
    return read_project(read_yaml(file), file.parent.resolve() / file.name)


def read_project(section: Section, path: Path) -> Project:
    """A project from config data, as if it stood in the file at `path`."""
    declare_dotenv(path.parent)
    options = section.parse(ProjectOptions)
    for name, suite in section["suites"].entries().items():
        if not re.fullmatch(r"\w[\w-]*", name):
            raise suite.error(
                f'the suite "{name}" names a file, so use only letters, digits, - and _.'
            )
        suite.parse(SuiteOptions)
    return Project(path, section, options, read_tiers(section["tiers"]))
