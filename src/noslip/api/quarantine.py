"""`noslip.quarantine`: cases that run and are reported, but do not block."""

from noslip.api.arguments import Config, Names, project_at, validated
from noslip.api.waiting import wait_for
from noslip.baseline.quarantine import QuarantineEntry
from noslip.config.project import DEFAULT_FILE
from noslip.core.errors import NoslipError
from noslip.promotion import quarantine

__all__ = ["add", "list", "remove"]


@validated
def add(ids: Names, *, reason: str, config: Config = DEFAULT_FILE, suites: Names = ()) -> str:
    """Put cases in quarantine, and return the name of their suite."""
    if not ids:
        raise NoslipError("Name at least one case.")
    return wait_for(quarantine.add(project_at(config), ids, reason, suites))


@validated
def remove(ids: Names, *, config: Config = DEFAULT_FILE, suites: Names = ()) -> str:
    """Let cases block again, and return the name of their suite."""
    return quarantine.remove(project_at(config), ids, suites)


@validated
def list(
    config: Config = DEFAULT_FILE, *, suites: Names = ()
) -> dict[str, dict[str, QuarantineEntry]]:
    """The quarantined cases, by suite and id."""
    return quarantine.listed(project_at(config), suites)
