"""A program that writes the reports when `noslip run` hangs. The watchdog starts it."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from noslip.api.publishing import Publisher
from noslip.cli import console
from noslip.core.errors import NoslipError


class _Stuck(NoslipError):
    exit_code = console.EXIT_ERROR


def command_for(publisher: Publisher) -> list[str]:
    described = msgspec.json.encode(publisher, enc_hook=str).decode()
    return [sys.executable, "-P", "-m", __name__, described]


def main(described: str, reason: str) -> None:
    def stop(_: Any) -> NoReturn:
        raise _Stuck(reason)

    publisher = msgspec.json.decode(described, type=Publisher, dec_hook=lambda _, text: Path(text))
    with suppress(_Stuck):
        publisher.run(stop, console)


if __name__ == "__main__":
    main(*sys.argv[1:])
