"""HTTP on loopback: who may ask, and how a page or a refusal is sent."""

import os
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from noslip.errors import NoslipError
from noslip.store.runs import Store
from noslip.viewer import routes

_LOOPBACK = "127.0.0.1"
# Another site can point its own name at loopback, but its requests then still carry that name.
_OWN_NAMES = {_LOOPBACK, "localhost"}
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

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_address[1]}/"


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
            refusal = f"This viewer answers only at {self.server.url}\n"
            self._send(HTTPStatus.FORBIDDEN, "text/plain", [refusal])
            return
        if _is_another_account(self.client_address[1], self.server.server_address[1]):
            refusal = "This viewer answers only the account that started it.\n"
            self._send(HTTPStatus.FORBIDDEN, "text/plain", [refusal])
            return
        address = urlsplit(self.path)
        path, query = unquote(address.path), dict(parse_qsl(address.query))
        with Store(self.server.root) as store:
            self._send(*routes.answer(store, path, query))

    def _send(self, status: HTTPStatus, kind: str, body: Iterable[str]) -> None:
        self.send_response(status)
        for header in {"Content-Type": f"{kind}; charset=utf-8", **_HEADERS}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.writelines(map(str.encode, body))

    def log_message(self, format: str, *args: object) -> None:
        """A line for each request would only bury the address."""


def _is_another_account(client_port: int, own_port: int) -> bool:
    """Every account can reach loopback. Linux says whose socket it is; root can read it anyway."""
    ends = f":{client_port:04X}", f":{own_port:04X}"
    for table in Path("/proc/net").glob("tcp*"):
        for _, local, remote, *rest in map(str.split, table.read_text().splitlines()[1:]):
            if (local[-5:], remote[-5:]) == ends and int(rest[4]) not in (0, os.geteuid()):
                return True
    return False
