"""A connection between two of this user's own processes, carrying plain data and descriptors."""

from __future__ import annotations

import os
import stat
import sys

from .._sys import forking, system
from .._sys.cpython import sockets
from .._wire import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any


class Connection:
    """The two sides take turns. Once the other side has gone, calls raise ConnectionError."""

    def __init__(self, sock: sockets.socket) -> None:
        self._socket = sock
        sock.setblocking(True)

    @classmethod
    def connect(cls, directory: str, timeout: float | None) -> Connection:
        connection = cls(forking.private_socket())
        try:
            connection._socket.settimeout(timeout)
            at_socket(directory, connection._socket.connect)
        except BaseException:
            connection.close()
            raise
        return connection

    def peer(self) -> int:
        """The pid that the other side had when it began to listen."""
        credentials = self._socket.getsockopt(sockets.SOL_SOCKET, sockets.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder)

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        data = messages.encode_order(message)
        messages.send_packet(self._socket, data[:1], descriptors)
        self._socket.sendall(data[1:], sockets.MSG_NOSIGNAL)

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

    def ask(self, request: tuple[Any, ...], build: int = 0) -> tuple[Any, list[int]]:
        self.send((build, *request))
        return self.receive()

    def reply(self, reply: Mapping[str, object], descriptors: Sequence[int] = ()) -> None:
        self.send(reply, descriptors)

    def wait_for_end(self) -> None:
        """Return when the other side has let go."""
        system.readable(self._socket.fileno(), None)

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def at_socket(directory: str, use: Callable[[str], object]) -> None:
    """Name the directory's socket through a descriptor, since a socket's path must be short."""
    fd = os.open(directory, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        path = f"/proc/self/fd/{fd}/socket"
        if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise ConnectionRefusedError("not a socket")
        use(path)
    finally:
        os.close(fd)
