"""The proxy's port inside the sandbox. Each connection is carried to the host on a pair of pipes.

Descriptors only pass inwards, so the host offers the pipes first, and one byte tells it when they
have been put to use.
"""

import _socket
import posix

from .._wire import layout
from .loop import Loop
from .relay import Relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Forwarder:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._listener: Any = _socket.socket()
        self._listener.bind(("127.0.0.1", layout.PROXY_PORT))
        self._listener.listen(1024)
        self._listener.setblocking(False)
        self._offered: list[int] = []

    def accept_into(self, pipes: list[int]) -> None:
        for unused in self._offered:  # By the proxy of an earlier job.
            posix.close(unused)
        self._offered = pipes

        def accept() -> None:
            try:
                connection = _socket.socket(fileno=self._listener._accept()[0])
            except OSError:
                return
            del self._loop.readers[self._listener.fileno()]
            self._offered = []
            _Connection(self._loop, connection, *pipes)

        self._loop.readers[self._listener.fileno()] = accept

    def dial(self, target: str, pipes: list[int]) -> None:
        """Connect the host to a server inside, or close the pipes if there is none."""
        port, *addresses = target.split()
        for address in addresses:
            connection = _socket.socket(_socket.AF_INET6 if ":" in address else _socket.AF_INET)
            try:
                connection.settimeout(0.5)
                connection.connect((address.encode(), int(port)))
            except OSError:
                connection.close()
            else:
                _Connection(self._loop, connection, *pipes)
                return
        for pipe in pipes:
            posix.close(pipe)


class _Connection:
    def __init__(
        self, loop: Loop, connection: _socket.socket, from_host: int, to_host: int
    ) -> None:
        self._loop = loop
        self._socket = connection
        self._from_host, self._to_host = from_host, to_host
        connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 4 << 20)
        self._outward = Relay(loop, connection.fileno(), to_host, self._outward_ended)
        self._inward = Relay(loop, from_host, connection.fileno(), self._inward_ended)
        loop.readers[to_host] = self._outward.end
        try:
            posix.write(to_host, b"+")
        except OSError:
            self._outward.end()

    def _outward_ended(self) -> None:
        self._loop.close(self._to_host)
        self._close_if_done()

    def _inward_ended(self) -> None:
        self._loop.close(self._from_host)
        try:
            self._socket.shutdown(_socket.SHUT_WR)
        except OSError:
            pass
        self._close_if_done()

    def _close_if_done(self) -> None:
        if self._outward.ended and self._inward.ended:
            self._loop.close(self._socket.detach())
