"""The errors that end a command, a run or a sample."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

from noslip.core.masking import redact

if TYPE_CHECKING:
    from noslip.core.records import Sample


class NoslipError(Exception):
    """Bad usage, config or data. The message names the cause and the fix."""

    exit_code = 2

    def __str__(self) -> str:
        """Masks secrets: the message may quote users' code, and a caller prints it as it is."""
        return redact(super().__str__())


class LocatedError(NoslipError):
    """Its message starts with the place in a file, so no enclosing section adds another."""


class StorageError(NoslipError):
    """Results could not be read or stored, so nothing was measured."""

    exit_code = 3


class Unavailable(Exception):
    """Something the agent or a grader depends on is down. The sample is unmeasured, not failed."""

    detail = ""  # a traceback, or the end of a command's stderr


class Outage(Unavailable):
    """A provider or another service failed to answer. A long streak of these stops the run."""


class Halt(Exception):
    """The run cannot go on (a spent budget, a dead provider). What was measured is kept."""

    detail = ""

    def __init__(self, message: str, sample: "Sample | None" = None) -> None:
        super().__init__(message)
        self.sample = sample  # the interrupted one, if it had been paid for


class AgentFailed(Exception):
    """The agent crashed in a way that has no Python traceback, such as a non-zero exit."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class OverBudget(AgentFailed):
    """The agent ran past the steps or dollars that one sample may take."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them when none is near."""
    options = sorted(choices)
    if near := get_close_matches(str(word).lower(), options, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {', '.join(options)}." if options else "There is none to choose from."
