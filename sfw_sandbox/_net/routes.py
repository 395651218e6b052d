"""Where a checked request goes: to its address, to the caller's own proxy, or back inside."""

import os
import socket
import threading
import time
from urllib.parse import urlsplit

from .._launch.handle import Handle
from .._model import netrules
from .._plan.plan import Plan
from .._sys import forking, system
from .._wire import layout, messages
from .duplex import Duplex
from .request import Refusal, Target

_CONNECT_SECONDS = 10.0
_MOST_DENIALS = 100


def resolve(name: str) -> list[str]:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Routes:
    def __init__(self, handle: Handle, plan: Plan, closing: system.Flag) -> None:
        self._handle = handle
        self._closing = closing
        self._rules = [netrules.parse_rule(text) for text in plan.allow_net]
        self._upstream = plan.upstream
        self._denials: dict[str, float] = {}
        self._lock = threading.Lock()
        self._closed = False

    def denied_since(self, moment: float) -> list[str]:
        with self._lock:
            return [place for place, when in self._denials.items() if when >= moment]

    def open(self, target: Target) -> tuple[Duplex, str | None]:
        """A connection, and the URL of the upstream proxy if that is what it leads to."""
        host, port = target.host, target.port
        if (
            netrules.is_loopback(host)
            and port != layout.PROXY_PORT
            and (inside := self._dial(target))
        ):
            return inside, None
        try:
            addresses = netrules.checked_addresses(self._rules, host, port, resolve)
        except netrules.Denied as denial:
            raise self._deny(denial.args[0]) from None
        scheme = "http" if target.path else "https"
        upstream = netrules.upstream_for(self._upstream, scheme, host, port)
        if upstream:
            parts = urlsplit(upstream)
            addresses, port = [parts.hostname or ""], parts.port or 80
        reason = "its name does not resolve"
        for address in addresses:
            try:
                sock = socket.create_connection((address, port), _CONNECT_SECONDS)
            except OSError as error:
                reason = error.strerror or "no answer in time"
                continue
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            fd = forking.keep_private(sock.detach())
            return Duplex(fd, fd, self._closing), upstream
        raise Refusal(502, f"cannot reach {'your upstream proxy' if upstream else host}: {reason}")

    def _deny(self, place: str) -> Refusal:
        with self._lock:
            self._denials[place] = time.monotonic()
            if len(self._denials) > _MOST_DENIALS:
                del self._denials[min(self._denials, key=self._denials.__getitem__)]
        return Refusal(403, f"{place} is not allowed; add --allow-net {place}")

    def _dial(self, target: Target) -> Duplex | None:
        addresses = "127.0.0.1 ::1" if target.host == "localhost" else target.host
        return self.pipes_inside(
            messages.DIAL + f" {target.port} {addresses}".encode(), _CONNECT_SECONDS
        )

    def pipes_inside(self, request: bytes, timeout: float | None) -> Duplex | None:
        """Offer the worker a pair of pipes, and wait until it has joined them to a connection."""
        their_reader, writer = forking.private_pipe()
        reader, their_writer = forking.private_pipe()
        pipes = Duplex(reader, writer, self._closing)
        try:
            try:
                with self._lock:
                    if self._closed:
                        raise BrokenPipeError
                    self._handle.request(request, [their_reader, their_writer])
            finally:
                os.close(their_reader)
                os.close(their_writer)
            if pipes.receive(timeout, 1):
                return pipes
        except OSError:
            pass
        pipes.__exit__()
        return None

    def close(self) -> None:
        """After this, no thread touches the sandbox's handle."""
        with self._lock:
            self._closed = True
