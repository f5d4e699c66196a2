"""`noslip ci`."""

from typing import Any

import click

import noslip
from noslip.cli import console
from noslip.cli.commands import root
from noslip.cli.console import EXIT_ERROR, say
from noslip.cli.options import FILE, config_option, together

_push_option = click.option(
    "--push", is_flag=True, help="Push baselines to the branch, in place of a pull request."
)
_branch_option = click.option("--branch", required=True, metavar="NAME", help="The default branch.")
_workflow_options = together(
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
)


@root.group()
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
def github(**options: Any) -> None:
    """Write GitHub Actions workflows."""
    say(*noslip.workflows.github(**options))


@ci.command()
@_workflow_options
def gitlab(**options: Any) -> None:
    """Write a GitLab CI file."""
    say(*noslip.workflows.gitlab(**options))


@ci.command()
@config_option
@click.argument("file", type=FILE)
@_branch_option
@_push_option
def promote(**options: Any) -> None:
    """A step: promote a .jsonl run into the repository."""
    say(*noslip.workflows.promote(**options))


@ci.command()
@config_option
@_branch_option
@_push_option
def renew(**options: Any) -> None:
    """A step: commit the judges' new certificates."""
    say(*noslip.workflows.renew(**options))


@ci.command()
@config_option
@click.option("--base", required=True, metavar="REF", help="The git ref that it would merge into.")
@click.option("--check", metavar="NAME", help="The required check.  [default: the workflow's own]")
def defer(**options: Any) -> int:
    """A step: leave a change without secrets to the merge queue, or fail if there is none."""
    deferral = noslip.workflows.defer(**options)
    console.annotate(deferral.annotations)
    return 0 if deferral.passes else EXIT_ERROR


@ci.command("import")
@config_option
@click.argument("file", type=FILE)
def import_run(**options: Any) -> None:
    """Store a .jsonl run from CI, for accept, rebaseline and view."""
    result = noslip.workflows.import_run(**options)
    say(f"Stored run {result.id}: {result.verdict}, tier {result.tier}.")
