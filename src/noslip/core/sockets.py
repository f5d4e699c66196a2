"""The TCP sockets that the operating system lists. Only Linux does."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_CONNECTED = ("01", "02")  # established, and connecting


class TcpSocket(NamedTuple):
    local_port: int
    remote_port: int
    connected: bool
    user_id: int
    inode: int


def tcp_sockets(tables: Path) -> Iterator[TcpSocket]:
    """`tables` is /proc/net, or /proc/PID/net for the network namespace of that process."""
    for table in tables.glob("tcp*"):
        for _, local, remote, state, *rest in map(str.split, table.read_text().splitlines()[1:]):
            ports = int(local[-4:], 16), int(remote[-4:], 16)
            yield TcpSocket(*ports, state in _CONNECTED, int(rest[3]), int(rest[5]))
