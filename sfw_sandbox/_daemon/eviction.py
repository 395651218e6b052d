"""When a long-lived sandbox goes over its memory limit: ending the job at fault, and no more."""

import time

from .._config.result import Verdict
from .._config.units import MIB
from .._job.running import RunningJob

# How far over the sandbox may go, and for how long, before all of it ends.
_OVERRUN, _PATIENCE = 256 * MIB, 2.0
# A job takes this long to die. What grows by this much afterwards is another job.
_DYING_SECONDS, _NEW_GROWTH = 0.05, 8 * MIB


def watch(job: RunningJob) -> None:
    """`job` is the one that keeps the sandbox open."""
    if limit := job.spec.limits.total_memory_mib:
        job.review, job.memory_overrun = _Evictor(job, limit * MIB).review, _OVERRUN


class _Evictor:
    def __init__(self, job: RunningJob, limit: int) -> None:
        self._job = job
        self._limit = limit
        # The worker notes each job's share at every step up.
        self._step = limit // 10
        self._noted = job.watchdog.memory
        self._evicted_at: float | None = None
        self._lowest_since = float("inf")
        # By the wall clock, which the worker shares: the last look, and the one before the lowest.
        self._looked_at = self._grown_since = 0.0

    def review(self, broken: Verdict | None) -> Verdict | None:
        memory, now = self._job.watchdog.memory, time.monotonic()
        last_look, self._looked_at = self._looked_at, time.time()
        if not broken or broken.status != "memory":
            self._evicted_at, self._grown_since = None, last_look
            if abs(memory - self._noted) >= self._step:
                self._noted = memory
                self._job.order("note")
            return broken
        if memory > self._limit + _OVERRUN:
            return broken
        if self._evicted_at is None or memory > self._lowest_since + _NEW_GROWTH:
            self._evicted_at, self._lowest_since = now, float("inf")
            self._job.order("evict", self._step, self._grown_since)
        elif now > self._evicted_at + _DYING_SECONDS and memory <= self._lowest_since:
            self._lowest_since, self._grown_since = memory, last_look
        return broken if now > self._evicted_at + _PATIENCE else None
