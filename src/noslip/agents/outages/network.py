"""Whether a Python stack ends in a wait for the network."""

import linecache
import re
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import NamedTuple

# These only wait on behalf of whoever called them.
_WAITING = re.compile(
    r"/(?:threading|queue|selectors|contextlib)\.py$|/concurrent/futures/|/anyio/"
    r"|/asyncio/(?:locks|tasks|taskgroups|timeouts|futures|queues|threads|base_events)\.py$"
)
# Most clients end in the standard library. The others have a transport of their own.
_NETWORK = re.compile(
    r"/(?:python[\d.t]*|Lib)/(?:socket|ssl|http/client)\.py$"
    r"|/asyncio/(?:streams|(?:selector|proactor)_events)\.py$"
    r"|-packages/(?:httpcore\d?/_backends|aiohttp|aiohappyeyeballs|websockets|grpc)/"
    r"|-packages/(?:psycopg2?|asyncpg|MySQLdb|pymongo|redis)/"
    r"|/noslip_calls\.py$"  # it wraps those of their functions that are in C
)
_SOCKET_CALL = re.compile(r"\.(?:recv(?:_into|from)?|sendall|getaddrinfo)\(|\b_?sock\w*\.connect\(")
_PIPES = "<pipe>"


class StackLine(NamedTuple):
    file: str
    source: str  # the line that was running


def stack_lines(frames: Iterable[tuple[FrameType, int]]) -> list[StackLine]:
    """From each frame and its line number."""
    return [StackLine(_file_of(f), linecache.getline(f.f_code.co_filename, n)) for f, n in frames]


def _file_of(frame: FrameType) -> str:
    if frame.f_globals.get("__name__") == "asyncio.streams":  # it reads from child processes too
        transport = getattr(frame.f_locals.get("self"), "_transport", None)
        if transport and transport.get_extra_info("pipe"):
            return _PIPES
    return frame.f_code.co_filename.replace("\\", "/")


def only_waits(line: StackLine) -> bool:
    return bool(_WAITING.search(line.file))


def in_client(line: StackLine) -> bool:
    return bool(_NETWORK.search(line.file))


def waits_on_network(stack: Sequence[StackLine]) -> bool:
    """`stack` has the outermost call first."""
    last = next((line for line in reversed(stack) if not only_waits(line)), None)
    return last is not None and (in_client(last) or bool(_SOCKET_CALL.search(last.source)))
