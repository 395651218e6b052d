"""A TCP connection inside the sandbox, carried to the host on a pair of pipes."""

import _socket
import errno
import posix

from .._wire import layout, messages
from .loop import Loop
from .relay import Relay


class Connection:
    def __init__(self, loop: Loop, sock: _socket.socket, from_host: int, to_host: int) -> None:
        self._loop = loop
        self._socket = sock
        self._from_host, self._to_host = from_host, to_host

    def begin(self, greeting: bytes) -> None:
        loop, fd = self._loop, self._socket.fileno()
        self._socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 4 << 20)
        self._outward = Relay(loop, fd, self._to_host, self._outward_ended)
        self._inward = Relay(loop, self._from_host, fd, self._inward_ended)
        loop.readers[self._to_host] = self._outward.end
        try:
            posix.write(self._to_host, greeting)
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


def dial(
    loop: Loop, port: int, addresses: list[bytes], pipes: list[int], is_redirected: bool = False
) -> None:
    """Join the pipes to a server at the first address that has one, or else close them."""
    try:
        if not addresses or len(pipes) != 2:
            raise OSError
        sock = _socket.socket(_socket.AF_INET6 if b":" in addresses[0] else _socket.AF_INET)
        if is_redirected and b":" not in addresses[0]:
            sock.bind((layout.DIALLER.encode(), 0))
    except OSError:
        for pipe in pipes:
            posix.close(pipe)
        return

    def go_on(failure: int) -> None:
        if failure:
            sock.close()
            dial(loop, port, addresses[1:], pipes, is_redirected)
        else:
            Connection(loop, sock, *pipes).begin(messages.JOINED)

    def on_answer() -> None:
        del loop.writers[sock.fileno()]
        go_on(sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR))

    # A server whose queue is full answers only later.
    sock.setblocking(False)
    if (outcome := sock.connect_ex((addresses[0], port))) == errno.EINPROGRESS:
        loop.writers[sock.fileno()] = on_answer
    else:
        go_on(outcome)
