"""What the commands print. This module is also the `Console` that a `Publisher` writes to."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

import noslip
from noslip.core.masking import redact
from noslip.core.text import printable

EXIT_ERROR = 3  # never 1, which would read as a regression


def say(*lines: str, error: bool = False) -> None:
    """Print text that may quote users or models, with secrets masked and controls escaped."""
    for line in lines:
        click.echo(printable(redact(line)), err=error)


def report(result: "noslip.Result", shard: str | None) -> None:
    from noslip.reports.wording import effort

    with _ignoring_a_closed_pipe():
        if shard is None or result.exit_code:
            result.print()
        else:
            say(*(f"{suite.name}: {effort(suite)}" for suite in result.suites))
            say(f"Shard {shard} is done. `noslip merge` gives the verdict on all the shards.")


def annotate(lines: Sequence[str]) -> None:
    with _ignoring_a_closed_pipe():
        for line in lines:
            click.echo(line)


def warn(message: str) -> None:
    say(message, error=True)


@contextmanager
def _ignoring_a_closed_pipe() -> Iterator[None]:
    """A closed pipe, as after `| head`, must not stop the reports or change the exit code."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
