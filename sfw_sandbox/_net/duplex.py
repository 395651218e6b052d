"""Two-way byte streams whose every wait ends when the proxy closes, or cuts the connection."""

from __future__ import annotations

import os
import select
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from .._sys import forking, system

IDLE_SECONDS = 300.0
_CHUNK = 1 << 20
# How long a server may still take once the client has hung up, or has only finished sending.
_GRACE_SECONDS = 5


class Stream(Protocol):
    def receive(self, timeout: float | None, size: int = ...) -> bytes: ...

    def send(self, data: bytes) -> None: ...

    def finish_sending(self) -> None: ...


class Duplex:
    """A pair of pipes to the sandbox, or one socket. It owns the descriptors.

    `may_pass` is asked about what has arrived, before that goes on. Each of `stops` ends all
    waiting, and the last is the connection's own. A server's `asker` is its waiting client.
    """

    def __init__(
        self,
        reader: int,
        writer: int,
        stops: Sequence[system.Flag],
        may_pass: Callable[[], bool] | None = None,
    ) -> None:
        self.reader, self.writer = reader, writer
        self._may_pass = may_pass
        self.stops = stops
        self._sent = 0
        self.asker: Duplex | None = None
        self._is_socket = reader == writer
        for fd in (reader, writer):
            os.set_blocking(fd, False)

    @classmethod
    def of(cls, sock: socket.socket, *stops: system.Flag) -> Duplex:
        with suppress(OSError):  # It may have been reset already.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        fd = forking.keep_private(sock.detach())
        return cls(fd, fd, stops)

    def wait(self, interests: dict[int, int], timeout: float | None) -> dict[int, int]:
        ready = system.poll(interests | {stop.fd: select.POLLIN for stop in self.stops}, timeout)
        if not ready or any(stop.is_set for stop in self.stops):
            raise TimeoutError("no answer in time")
        return ready

    def widen(self) -> None:
        """For a large transfer only, since all of a user's pipes share one quota."""
        system.resize_pipe(self.writer, _CHUNK)

    def cut(self) -> None:
        self.stops[-1].set()

    def receive(self, timeout: float | None, size: int = 65536) -> bytes:
        while True:
            hang_up, sent = {self.asker.reader: 0} if self.asker else {}, self._sent
            try:
                ready = self.wait({self.reader: select.POLLIN} | hang_up, timeout)
            except TimeoutError:
                if sent == self._sent:
                    raise
                continue  # Another thread is still uploading.
            if self.reader not in ready:
                self.wait({self.reader: select.POLLIN}, _GRACE_SECONDS)
            with suppress(BlockingIOError):
                return os.read(self.reader, self.passable(size))

    def passable(self, most: int) -> int:
        """How many bytes may be taken, now that the reader is ready."""
        if not self._may_pass:
            return most
        arrived = system.unread_bytes(self.reader)
        if not self._may_pass():
            raise ConnectionAbortedError
        return min(arrived or 1, most)  # With none, the stream has ended.

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        self._sent += len(data)
        while view:
            try:
                view = view[os.write(self.writer, view) :]
            except BlockingIOError:
                self.wait({self.writer: select.POLLOUT}, IDLE_SECONDS)

    def finish_sending(self) -> None:
        writer, self.writer = self.writer, -1
        if writer >= 0 and self._is_socket:
            with socket.socket(fileno=os.dup(writer)) as sock, suppress(OSError):
                sock.shutdown(socket.SHUT_WR)
        elif writer >= 0:
            os.close(writer)

    def __enter__(self) -> Duplex:
        return self

    def __exit__(self, *exception: object) -> None:
        for fd in {self.reader, self.writer} - {-1}:
            os.close(fd)


def join(client: Duplex, server: Duplex, *, both_ways: bool, may_idle: bool = False) -> None:
    """Pass bytes on, uncopied, until the server has finished; a tunnel waits for both sides."""
    flows = {server: client, **({client: server} if both_ways else {})}
    blocked: set[Duplex] = set()
    moved = 0
    while flows:
        interests = {client.writer: 0} if server in flows else {}
        for source, sink in flows.items():
            fd = sink.writer if source in blocked else source.reader
            events = select.POLLOUT if source in blocked else select.POLLIN
            interests[fd] = interests.get(fd, 0) | events
        if not both_ways:
            interests[client.reader] = 0
        ready = client.wait(interests, None if may_idle and len(flows) == 2 else IDLE_SECONDS)
        if ready.get(client.writer, 0) & select.POLLERR:
            return
        if not both_ways and client.reader in ready and len(ready) == 1:
            del interests[client.reader]
            ready = client.wait(interests, _GRACE_SECONDS)
        for source, sink in list(flows.items()):
            if (sink.writer if source in blocked else source.reader) not in ready:
                continue
            try:
                size = source.passable(_CHUNK)
                count = os.splice(source.reader, sink.writer, size, flags=os.SPLICE_F_NONBLOCK)
            except BlockingIOError:
                # Whichever end was not waited for is the one that is not ready.
                blocked ^= {source}
                continue
            blocked.discard(source)
            if moved < _CHUNK <= moved + count:
                client.widen()
            moved += count
            if not count:
                sink.finish_sending()
                del flows[source]
