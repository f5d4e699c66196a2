"""Ending a child process, and reading the end of what it printed."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import IO

from noslip.core.text import tail

TAIL_CHARACTERS = 4000  # of a failed program's or agent's output, shown with its failure


async def kill(process: asyncio.subprocess.Process) -> None:
    """With all that it started, if it has a session of its own and the system has those."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode is None:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def tail_of(log: IO[bytes], characters: int = TAIL_CHARACTERS) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 8 * characters))
    return tail(log.read().decode(errors="replace"), characters).strip()
