"""What the watchdog may do to this process. Without `ending_when_stuck`, it only warns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

command: ExitStack | None = None  # closes when the command is over
report: list[str] = []  # the command line that writes the reports
stderr: int | None = None  # the descriptor to warn on, if the usual one is captured


@contextmanager
def ending_when_stuck(console: int | None = None) -> Iterator[None]:
    """Lets the watchdog end this process. Only for one whose purpose is to run noslip."""
    global command, stderr
    stderr = console
    try:
        with ExitStack() as command:
            yield
    finally:
        command = stderr = None


@contextmanager
def reporting_when_stuck(program: list[str]) -> Iterator[None]:
    """Before ending this process, the watchdog runs the program with the reason appended."""
    global report
    report = program
    try:
        yield
    finally:
        report = []
