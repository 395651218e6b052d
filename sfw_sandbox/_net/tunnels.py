"""Connections that end inside the sandbox. The worker joins each to a pair of our pipes."""

import os
import re
import threading
from contextlib import suppress

from .._runsc.handle import Handle
from .._sys import forking, system
from .._wire import messages
from .duplex import Duplex

_LOOKUP = re.compile(rb"(?m)^(\d{1,12}) ([a-z0-9_.-]{1,253})$")
_MOST_LOOKUP_BYTES = 32 << 10


class Tunnels:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._lock = threading.Lock()
        self.closing = system.Flag()

    def accept(self) -> tuple[Duplex, bytes] | None:
        """The next connection that a job makes, and the byte that says of which kind it is."""
        return self._ask(messages.ACCEPT, None, system.Flag())

    def tell(self, request: bytes) -> None:
        with self._lock:
            if not self.closing.is_set:
                self._handle.request(request, [])

    def failed_lookups(self) -> list[tuple[str, float]]:
        """The names that did not resolve inside since the last call, each with its age."""
        if not (answer := self._ask(messages.LOOKUPS, 1)):
            return []
        text = b""
        with answer[0] as pipes, suppress(OSError):
            while len(text) < _MOST_LOOKUP_BYTES and (more := pipes.receive(1)):
                text += more
        return [(name.decode(), int(age) / 1000) for age, name in _LOOKUP.findall(text)]

    def dial(self, host: str, port: int, timeout: float) -> Duplex | None:
        addresses = "127.0.0.1 ::1" if host == "localhost" else host
        answer = self._ask(messages.DIAL + f" {port} {addresses}".encode(), timeout)
        return answer[0] if answer else None

    def _ask(
        self, request: bytes, timeout: float | None, *stops: system.Flag
    ) -> tuple[Duplex, bytes] | None:
        their_reader, writer = forking.private_pipe()
        try:
            reader, their_writer = forking.private_pipe()
        except OSError:
            os.close(their_reader)
            os.close(writer)
            raise
        pipes = Duplex(reader, writer, (self.closing, *stops), self._handle.lets_out)
        try:
            try:
                with self._lock:
                    if self.closing.is_set:
                        raise BrokenPipeError
                    self._handle.request(request, [their_reader, their_writer])
            finally:
                os.close(their_reader)
                os.close(their_writer)
            if kind := pipes.receive(timeout, 1):
                return pipes, kind
        except OSError:
            pass
        pipes.__exit__()
        return None

    def close(self) -> None:
        """After this, no thread touches the sandbox's handle."""
        with self._lock:
            self.closing.set()
