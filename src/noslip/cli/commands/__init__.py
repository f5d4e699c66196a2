"""The commands, a module for each topic. Every module in this folder is loaded.

To add one, write a function under `@root.command()` that calls the API and prints. It imports
anything else only when it runs, so that `--help` is instant. The API's function goes in api/, and
its name in both lists of noslip/__init__.py.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import click

from noslip import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="noslip")
def root() -> None:
    """A CI gate for LLM agents: red means the agent got worse.

    \b
    Exit codes: 0 pass or inconclusive, 1 fail, 2 bad usage, config or dataset,
    3 could not measure, 4 inconclusive where that blocks.
    """


@contextmanager
def in_bulk() -> Iterator[None]:
    """Collect garbage rarely, for a command that keeps a whole dataset or run in memory."""
    before = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)
