"""`promote`, `accept` and `rebaseline`: the ways to change a committed baseline."""

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from msgspec import Meta

from noslip.api.arguments import Config, Names, StrPath, optional_project, project_at, validated
from noslip.api.comparing import CompareArguments, compare_options
from noslip.api.result import Result
from noslip.api.waiting import wait_for
from noslip.config.project import DEFAULT_FILE
from noslip.core.errors import NoslipError
from noslip.promotion.promote import Promotion, promote_run
from noslip.store.runs import Store

if TYPE_CHECKING:
    from noslip.comparison.options import CompareOptions


@validated
def promote(
    config_path: Config = DEFAULT_FILE,
    *,
    run: StrPath | Result = "latest",
    suite: str | None = None,
    **options: Unpack[CompareArguments],
) -> list[Promotion]:
    """Add a stored run, or a file of results, to the baselines. A refusal raises `NoslipError`.

    Another tool's results must first pass against the baseline `suite`, under `options`.
    """
    name = run.id if isinstance(run, Result) else fspath(run)
    if Path(name.partition("#")[0]).suffix or Path(name).is_file():
        from noslip.comparison.baselines import promote_file

        return promote_file(name, *_file_context(config_path, options), suite)
    if suite or any(options.values()):
        raise NoslipError("A stored run is promoted whole, so it takes no option but the config.")
    project = project_at(config_path)
    with Store(project.root) as store:
        return promote_run(store, store.find(name, project.path.name), project.baselines)


@validated
def accept(
    reason: str,
    file: StrPath | None = None,
    *,
    config: Config = DEFAULT_FILE,
    suites: Names = (),
    up_to: Annotated[float, Meta(gt=0, description="a number above 0")] | None = None,
    **options: Unpack[CompareArguments],
) -> list[str]:
    """Accept the regression in the latest run, or in `file`. Returns what was done, in words."""
    if file:
        from noslip.comparison.baselines import accept_file

        if len(suites) > 1:
            raise NoslipError("With a file, name only one suite.")
        context, suite = _file_context(config, options), suites[0] if suites else None
        return accept_file(fspath(file), *context, suite, reason, up_to)
    from noslip.promotion.accept import accept as accept_latest

    if any(options.values()):
        raise NoslipError("The options of a comparison go with a file of results.")
    return accept_latest(project_at(config), reason, suites, up_to)


@validated
def rebaseline(config: Config = DEFAULT_FILE, *, suites: Names = ()) -> list[str]:
    """Acknowledge edited cases or graders. Returns what was done, in words."""
    from noslip.promotion.rebaseline import rebaseline as acknowledge

    return wait_for(acknowledge(project_at(config), suites))


def _file_context(config: Config, given: Mapping[str, Any]) -> "tuple[Path, Path, CompareOptions]":
    """The root, the baselines' folder and the options, with or without a config."""
    project = optional_project(config)
    root = project.root if project else Path.cwd()
    folder = project.baselines if project else root / "baselines"
    return root, folder, compare_options(project, given)
