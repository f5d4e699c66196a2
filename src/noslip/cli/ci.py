from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from noslip.cli._shared import config_option, say

_push_option = click.option(
    "--push", is_flag=True, help="Push baselines to the branch, in place of a pull request."
)
_branch_option = click.option("--branch", required=True, metavar="NAME", help="The default branch.")


def _workflow_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        config_option,
        click.option("--from", "source", metavar="URL", help="Install noslip from this git URL."),
        click.option("--install", metavar="COMMAND", help="Install everything with this command."),
        click.option("--python", metavar="VERSION", help="The jobs' Python.  [default: this one]"),
        click.option(
            "--secret", "secrets", multiple=True, metavar="NAME", help="A variable the agent needs."
        ),
        _push_option,
        click.option(
            "--after-merge/--no-after-merge",
            default=True,
            help="Measure and promote after each merge, as well as at night.",
        ),
        click.option("--force", is_flag=True, help="Overwrite files that differ."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
def ci() -> None:
    """Write CI workflows, and run their steps."""


@ci.command()
@_workflow_options
@click.option("--branch", metavar="NAME", help="The default branch.  [default: origin's]")
@click.option(
    "--shards", type=click.IntRange(1, 256), default=1, metavar="N", help="Split the night's run."
)
@click.option(
    "--canary", metavar="COMMAND", help="Add a canary workflow, on the traffic that this prints."
)
def github(config: Path, **choices: Any) -> None:
    """Write GitHub Actions workflows."""
    from noslip.ci.workflows import Choices, write_github
    from noslip.config.project import load_project

    say(*write_github(load_project(config), Choices(**choices)))


@ci.command()
@_workflow_options
def gitlab(config: Path, **choices: Any) -> None:
    """Write a GitLab CI file."""
    from noslip.ci.workflows import Choices, write_gitlab
    from noslip.config.project import load_project

    say(*write_gitlab(load_project(config), Choices(**choices)))


@ci.command()
@config_option
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@_branch_option
@_push_option
def promote(config: Path, file: Path, branch: str, push: bool) -> None:
    """A step: promote a .jsonl run into the repository."""
    from noslip.api import wait_for
    from noslip.ci.proposal import propose
    from noslip.ci.upkeep import promotion
    from noslip.config.project import load_project

    project = load_project(config)
    with promotion(file) as edit:
        say(*wait_for(propose(project, edit, branch=branch, push=push)))


@ci.command()
@config_option
@_branch_option
@_push_option
def renew(config: Path, branch: str, push: bool) -> None:
    """A step: commit the judges' new certificates."""
    from noslip.api import wait_for
    from noslip.ci.proposal import propose
    from noslip.ci.upkeep import renewal
    from noslip.config.project import load_project

    project = load_project(config)
    say(*wait_for(propose(project, renewal(project), branch=branch, push=push)))


@ci.command()
@config_option
@click.option("--base", required=True, metavar="REF", help="The git ref that it would merge into.")
@click.option("--check", metavar="NAME", help="The required check.  [default: the workflow's own]")
def defer(config: Path, base: str, check: str | None) -> int:
    """A step: leave a change without secrets to the merge queue, or fail if there is none."""
    from noslip.api import wait_for
    from noslip.ci.deferral import decide
    from noslip.ci.github import report_unmeasured
    from noslip.ci.review import change_notices
    from noslip.ci.setup import project_name
    from noslip.config.project import load_project
    from noslip.gates.verdict import EXIT_CODES

    project = load_project(config)
    notices = change_notices(project, base)
    passes, title, paragraphs = wait_for(decide(project, base, check or project_name(project)))
    for line in report_unmeasured(project, passes, title, paragraphs, notices):
        click.echo(line)
    return 0 if passes else EXIT_CODES["error"]


@ci.command("import")
@config_option
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
def import_(config: Path, file: Path) -> None:
    """Store a .jsonl run from CI, for accept, rebaseline and view."""
    from noslip.config.project import load_project
    from noslip.store.portable import import_run
    from noslip.store.runs import Store

    with Store(load_project(config).root) as store:
        result = store.result(import_run(store, file))
    say(f"Stored run {result.id}: {result.verdict}, tier {result.tier}.")


COMMANDS = [ci]
