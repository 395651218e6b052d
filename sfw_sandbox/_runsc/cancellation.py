"""The one way to call work off: a flag that ends whatever the thread waits for.

An asyncio task, a closing pool, a supervisor that is told to stop and a signal during a boot each
open a `Scope` around the work, and set its flag.
"""

from __future__ import annotations

import time

from .._config.errors import SandboxError
from .._sys import system
from .._sys.cpython import ThreadLocal

_local = ThreadLocal()


class Scope:
    """With None for a flag, the work inside cannot be cancelled."""

    def __init__(self, flag: system.Flag | None) -> None:
        self._flag = flag

    def __enter__(self) -> None:
        self._outer, _local.flag = current(), self._flag

    def __exit__(self, *exception: object) -> None:
        _local.flag = self._outer


def current() -> system.Flag | None:
    return getattr(_local, "flag", None)


def sleep(seconds: float) -> None:
    if (flag := current()) is None:
        time.sleep(seconds)
    elif system.readable(flag.fd, seconds):
        raise SandboxError("cancelled")
