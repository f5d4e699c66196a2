"""`run_canary`: grade live traffic."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack

from noslip.api.arguments import Config, StrPath, project_at, validated
from noslip.api.waiting import wait_for
from noslip.canary import service
from noslip.config.project import DEFAULT_FILE
from noslip.core.errors import NoslipError


class CanaryArguments(TypedDict, total=False):
    """The options of `noslip canary`."""

    suite: str | None
    stdin: bool
    listen: str | None  # "[HOST:]PORT"
    new: str | None
    previous: str | None
    until_decided: bool
    alert: bool
    reset: bool
    dry_run: bool


@validated
def run_canary(
    files: Iterable[StrPath] = (),
    *,
    config: Config = DEFAULT_FILE,
    log: Callable[[str], None] = lambda _: None,
    **options: Unpack[CanaryArguments],
) -> service.CanaryOutcome:
    """Grade traffic from `files`, `stdin` or `listen`, and roll back a deployment that is worse.

    `log` is given the lines that the command prints as it works.
    """
    paths = [Path(f).absolute() for f in ([files] if isinstance(files, str | PathLike) else files)]
    if options.get("stdin") and "listen" in options:
        raise NoslipError("Live traffic comes from standard input or --listen, not both.")
    if not (paths or options.get("stdin") or "listen" in options):
        raise NoslipError("Give traffic: files, - for standard input, or --listen 4318.")
    request = service.CanaryRequest(files=paths, **options)
    return wait_for(service.run_canary(project_at(config), request, log))
