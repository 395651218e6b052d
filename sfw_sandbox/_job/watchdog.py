"""Polling a sandbox's memory, CPU time and disk against its limits."""

from __future__ import annotations

import os
import time

from .._config.result import Verdict
from .._config.units import MIB
from .._runsc.meter import Meter
from .._runsc.plan import BootSpec, JobSpec
from . import verdicts

# Polls come closer together as the room runs out, on the assumption of this many bytes a second.
_FASTEST_GROWTH = 4000 * MIB
_QUICKEST_POLL, _IDLE_POLL, _SLOWEST_POLL = 0.005, 0.015, 0.025
_CORES = os.cpu_count() or 1


class Watchdog:
    """Measures from the moment it is made. Its owner calls `check` when `due` comes."""

    def __init__(self, meter: Meter, spec: JobSpec, boot: BootSpec) -> None:
        self._meter = meter
        # gVisor counts processes for each user, and an image's root can make any number of users.
        # Each is a process on the host too, beside a few of runsc's own and some spare ones.
        allowed = boot.process.limits.max_processes if boot.image else None
        self._most_on_host = 2 * allowed + 32 if allowed else float("inf")
        self._limits = spec.limits
        # Nobody reads the CPU time of a file task, and finding it takes a look at every process.
        self._is_reported = spec.task[:1] in ((), ("pause",))
        # A job may run to make room. The one that keeps a sandbox open lets the others go first.
        self._most_on_disk = max(meter.layer_limit, meter.layer_bytes() + MIB)
        if spec.task[:1] == ("pause",):
            self._most_on_disk = max(self._most_on_disk * 1.1, self._most_on_disk + 256 * MIB)
        self._cpu_at_start = meter.cpu_seconds(look_again=False)
        self._cpu = 0.0
        self.due = time.monotonic() + _IDLE_POLL
        self._cpu_due = self.due + 0.02
        self.memory = self.peak = meter.memory_bytes()

    def check(self) -> Verdict | None:
        now = time.monotonic()
        limits = self._limits
        before, self.memory = self.memory, self._meter.memory_bytes()
        self.peak = max(self.peak, self.memory)
        room = limits.total_memory_mib * MIB - self.memory if limits.total_memory_mib else 1 << 60
        quickest = _QUICKEST_POLL if self.memory > before else _IDLE_POLL
        self.due = now + min(max(room / _FASTEST_GROWTH, quickest), _SLOWEST_POLL)
        if room < 0:
            return verdicts.out_of_memory(limits)
        if self._meter.layer_bytes() > self._most_on_disk:
            return verdicts.out_of_disk(self._meter.layer_limit)
        if now >= self._cpu_due:
            left = (limits.cpu_time or 1e9) - self.cpu_seconds()
            # Also without a limit: a process that dies takes its clock with it.
            self._cpu_due = now + min(max(left / _CORES, 0.02), 0.5)
            if limits.cpu_time and left < 0:
                return verdicts.out_of_cpu_time(limits)
            if len(self._meter.known_processes()) > self._most_on_host:
                return verdicts.too_many_processes(limits)
        return None

    def judge_share(self, memory_mib: int, milliseconds: int) -> Verdict | None:
        """For one job among several. gVisor overstates CPU time, so both clocks must agree."""
        limits = self._limits
        if limits.total_memory_mib and memory_mib > limits.total_memory_mib:
            return verdicts.out_of_memory(limits, "the job")
        if limits.cpu_time and limits.cpu_time < min(milliseconds / 1000, self.cpu_seconds()):
            return verdicts.out_of_cpu_time(limits, "the job")
        return None

    def cpu_seconds(self) -> float:
        self._cpu = max(self._cpu, self._meter.cpu_seconds() - self._cpu_at_start)
        return self._cpu

    def figures(self) -> tuple[float, float]:
        """CPU seconds, and the peak of memory in MiB."""
        self.peak = max(self.peak, self._meter.memory_bytes())
        seconds = self.cpu_seconds() if self._is_reported else self._cpu
        return round(seconds, 3), round(self.peak / MIB, 1)
