"""The part of `contextlib.ExitStack` that a boot needs, without that module's import time."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class ExitStack:
    """Calls back in reverse order. In a forked child it does nothing: all that is the parent's."""

    def __init__(self) -> None:
        self._callbacks: list[Callable[[], object]] = []
        self._owner = os.getpid()
        self.failed = False

    def callback(self, function: Callable[[], object]) -> None:
        self._callbacks.append(function)

    def close(self, *, failed: bool = False) -> None:
        self.failed |= failed
        if self._callbacks and os.getpid() == self._owner:
            try:
                self._callbacks.pop()()
            finally:
                self.close()
