"""Connections that end inside the sandbox. The worker joins each to a pair of our pipes."""

import os
import threading

from .._runsc.handle import Handle
from .._sys import forking, system
from .._wire import messages
from .duplex import Duplex


class Tunnels:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._lock = threading.Lock()
        self.closing = system.Flag()

    def accept(self) -> tuple[Duplex, bytes] | None:
        """The next connection that a job makes, and the byte that says of which kind it is."""
        return self._ask(messages.ACCEPT, None)

    def dial(self, host: str, port: int, timeout: float) -> Duplex | None:
        addresses = "127.0.0.1 ::1" if host == "localhost" else host
        answer = self._ask(messages.DIAL + f" {port} {addresses}".encode(), timeout)
        return answer[0] if answer else None

    def _ask(self, request: bytes, timeout: float | None) -> tuple[Duplex, bytes] | None:
        their_reader, writer = forking.private_pipe()
        try:
            reader, their_writer = forking.private_pipe()
        except OSError:
            os.close(their_reader)
            os.close(writer)
            raise
        pipes = Duplex(reader, writer, self.closing, self._handle.lets_out)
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
