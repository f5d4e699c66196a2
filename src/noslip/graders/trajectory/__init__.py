"""Graders of what the agent did on the way: its tool calls and the state that they left."""

from noslip.core.errors import NoslipError
from noslip.graders.base import GraderOptions


def refuse_select(options: GraderOptions) -> None:
    if options.select is not None:
        raise NoslipError(f'{options.type} reads the trace, so "select" would do nothing here.')
