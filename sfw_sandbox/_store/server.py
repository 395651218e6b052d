"""The side of the RPC that owns a record: a socket in that, and a thread for each request."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._config.errors import describe_failure
from .._sys import system
from .connection import Connection, at_socket


class Server:
    """`answer` gets the asker's build, and replies itself. If it raises, that is the reply."""

    def __init__(self, answer: Callable[[Any, Connection, int], None]) -> None:
        self._answer = answer
        self._socket = socket.socket(socket.AF_UNIX)
        self._is_closed = False

    def listen(self, directory: str) -> None:
        at_socket(directory, self._socket.bind)
        self._socket.listen(128)

    def start(self) -> None:
        system.Task(self._accept)

    def _accept(self) -> None:
        while not self._is_closed:
            try:
                connection = Connection(self._socket.accept()[0])
            except OSError:
                time.sleep(0.1 * (not self._is_closed))  # Out of descriptors for the moment.
            else:
                system.Task(partial(self._serve, connection))

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _serve(self, connection: Connection) -> None:
        with connection:
            message, _ = connection.receive()
            try:
                self._answer(message[1:], connection, message[0])
            except Exception as error:
                connection.reply({"failure": describe_failure(error)})
