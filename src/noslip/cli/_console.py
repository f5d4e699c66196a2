"""The terminal, as `Publisher` writes to it."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from noslip import Result
from noslip.cli._shared import say
from noslip.reports import wording


def report(result: Result, shard: str | None) -> None:
    with _ignoring_a_closed_pipe():
        if shard is None or result.exit_code:
            result.print()
        else:
            say(*(f"{suite.name}: {wording.effort(suite)}" for suite in result.suites))
            say(f"Shard {shard} is done. `noslip merge` gives the verdict on all the shards.")


def annotate(lines: Sequence[str]) -> None:
    with _ignoring_a_closed_pipe():
        for line in lines:
            click.echo(line)


def warn(message: str) -> None:
    say(message, error=True)


@contextmanager
def _ignoring_a_closed_pipe() -> Iterator[None]:
    """A reader that has gone, as `| head` does, must cost neither the reports nor the exit code."""
    try:
        yield
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
