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
CANCELLED, REQUEST = "the agent stopped waiting for a reply", "request"
_OUTAGE_STATUSES = (401, 402, 403, 407, 408, 429)
_GRPC_OUTAGES = (2, 4, 7, 8, 13, 14, 16)  # the codes that stand for those, and for a 5xx
# A bad argument, and a connect that is still under way.
_NO_FAILURES = {
    *("InvalidURL", "UnsupportedProtocol", "LocalProtocolError", "TypeError", "ValueError"),
    *(
        "StreamConsumed",
        "StreamClosed",
        "UnicodeError",
        "BlockingIOError",
        "SSLWantReadError",
        "SSLWantWriteError",
    ),
}

_hosts: dict[str, str] = {}  # by IP address, which may differ from run to run


def _of_socket(address: Any) -> str | None:
    if not isinstance(address, tuple):
        return None
    return f"{_hosts.get(address[0], address[0])}:{address[1]}"


def _of_url(url: Any) -> str:
    return f"{url.host}:{url.port or (443 if url.scheme == 'https' else 80)}"


def _of_aiohttp(session: Any, _: str, url: Any, **__: Any) -> str:
    url = sys.modules["yarl"].URL(url)
    return _of_url(url if url.host else session._base_url)


def _of_lookup(host: Any, *_: Any, **__: Any) -> str:
    return host.decode() if isinstance(host, bytes) else str(host)


_HTTPX = [
    (f"{transport}.{method}", REQUEST, lambda _, request: _of_url(request.url))
    for transport, method in (
        ("HTTPTransport", "handle_request"),
        ("AsyncHTTPTransport", "handle_async_request"),
    )
]
_HTTPX_BODIES = [(f"Response.{m}", "body", lambda r: _of_url(r.url)) for m in ("read", "aread")]
_POSTGRES = lambda *_, **__: "PostgreSQL"  # noqa: E731
# By module: a function, its layer, and its address from its arguments. Most clients, such as
# requests, botocore and redis, end in the standard library. The others bring their own transport.
_CALLS: dict[str, list[tuple[str, str, Any]]] = {
    "socket": [
        ("getaddrinfo", "lookup", _of_lookup),
        ("socket.connect", "connect", lambda _, address: _of_socket(address)),
    ],
    "ssl": [("SSLSocket.do_handshake", "tls", lambda sock, *_: sock.server_hostname)],
    "asyncio.selector_events": [
        ("BaseSelectorEventLoop.sock_connect", "connect", lambda _, __, to: _of_socket(to))
    ],
    "http.client": [("HTTPConnection.getresponse", REQUEST, lambda c: f"{c.host}:{c.port}")],
    "httpx._transports.default": _HTTPX,
    "httpx2._transports.default": _HTTPX,
    "httpx._models": _HTTPX_BODIES,
    "httpx2._models": _HTTPX_BODIES,
    "aiohttp.client": [("ClientSession._request", REQUEST, _of_aiohttp)],
    "psycopg": [
        ("connect", "connect", _POSTGRES),
        ("AsyncConnection.connect", "connect", _POSTGRES),
    ],
    "asyncpg": [("connect", "connect", _POSTGRES)],
    "pymysql.connections": [("Connection.connect", "login", lambda c, *_: f"{c.host}:{c.port}")],
    "psycopg2": [("_connect", "connect", _POSTGRES)],
    "grpc._channel": [("_end_unary_response_blocking", "reply", lambda *_: "a gRPC service")],
}
# Errors that no one function sees, by module. They are noticed as they are made.
_ERRORS = {
    "http.client": ["IncompleteRead"],
    "urllib3.exceptions": ["IncompleteRead"],
    "aiohttp.client_exceptions": ["ClientPayloadError"],
    "asyncpg.exceptions": ["PostgresConnectionError"],
    "psycopg.errors": ["AdminShutdown"],
    "pymongo.errors": ["NetworkTimeout", "ServerSelectionTimeoutError"],
    "redis.exceptions": ["TimeoutError"],
}
_MODULES = _CALLS.keys() | _ERRORS.keys()


def _outcome(result: Any, layer: str) -> str | None:
    """`result` is what the call returned or raised. None if that says nothing of the server."""
    status = getattr(result, "status_code", None) or getattr(result, "status", None)
    if layer == REQUEST and isinstance(status, int):
        return f"HTTP {status}" if status >= 500 or status in _OUTAGE_STATUSES else SUCCEEDED
    if not isinstance(result, BaseException):
        return SUCCEEDED
    name = type(result).__name__
    if name == "_InactiveRpcError":
        code = result.code()  # type: ignore[attr-defined]
        return code.name if code.value[0] in _GRPC_OUTAGES else SUCCEEDED
    if name == "CancelledError":  # a connect is cancelled also when another address wins
        return CANCELLED if layer == REQUEST else None
    return name if isinstance(result, Exception) and name not in _NO_FAILURES else None


def _reporting(real: Any, layer: str, address_of: Any, report: Report) -> Any:
    def opened(args: Any, kwargs: Any) -> str | None:
        try:
            address: str | None = address_of(*args, **kwargs)
        except Exception:  # a bad argument is for the real call to refuse
            return None
        if address and layer == REQUEST:
            report(layer, address, OPENED)
        return address

    def ended(address: str | None, result: Any) -> Any:
        if address and layer == "lookup" and isinstance(result, list):
            _hosts.update((found[4][0], address) for found in result if found[4][0] != address)
        if address and (outcome := _outcome(result, layer)) is not None:
            report(layer, address, outcome)
        return result

    def calling(*args: Any, **kwargs: Any) -> Any:
        address = opened(args, kwargs)
        try:
            return ended(address, real(*args, **kwargs))
        except BaseException as error:
            ended(address, error)
            raise

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        address = opened(args, kwargs)
        try:
            return ended(address, await real(*args, **kwargs))
        except BaseException as error:
            ended(address, error)
            raise

    is_async = hasattr(real, "__code__") and real.__code__.co_flags & 0x80  # CO_COROUTINE
    return wraps(real)(awaiting if is_async else calling)


class CallWatcher:
    """Patches the clients that are imported already and, as an import hook, those to come."""

    def __init__(self, report: Report) -> None:
        self._report = report
        for name in _MODULES & sys.modules.keys():
            self._patch(sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _MODULES:
            return None
        others = (f for f in sys.meta_path if not isinstance(f, CallWatcher))
        specs = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and getattr(spec.loader, "name", None) == name:  # so it loads no other module
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                self._patch(module)

            loader.exec_module = execute_and_patch
        return spec

    def _patch(self, module: Any) -> None:
        """What another version of a library lacks is passed over."""
        title = getattr(module, "__name__", "")
        for path, layer, address_of in _CALLS.get(title, ()):
            inner, _, name = path.rpartition(".")
            owner = getattr(module, inner, None) if inner else module
            real = getattr(owner, name, None)
            if inner and hasattr(real, "__func__"):  # a class method
                wrapped = _reporting(real.__func__, layer, address_of, self._report)  # type: ignore[union-attr]
                setattr(owner, name, classmethod(wrapped))
            elif real:
                setattr(owner, name, _reporting(real, layer, address_of, self._report))
        for name in _ERRORS.get(title, ()):
            if error := getattr(module, name, None):
                error.__init__ = self._announcing(error.__init__, title.partition(".")[0])

    def _announcing(self, initialise: Any, library: str) -> Any:
        def announce(error: Any, *args: Any, **kwargs: Any) -> None:
            self._report("error", f"a server behind {library}", type(error).__name__)
            initialise(error, *args, **kwargs)

        return announce
