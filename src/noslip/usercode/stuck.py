"""What the watchdog may do to this process. Without `ending_when_stuck`, it only warns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

command: ExitStack | None = None  # closes when the command is over
report: list[str] = []
stderr: int | None = None  # a descriptor, where the usual one is captured


@contextmanager
def ending_when_stuck(console: int | None = None) -> Iterator[None]:
    """For a process that is there to run noslip."""
    global command, stderr
    stderr = console
    try:
        with ExitStack() as command:
            yield
    finally:
        command = stderr = None


@contextmanager
def reporting_when_stuck(program: list[str]) -> Iterator[None]:
    """The program writes the reports. Its last argument will be the reason."""
    global report
    report = program
    try:
        yield
    finally:
        report = []
