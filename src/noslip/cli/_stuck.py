"""Reports a run whose own process is stuck. The watchdog starts this, with the reason."""

import sys
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from noslip.cli._publish import Audience
from noslip.runner.grading import Unmeasurable


def command_for(audience: Audience) -> list[str]:
    described = msgspec.json.encode(audience, enc_hook=str).decode()
    return [sys.executable, "-P", "-m", __name__, described]


def main(described: str, reason: str) -> None:
    def stop(_: Any) -> NoReturn:
        raise Unmeasurable(reason)

    audience = msgspec.json.decode(described, type=Audience, dec_hook=lambda kind, text: kind(text))
    with suppress(Unmeasurable):
        audience.hear(stop)


if __name__ == "__main__":
    main(*sys.argv[1:])
