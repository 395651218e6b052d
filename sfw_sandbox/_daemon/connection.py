"""A connection between two of this user's own processes, carrying plain data and descriptors."""

from __future__ import annotations

import _socket
import os
import stat
import sys

from .._sys import forking
from .._wire import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

# The version of requests to a supervisor, and of the orders that its worker takes.
PROTOCOL = 1


class Connection:
    """The two sides take turns. Once the other side has gone, calls raise ConnectionError."""

    def __init__(self, sock: _socket.socket) -> None:
        self._socket = sock
        sock.setblocking(True)

    @classmethod
    def connect(cls, directory: str, timeout: float | None) -> Connection:
        link = cls(forking.private_socket())
        try:
            link._socket.settimeout(timeout)
            _at(directory, link._socket.connect)
        except BaseException:
            link.close()
            raise
        return link

    def fileno(self) -> int:
        return self._socket.fileno()

    def peer(self) -> int:
        """The pid that the other side had when it began to listen."""
        credentials = self._socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder)

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        data = messages.encode_order(message)
        messages.send_packet(self._socket, data[:1], descriptors)
        self._socket.sendall(data[1:], _socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[Any, list[int]]:
        decoder = messages.OrderDecoder()
        descriptors: list[int] = []
        while True:
            data, passed = messages.receive_packet(self._socket)
            descriptors += passed
            if not data:
                raise ConnectionResetError("the other side has gone")
            for message in decoder.feed(data):
                return message, descriptors

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Listener:
    def __init__(self, directory: str) -> None:
        self._socket: Any = _socket.socket(_socket.AF_UNIX)
        _at(directory, self._socket.bind)
        self._socket.listen(128)

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def accept(self) -> Connection:
        return Connection(_socket.socket(fileno=self._socket._accept()[0]))


def _at(directory: str, use: Any) -> None:
    """Name the directory's socket through a descriptor, since a socket's path must be short."""
    fd = os.open(directory, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        path = f"/proc/self/fd/{fd}/socket"
        if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise ConnectionRefusedError("not a socket")
        use(path)
    finally:
        os.close(fd)
