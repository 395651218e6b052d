"""How an asyncio task, or a batch, calls off the blocking work that it gave to a thread."""

from __future__ import annotations

import _thread
import time

from .._model.errors import SandboxError
from .._sys import system

_local = _thread._local()


def watch(flag: system.Flag) -> None:
    """From now on, setting `flag` ends whatever this thread waits for."""
    _local.flag = flag


def current() -> system.Flag | None:
    return getattr(_local, "flag", None)


def sleep(seconds: float) -> None:
    if (flag := current()) is None:
        time.sleep(seconds)
    elif system.readable(flag.fd, seconds):
        raise SandboxError("cancelled")
