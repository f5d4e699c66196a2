"""`init`, `check`, `schema` and `plan`: setting a project up, without calling its agent."""

from pathlib import Path
from typing import Any

from noslip.api.arguments import Config, Names, Seed, StrPath, project_at, validated
from noslip.api.waiting import wait_for
from noslip.config.project import DEFAULT_FILE
from noslip.planning.planner import SuitePlan, plan_project
from noslip.project.check import Checkup, check_project
from noslip.project.init import init_project
from noslip.project.schema import config_schema


def init(folder: StrPath = ".") -> list[Path]:
    """Write a small working project, and return its files. Nothing is overwritten."""
    return init_project(Path(folder).absolute())


def check(config: Config = DEFAULT_FILE) -> Checkup:
    """Validate a project. What would stop a run raises `NoslipError`."""
    return wait_for(check_project(project_at(config)))


def schema() -> dict[str, Any]:
    """The config's JSON Schema."""
    return config_schema()


@validated
def plan(
    config: Config = DEFAULT_FILE, *, suites: Names = (), tiers: Names = (), seed: Seed = 0
) -> list[SuitePlan]:
    """What each tier can catch and what it costs, simulated from the baseline."""
    return wait_for(plan_project(project_at(config), suites, tiers, seed))
