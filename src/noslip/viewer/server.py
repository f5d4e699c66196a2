"""HTTP on loopback: who may ask, and how a page or a refusal is sent."""

import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from noslip.core.errors import NoslipError
from noslip.core.sockets import tcp_sockets
from noslip.store.runs import Store
from noslip.viewer import routes

_LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 7575
# Another site can point its own name at loopback, but its requests then still carry that name.
_OWN_NAMES = {_LOOPBACK, "localhost"}
_SOCKET_TABLES = Path("/proc/net")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # on Windows it would share a port that is in use
    request_queue_size = 64

    def __init__(self, root: Path, port: int) -> None:
        self.root = root
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except OSError as error:
            raise NoslipError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
            ) from None
        port = self.server_address[1]
        # Every account can reach loopback. A system that does not say whose this socket is will
        # not say whose a connection is either.
        self.token = None if _accounts(port, 0) else secrets.token_urlsafe()
        self.home = f"http://{_LOOPBACK}:{port}/"
        self.url = f"{self.home}?token={self.token}" if self.token else self.home
        self.cookie = f"noslip-{port}"  # browsers share a host's cookies among its ports


def open_viewer(config: Path, port: int | None) -> Viewer:
    """A viewer of the runs beside `config`. With no port given: the default, or any free one."""
    with Store.existing(config) as store:
        if port is None:
            with suppress(NoslipError):
                return Viewer(store.root, _DEFAULT_PORT)
        return Viewer(store.root, port or 0)


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60
    wbufsize = 2**16

    def handle(self) -> None:
        with suppress(ConnectionError):  # the browser has gone on to another page
            super().handle()

    def finish(self) -> None:
        with suppress(ConnectionError):
            super().finish()

    def do_GET(self) -> None:
        if self.headers.get("Host", "").lower().partition(":")[0] not in _OWN_NAMES:
            refusal = f"This viewer answers only at {self.server.home}\n"
            self._send(HTTPStatus.FORBIDDEN, "text/plain", [refusal])
            return
        address = urlsplit(self.path)
        path, query = unquote(address.path), dict(parse_qsl(address.query))
        if not self._is_owner(query.pop("token", "")):
            advice = " Open the address that it printed." * bool(self.server.token)
            refusal = f"This viewer answers only the account that started it.{advice}\n"
            self._send(HTTPStatus.FORBIDDEN, "text/plain", [refusal])
            return
        with Store(self.server.root) as store:
            self._send(*routes.answer(store, path, query))

    def _is_owner(self, given: str) -> bool:
        if (token := self.server.token) is None:  # root can read the files anyway
            accounts = _accounts(self.client_address[1], self.server.server_address[1])
            return accounts <= {0, os.geteuid()}
        cookies = re.findall(rf"{self.server.cookie}=([^;]*)", self.headers.get("Cookie", ""))
        return any(secrets.compare_digest(c.encode(), token.encode()) for c in (given, *cookies))

    def _send(self, status: HTTPStatus, kind: str, body: Iterable[str]) -> None:
        self.send_response(status)
        if self.server.token and status != HTTPStatus.FORBIDDEN:
            cookie = f"{self.server.cookie}={self.server.token}"
            self.send_header("Set-Cookie", f"{cookie}; Path=/; HttpOnly; SameSite=Strict")
        for header in {"Content-Type": f"{kind}; charset=utf-8", **_HEADERS}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.writelines(map(str.encode, body))

    def log_message(self, format: str, *args: object) -> None:
        """A line for each request would only bury the address."""


def _accounts(local_port: int, remote_port: int) -> set[int]:
    """Who owns the sockets with these ends, as far as the system says. Linux does."""
    ends = local_port, remote_port
    return {s.user_id for s in tcp_sockets(_SOCKET_TABLES) if (s.local_port, s.remote_port) == ends}
