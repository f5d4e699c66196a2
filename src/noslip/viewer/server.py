"""The viewer's HTTP server, which listens on loopback and answers only its own user."""

import os
import re
import secrets
import sys
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from noslip.core.errors import NoslipError
from noslip.core.sockets import tcp_sockets
from noslip.store.runs import Store
from noslip.viewer import routes

_LOOPBACK = "127.0.0.1"
_DEFAULT_PORT = 7575
# Against DNS rebinding: another site's requests still carry its name in the Host header.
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
        # Every account can reach loopback. Where the system does not tell who owns a socket, a
        # token identifies the user instead.
        self.token = None if _accounts(port, 0) else secrets.token_urlsafe()
        self.home = f"http://{_LOOPBACK}:{port}/"
        self.url = f"{self.home}?token={self.token}" if self.token else self.home
        self.cookie = f"noslip-{port}"  # browsers share a host's cookies among its ports

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # the browser has left the page
            super().handle_error(request, client_address)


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

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        if self.headers.get("Host", "").lower().partition(":")[0] not in _OWN_NAMES:
            self._refuse(f"This viewer answers only at {self.server.home}")
        elif not self._is_owner(query.pop("token", "")):
            advice = " Open the address that it printed." * bool(self.server.token)
            self._refuse(f"This viewer answers only the account that started it.{advice}")
        else:
            with Store(self.server.root) as store:
                self._send(*routes.answer(store, unquote(address.path), query))

    def _refuse(self, message: str) -> None:
        self._send([message, "\n"], "text/plain", HTTPStatus.FORBIDDEN)

    def _is_owner(self, given: str) -> bool:
        if (token := self.server.token) is None:  # root can read the files anyway
            accounts = _accounts(self.client_address[1], self.server.server_address[1])
            return accounts <= {0, os.geteuid()}
        cookies = re.findall(rf"{self.server.cookie}=([^;]*)", self.headers.get("Cookie", ""))
        return any(secrets.compare_digest(c.encode(), token.encode()) for c in (given, *cookies))

    def _send(self, body: Iterable[str], content_type: str, status: HTTPStatus) -> None:
        self.send_response(status)
        if self.server.token and status != HTTPStatus.FORBIDDEN:
            cookie = f"{self.server.cookie}={self.server.token}"
            self.send_header("Set-Cookie", f"{cookie}; Path=/; HttpOnly; SameSite=Strict")
        for header in {"Content-Type": f"{content_type}; charset=utf-8", **_HEADERS}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.writelines(map(str.encode, body))

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, so that the printed address stays in view."""


def _accounts(local_port: int, remote_port: int) -> set[int]:
    """The user ids that own the sockets between these ports. Empty except on Linux."""
    ends = local_port, remote_port
    return {s.user_id for s in tcp_sockets(_SOCKET_TABLES) if (s.local_port, s.remote_port) == ends}
