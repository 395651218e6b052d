"""Ending a long-lived sandbox in which nothing has run for a while."""

import threading
import time
from contextlib import suppress

from .._config.errors import SandboxError
from .._job.tasks import listing
from .._runsc.lease import Lease
from .._sys import system

# The worker, the job that keeps the sandbox open, and the task that counts.
_OWN_PROCESSES = 3
_LONGEST_PAUSE = 15.0


class IdleWatch:
    """Sets `stopping` when the time is up."""

    def __init__(self, stopping: system.Flag) -> None:
        self._stopping = stopping
        self._turn = threading.Lock()
        self._last_use = time.monotonic()
        self.has_ended = False

    def admit_job(self) -> bool:
        """False if it comes too late. Otherwise the sandbox stays for it."""
        with self._turn:
            self._last_use = time.monotonic()
            return not self.has_ended

    def watch(self, lease: Lease, seconds: float) -> None:
        self.admit_job()
        while not system.readable(self._stopping.fd, min(seconds / 4, _LONGEST_PAUSE)):
            is_busy = _is_busy(lease)
            with self._turn:
                if is_busy:
                    self._last_use = time.monotonic()
                elif time.monotonic() - self._last_use >= seconds:
                    self.has_ended = True
                    self._stopping.set()


def _is_busy(lease: Lease) -> bool:
    """In doubt it is."""
    with suppress(SandboxError):
        found = listing(lease.bare(is_shared=True), "/proc", 1)
        return sum(entry.name.isdigit() for entry in found) > _OWN_PROCESSES
    return True
