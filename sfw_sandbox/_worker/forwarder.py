"""The ports that lead out of the sandbox: the proxy's, the allowed names' and the forwarded ones.

Descriptors only pass inwards, so the host offers a pair of pipes first, and a few bytes tell it
when they have been put to use, and for what.
"""

import _socket
import posix

from .._wire import layout, messages
from .connections import Connection, dial
from .loop import Loop
from .resolver import Resolver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .._wire.shapes import Setup

    Greeter = Callable[[_socket.socket], bytes | None]

_SET_IPTABLES, _ORIGINAL_DESTINATION = 64, 80


class Forwarder:
    def __init__(self, loop: Loop, setup: "Setup") -> None:
        self._loop = loop
        self._listeners: dict[int, Callable[[], None]] = {}
        self._offered: list[int] = []
        if setup["proxy"]:
            self._listen("127.0.0.1", layout.PROXY_PORT, lambda connection: messages.JOINED)
        for port in setup["forwards"]:
            for address in ("127.0.0.1", "::1"):
                self._listen(address, port, self._greet_for_port)
        # The host's loopback: what a rule leads out, and our listeners for what came later.
        self._redirected = set(setup["loopback"])
        self._added: dict[tuple[str, int], _socket.socket] = {}
        if setup["proxy"]:
            self._serve_names(setup["names"], setup["nat_table"])

    def change_rules(self, patterns: list[bytes], loopback: list[tuple[str, int]]) -> None:
        """By now the worker may set no more iptables rules."""
        self._resolver.allow(patterns)
        for place in self._added.keys() - loopback:
            listener = self._added.pop(place)
            del self._listeners[listener.fileno()]
            self._loop.close(listener.detach())
        for place in set(loopback) - self._redirected - self._added.keys():
            try:
                self._added[place] = self._listen(*place, self._greet_for_own_address)
            except OSError:
                continue  # A job's own server is there, and comes first.
        if self._offered:
            self._loop.readers.update(self._listeners)

    def dial(self, port: int, addresses: list[bytes], pipes: list[int]) -> None:
        """For a server of a job's. Our own listeners and rules must not answer."""
        others = [each for each in addresses if (each.decode(), port) not in self._added]
        dial(self._loop, port, others, pipes, any(port == each for _, each in self._redirected))

    def report_lookups(self, pipes: list[int]) -> None:
        try:
            posix.write(pipes[1], messages.JOINED + self._resolver.take_refused())
        except OSError:
            pass
        for pipe in pipes:
            posix.close(pipe)

    def _serve_names(self, patterns: list[bytes], nat_table: bytes) -> None:
        raw = _socket.socket(_socket.AF_INET, _socket.SOCK_RAW, _socket.IPPROTO_ICMP)
        raw.setsockopt(_socket.SOL_IP, _SET_IPTABLES, nat_table)
        raw.close()
        self._listen("127.0.0.1", layout.NAMES_PORT, self._greet_for_name)
        self._resolver = Resolver(patterns)
        self._queries = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        self._queries.bind((layout.RESOLVER.encode(), 53))
        self._queries.setblocking(False)
        self._loop.readers[self._queries.fileno()] = self._answer

    def _answer(self) -> None:
        try:
            query, asker = self._queries.recvfrom(512)
            if answer := self._resolver.answer(query):
                self._queries.sendto(answer, (asker[0].encode(), asker[1]))
        except OSError:
            return

    def _greet_for_name(self, connection: _socket.socket) -> bytes | None:
        dialled = connection.getsockopt(_socket.SOL_IP, _ORIGINAL_DESTINATION, 16)
        place = _socket.inet_ntoa(dialled[4:8]), int.from_bytes(dialled[2:4], "big")
        name = place[0].encode() if place in self._redirected else None
        return _greeting(self._resolver.names.get(dialled[4:8], name), place[1])

    def _greet_for_own_address(self, connection: _socket.socket) -> bytes | None:
        address, port = connection.getsockname()
        return _greeting(address.encode(), port)

    def _greet_for_port(self, connection: _socket.socket) -> bytes:
        port: int = connection.getsockname()[1]
        return messages.TO_PORT + port.to_bytes(2, "big") + b"\0"

    def _listen(self, address: str, port: int, greet: "Greeter") -> _socket.socket:
        listener = _socket.socket(_socket.AF_INET6 if ":" in address else _socket.AF_INET)
        listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
        listener.bind((address.encode(), port))
        listener.listen(1024)
        listener.setblocking(False)

        def accept() -> None:
            try:
                connection = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
                greeting = greet(connection)
            except OSError:
                return
            if greeting:
                for fd in self._listeners:
                    del self._loop.readers[fd]
                pipes, self._offered = self._offered, []
                Connection(self._loop, connection, *pipes).begin(greeting)

        self._listeners[listener.fileno()] = accept
        return listener

    def accept_into(self, pipes: list[int]) -> None:
        for unused in self._offered:  # By the proxy of an earlier job.
            posix.close(unused)
        self._offered = pipes
        self._loop.readers.update(self._listeners)


def _greeting(name: bytes | None, port: int) -> bytes | None:
    return name and messages.TO_NAME + port.to_bytes(2, "big") + bytes([len(name)]) + name
