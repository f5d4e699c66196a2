"""The `noslip` program: its start, its errors and its exit. The commands are in commands/."""

import gc
import io
import os
import pkgutil
import sys
import threading
from contextlib import suppress
from importlib import import_module

import click

from noslip.cli import commands
from noslip.cli.console import EXIT_ERROR, say
from noslip.core.errors import NoslipError
from noslip.usercode.stuck import ending_when_stuck

_OBJECTS_BETWEEN_COLLECTIONS = 150_000  # more than a run's imports make
_EXIT_SECONDS = 3  # for exit handlers, such as a tracer's last flush


for _module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    import_module(_module.name)


def main() -> None:
    if sys.stdout is None:  # it was closed, by someone who wants only the exit code
        sys.stdout = io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy console cannot show every answer
            stream.reconfigure(errors="backslashreplace")
    # Imports make many objects but little garbage, and nothing needs collecting at the exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with ending_when_stuck():
        status = dispatch(sys.argv[1:])
    gc.freeze()
    _ensure_exit(status)
    sys.exit(status)


def dispatch(arguments: list[str]) -> int:
    """Run one command and return its exit code."""
    try:
        return int(commands.root.main(arguments, "noslip", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except click.Abort:
        say("Interrupted.", error=True)
    except NoslipError as error:
        say(str(error), error=True)
        return error.exit_code
    except Exception:
        import traceback

        say(f"{traceback.format_exc()}This is a fault in noslip, not in your agent.", error=True)
    return EXIT_ERROR


def _ensure_exit(status: int) -> None:
    """Nothing that an agent left behind may hold up the exit or change its code."""
    with suppress(OSError, AttributeError):  # a reader may have gone, or there never was one
        sys.stdout.flush()
        sys.stderr.flush()
    leave = os._exit
    os._exit = lambda _: leave(status)  # type: ignore[assignment]
    watchdog = threading.Timer(_EXIT_SECONDS, leave, [status])
    watchdog.daemon = True
    watchdog.start()
