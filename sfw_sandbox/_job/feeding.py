"""A job's input that is written while the job runs."""

import os
import select
import threading
from collections.abc import Callable

from .._sys import forking, system
from .inputs import Input

_LOOK_UP_SECONDS = 0.05


class OpenPipe(Input):
    mode = "passed"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writer: int | None = None

    def open(self) -> int:
        reader, self._writer = forking.private_pipe()
        os.set_blocking(self._writer, False)
        return reader

    def borrow(self) -> int | None:
        """A copy of the writing end, unless that has been closed."""
        with self._lock, forking.lock:
            return None if self._writer is None else forking.keep_private(os.dup(self._writer))

    def close(self) -> None:
        with self._lock:
            if self._writer is not None:
                os.close(self._writer)
                self._writer = None


def feed(pipe: int, data: bytes, goes_on: Callable[[], bool]) -> bool:
    """Write to a borrowed end, and close it. False if not all of the data was taken."""
    view = memoryview(data)
    try:
        while view:
            events = system.poll({pipe: select.POLLOUT}, _LOOK_UP_SECONDS).get(pipe)
            if events == select.POLLOUT:
                try:
                    view = view[os.write(pipe, view) :]
                except BlockingIOError:
                    continue
            elif events or not goes_on():
                return False
    except BrokenPipeError:
        return False
    finally:
        os.close(pipe)
    return True
