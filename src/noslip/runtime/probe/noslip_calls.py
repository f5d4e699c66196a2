"""Reports how each network call ends, since an agent may catch the error and answer anyway.

A command agent's Python imports this by its bare name. It may be older, and lack noslip.
"""

from __future__ import annotations

import sys
from functools import wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Report = Callable[[str, str, str], None]  # the layer, the address, and the outcome

OPENED, SUCCEEDED = "?", ""  # any other outcome says what went wrong
CANCELLED = "the agent stopped waiting for a reply"
REQUEST = "request"  # a prefix of the layer, followed by a hash of the request
ERROR = "error"  # the layer of failures whose call is unknown, so no success follows
_OUTAGE_STATUSES = (401, 402, 403, 407, 408, 429)
_GRPC_OUTAGES = (2, 4, 7, 8, 13, 14, 16)  # the codes that stand for those, and for a 5xx
_MISTAKES = ("InvalidURL", "UnsupportedProtocol", "LocalProtocolError", "TypeError", "ValueError")
_UNDER_WAY = ("BlockingIOError", "SSLWantReadError", "SSLWantWriteError")

_hosts: dict[str, str] = {}  # by IP address, which may differ from run to run


# Each of these gives a call's layer and address, from its arguments.


def _lookup(host: Any, *_: Any, **__: Any) -> tuple[str, str]:
    return "lookup", host.decode() if isinstance(host, bytes) else str(host)


def _connect(*args: Any) -> tuple[str, str] | None:
    to = args[-1]
    return ("connect", f"{_hosts.get(to[0], to[0])}:{to[1]}") if isinstance(to, tuple) else None


def _handshake(sock: Any, *_: Any) -> tuple[str, str] | None:
    return sock.server_hostname and ("tls", sock.server_hostname)


def _postgres(*_: Any, **__: Any) -> tuple[str, str]:
    return "connect", "PostgreSQL"


def _request(method: Any, url: Any, body: Any) -> tuple[str, str]:
    port = url.port or (443 if url.scheme == "https" else 80)
    return f"{REQUEST} {hash((method, str(url), repr(body)))}", f"{url.host}:{port}"


def _httpx(_: Any, request: Any) -> tuple[str, str]:
    return _request(request.method, request.url, getattr(request, "_content", None))


def _aiohttp(session: Any, method: str, url: Any, **options: Any) -> tuple[str, str]:
    url = sys.modules["yarl"].URL(url)
    body = [options.get(part) for part in ("params", "data", "json")]
    return _request(method, url if url.host else session._base_url.join(url), body)


def _sending(connection: Any, method: str, url: str, body: Any = None, *_: Any, **__: Any) -> None:
    connection._noslip_request = hash((method, url, repr(body)))


def _response(connection: Any) -> tuple[str, str]:
    which = getattr(connection, "_noslip_request", "")
    return f"{REQUEST} {which}", f"{connection.host}:{connection.port}"


_HTTPX = {"HTTPTransport.handle_request": _httpx, "AsyncHTTPTransport.handle_async_request": _httpx}
# The functions to watch, by module. Most clients, such as requests, botocore and redis, end in the
# standard library. The others bring their own transport.
_CALLS: dict[str, dict[str, Any]] = {
    "socket": {"getaddrinfo": _lookup, "socket.connect": _connect},
    "ssl": {"SSLSocket.do_handshake": _handshake, "SSLObject.do_handshake": _handshake},
    "asyncio.selector_events": {"BaseSelectorEventLoop.sock_connect": _connect},
    "http.client": {
        "HTTPConnection.request": _sending,
        "HTTPConnection.getresponse": _response,
        "HTTPResponse.read": lambda *_, **__: (ERROR, "a server behind http.client"),
    },
    "urllib3.connection": {"HTTPConnection.request": _sending},
    "httpx._transports.default": _HTTPX,
    "httpx2._transports.default": _HTTPX,
    "aiohttp.client": {"ClientSession._request": _aiohttp},
    "aiohttp.streams": {"StreamReader._wait": lambda *_: (ERROR, "a server behind aiohttp")},
    "psycopg.connection": {"Connection.connect": _postgres},
    "psycopg.connection_async": {"AsyncConnection.connect": _postgres},
    "asyncpg.connection": {"connect": _postgres},
    "psycopg2": {"_connect": _postgres},
    "pymysql.connections": {"Connection.connect": lambda c, *_: ("login", f"{c.host}:{c.port}")},
    "grpc._channel": {"_end_unary_response_blocking": lambda *_: ("reply", "a gRPC service")},
}
# Errors that no one function sees, by module. They are noticed as they are made.
_ERRORS = {
    "urllib3.exceptions": ["IncompleteRead", "InvalidChunkLength", "ReadTimeoutError"],
    "httpx._exceptions": ["ReadError", "ReadTimeout", "RemoteProtocolError"],
    "httpx2._exceptions": ["ReadError", "ReadTimeout", "RemoteProtocolError"],
    "aiohttp.client_exceptions": ["ClientPayloadError"],
    "asyncpg.exceptions": ["PostgresConnectionError"],
    "psycopg.errors": ["AdminShutdown"],
    "pymongo.errors": ["AutoReconnect"],
    "redis.exceptions": ["ConnectionError", "TimeoutError"],
}
_MODULES = _CALLS.keys() | _ERRORS.keys()


def _outcome(result: Any, layer: str) -> str | None:
    """`result` is what the call returned or raised. None if that says nothing of the server."""
    is_request = layer.startswith(REQUEST)
    status = getattr(result, "status_code", None) or getattr(result, "status", None)
    if is_request and isinstance(status, int):
        return f"HTTP {status}" if status >= 500 or status in _OUTAGE_STATUSES else SUCCEEDED
    if not isinstance(result, BaseException):
        return None if layer == ERROR else SUCCEEDED
    name = type(result).__name__
    if name == "_InactiveRpcError":
        code = result.code()  # type: ignore[attr-defined]
        return code.name if code.value[0] in _GRPC_OUTAGES else SUCCEEDED
    if name == "CancelledError":  # a connect is cancelled also when another address wins
        return CANCELLED if is_request or layer == ERROR else None
    return name if isinstance(result, Exception) and name not in _MISTAKES + _UNDER_WAY else None


def _reporting(real: Any, identify: Any, report: Report) -> Any:
    def opened(args: Any, kwargs: Any) -> tuple[str, str] | None:
        try:
            call: tuple[str, str] | None = identify(*args, **kwargs)
        except Exception:  # the real call will report a bad argument
            return None
        if call and call[0].startswith(REQUEST):
            report(*call, OPENED)
        return call

    def ended(call: tuple[str, str] | None, result: Any) -> Any:
        if call and call[0] == "lookup" and isinstance(result, list):
            _hosts.update((found[4][0], call[1]) for found in result if found[4][0] != call[1])
        if call and (outcome := _outcome(result, call[0])) is not None:
            report(*call, outcome)
        return result

    def calling(*args: Any, **kwargs: Any) -> Any:
        call = opened(args, kwargs)
        try:
            return ended(call, real(*args, **kwargs))
        except BaseException as error:
            ended(call, error)
            raise

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        call = opened(args, kwargs)
        try:
            return ended(call, await real(*args, **kwargs))
        except BaseException as error:
            ended(call, error)
            raise

    is_async = hasattr(real, "__code__") and real.__code__.co_flags & 0x80  # CO_COROUTINE
    return wraps(real)(awaiting if is_async else calling)


def _announcing(initialise: Any, library: str, report: Report) -> Any:
    def announce(error: Any, *args: Any, **kwargs: Any) -> None:
        report(ERROR, f"a server behind {library}", type(error).__name__)
        initialise(error, *args, **kwargs)

    return announce


def patch_clients(report: Report, assign: Callable[[Any, str, Any], object]) -> ImportHook:
    """Patches the libraries that are imported already, and returns a hook for later ones."""

    def patch(module: Any) -> None:
        """Skips any name that this version of the library lacks."""
        title = getattr(module, "__name__", "")
        for path, identify in _CALLS.get(title, {}).items():
            inner, _, name = path.rpartition(".")
            owner = getattr(module, inner, None) if inner else module
            real: Any = getattr(owner, name, None)
            if hasattr(real, "__func__"):
                assign(owner, name, classmethod(_reporting(real.__func__, identify, report)))
            elif real:
                assign(owner, name, _reporting(real, identify, report))
        for name in _ERRORS.get(title, ()):
            if error := getattr(module, name, None):
                assign(error, "__init__", _announcing(error.__init__, title.split(".")[0], report))

    for name in _MODULES & sys.modules.keys():
        patch(sys.modules[name])
    return ImportHook(_MODULES.__contains__, patch)


class ImportHook:
    """On `sys.meta_path`, it calls `action` with each module of a wanted name, once it has run."""

    def __init__(self, wanted: Callable[[str], bool], action: Callable[[Any], None]) -> None:
        self._wanted, self._action = wanted, action
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self._finding or not self._wanted(name):
            return None
        self._finding.add(name)  # another hook may ask this one in turn. Python locks each name
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.discard(name)
        if spec and getattr(spec.loader, "name", None) == name:  # so it loads no other module
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: Any) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                if self in sys.meta_path:
                    self._action(module)

            loader.exec_module = execute_and_act
        return spec
