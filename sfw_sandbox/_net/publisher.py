"""`--publish`: listening on the host, and carrying each connection to a port inside."""

import errno
import os
import select
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from .._config.errors import SandboxError
from .._config.types import Link
from .._runsc.lease import Attachment, Lease
from .._sys import forking, system
from . import duplex
from .duplex import Duplex
from .netrules import authority
from .tunnels import Tunnels

MAX_CONNECTIONS = 1000
# A server that is slow to accept keeps a client waiting, as it would outside.
_DIAL_SECONDS = 130.0


class Publisher(Attachment):
    def __init__(self, links: Sequence[Link]) -> None:
        self._listeners: dict[int, tuple[socket.socket, int]] = {}
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._tunnels: Tunnels | None = None
        self._ports: list[dict[str, object]] = []
        self._notices: list[str] = []
        try:
            self._listen(links)
        except BaseException:
            self.close(failed=True)
            raise

    def _listen(self, links: Sequence[Link]) -> None:
        for port, address, wanted in links:
            try:
                with forking.lock:
                    family = socket.AF_INET6 if ":" in address else socket.AF_INET
                    listener = socket.create_server((address, wanted), family=family, backlog=4096)
                    self._listeners[forking.keep_private(listener.fileno())] = listener, port
            except OSError as error:
                raise _cannot_listen(authority(address, wanted), port, error) from None
            listener.setblocking(False)
            host_port = listener.getsockname()[1]
            self._ports.append({"port": port, "host_address": address, "host_port": host_port})
            if not wanted:
                self._notices.append(f"port {port} is at {authority(address, host_port)}")

    def start(self, lease: Lease) -> None:
        lease.notices += self._notices
        self._tunnels = Tunnels(lease.handle)
        self._acceptor = system.Task(partial(self._accept, self._tunnels))

    def _accept(self, tunnels: Tunnels) -> None:
        waited = dict.fromkeys((*self._listeners, tunnels.closing.fd), select.POLLIN)
        while True:
            for fd in system.poll(waited, None):
                self._room.acquire()
                if tunnels.closing.is_set:
                    return
                listener, port = self._listeners[fd]
                try:
                    client = Duplex.of(listener.accept()[0], tunnels.closing)
                    system.Task(partial(_serve, client, tunnels, port), self._room.release)
                except (OSError, RuntimeError):  # Out of descriptors or threads for the moment.
                    self._room.release()
                    system.readable(tunnels.closing.fd, 0.01)

    def status(self, since: float) -> dict[str, object]:
        return {"ports": self._ports}

    def close(self, *, failed: bool) -> None:
        if self._tunnels:
            self._tunnels.close()
            self._room.release()
            self._acceptor.join(1)
        for listener, _ in self._listeners.values():
            listener.close()


def _serve(client: Duplex, tunnels: Tunnels, port: int) -> None:
    with client, suppress(OSError):
        if server := tunnels.dial("localhost", port, _DIAL_SECONDS):
            with server:
                duplex.join(client, server, both_ways=True, may_idle=True)


def _cannot_listen(place: str, port: int, error: OSError) -> SandboxError:
    why = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
    return SandboxError(
        f"cannot publish on {place}: {why}; choose another, or let -p 0:{port} pick one"
    )
