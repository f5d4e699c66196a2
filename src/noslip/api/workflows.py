"""`noslip.workflows`: the `noslip ci` commands, which write CI workflows and run their steps."""

from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict, Unpack

from msgspec import Meta

from noslip.api.arguments import Config, Names, StrPath, project_at, validated
from noslip.api.result import Result, load
from noslip.api.waiting import wait_for
from noslip.ci import baseline_edits, deferral
from noslip.ci.github import report_unmeasured
from noslip.ci.proposal import propose
from noslip.ci.workflows import Choices, project_name, write_github, write_gitlab
from noslip.config.project import DEFAULT_FILE
from noslip.runner.base_ref.review import change_notices
from noslip.store import portable
from noslip.store.runs import Store

__all__ = ["defer", "github", "gitlab", "import_run", "promote", "renew"]


class WorkflowArguments(TypedDict, total=False):
    """The options of `noslip ci gitlab`."""

    source: str | None
    install: str | None
    python: str | None
    secrets: Names
    push: bool
    after_merge: bool
    force: bool


class GitHubArguments(WorkflowArguments, total=False):
    """The options of `noslip ci github`."""

    branch: str | None
    shards: Annotated[int, Meta(ge=1, le=256, description="a whole number from 1 to 256")]
    canary: str | None


class Deferral(NamedTuple):
    passes: bool
    annotations: list[str]  # GitHub Actions reads these from the step's output


@validated
def github(config: Config = DEFAULT_FILE, **options: Unpack[GitHubArguments]) -> list[str]:
    """Write GitHub Actions workflows. Returns what was written and what is left to do."""
    return write_github(project_at(config), Choices(**options))


@validated
def gitlab(config: Config = DEFAULT_FILE, **options: Unpack[WorkflowArguments]) -> list[str]:
    """Write a GitLab CI file. Returns what was written and what is left to do."""
    return write_gitlab(project_at(config), Choices(**options))


@validated
def promote(
    file: StrPath, *, branch: str, push: bool = False, config: Config = DEFAULT_FILE
) -> list[str]:
    """Promote a `.jsonl` run into the repository, by pull request or push."""
    project = project_at(config)
    with baseline_edits.promotion(Path(file)) as edit:
        return wait_for(propose(project, edit, branch=branch, push=push))


@validated
def renew(config: Config = DEFAULT_FILE, *, branch: str, push: bool = False) -> list[str]:
    """Commit the judges' new certificates, by pull request or push."""
    project = project_at(config)
    return wait_for(propose(project, baseline_edits.renewal(project), branch=branch, push=push))


@validated
def defer(config: Config = DEFAULT_FILE, *, base: str, check: str | None = None) -> Deferral:
    """Leave a change without secrets to the merge queue, and say so in the job's summary."""
    project = project_at(config)
    notices = change_notices(project, base)
    passes, title, text = wait_for(deferral.decide(project, base, check or project_name(project)))
    return Deferral(passes, report_unmeasured(project, passes, title, text, notices))


def import_run(file: StrPath, *, config: Config = DEFAULT_FILE) -> Result:
    """Store a `.jsonl` run from CI, for `accept`, `rebaseline` and the viewer."""
    root = project_at(config).root
    with Store(root) as store:
        return load(portable.import_run(store, Path(file)), config=root)
