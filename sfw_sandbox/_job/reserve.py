"""Sandboxes booted ahead of need, and the queue for them: the inside of `Pool` and of `--warm`."""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from .._config.caller import Caller
from .._config.config import Config
from .._config.errors import LauncherError, SandboxError, describe_failure
from .._config.limits import Limits
from .._image.stored import Image
from .._runsc import cancellation
from .._runsc.handle import Handle
from .._runsc.lease import Lease
from .._runsc.meter import FREEING_SECONDS
from .._runsc.plan import JobSpec, Plan
from .._runsc.stubs import Stubs
from .._sys import system
from .._sys.system import ExitStack
from . import tasks
from .execute import execute
from .io import Captured
from .sources import Source, prepare, start_sandbox

# Gives the plan that a job would get now.
Planner = Callable[[], Plan]
# Starts a process that is to wait in a sandbox, and says whether it did. It is told whether that
# would keep a caller waiting.
Standby = Callable[[Lease, bool], bool]

_FAILURES_TO_SURFACE = 3
_LONGEST_BACK_OFF = 10.0
# gVisor's own heap grows by this much over many small jobs.
_MEMORY_SLACK = 16 << 20
# The first job in a sandbox takes half as long again, so this one goes first.
_WARM_UP = JobSpec(["/bin/true"], limits=Limits(timeout=5, total_memory_mib=None))


class Replanner:
    """A `Planner` that keeps its plan for as long as the host stays as it was."""

    def __init__(
        self, config: Config, programs: list[str], caller: Caller, image: Image | None, **kind: bool
    ) -> None:
        self._prepare: Planner = lambda: prepare(
            config, programs, caller.refreshed(), image=image, **kind
        )
        self._plan: Plan | None = None

    def __call__(self) -> Plan:
        if self._plan is None or not self._plan.boot.is_current():
            try:
                self._plan = self._prepare()
            except SandboxError as error:
                raise LauncherError(str(error)) from None
        return self._plan


class _Slot:
    """The place of one sandbox. It boots by the planner that it was last asked for."""

    def __init__(self, planner: Planner, wanted: Standby | None) -> None:
        self.standby = wanted
        self.state = "booting"  # Then "ready", "busy", and "booting" again.
        self.planner = planner
        self.handle: Handle | None = None
        self.reusable = False
        self.wake = system.Flag()


def _fits(handle: Handle, plan: Plan, asked_ns: int) -> bool:
    """A new interpreter would not mend old imports: the sandbox may have cached their files."""
    if handle.boot != plan.boot or not handle.is_alive():
        return False
    return handle.standby is None or handle.standby.is_current(asked_ns)


class Reserve:
    def __init__(
        self, planner: Planner, size: int, reuse: int, wanted: Standby | None = None
    ) -> None:
        self.owner = os.getpid()
        self._reuse = reuse
        self._needs_standby = wanted is not None
        self._changed = threading.Condition()
        self._closing = system.Flag()
        self._queue: deque[object] = deque()
        self._failures = 0
        self._last_error: str | None = None
        self._served = 0
        self._slots = [_Slot(planner, wanted) for _ in range(size)]
        self._threads = [system.Task(partial(self._keep_filled, slot)) for slot in self._slots]

    def _keep_filled(self, slot: _Slot) -> None:
        while True:
            with self._changed:
                if self._closing.is_set:
                    return
                planner = slot.planner
                slot.wake.clear()
            try:
                plan = planner()
                process = start_sandbox(plan.boot)
                with closing(process), cancellation.Scope(self._closing):
                    self._offer(slot, planner, Lease(plan, process.ready(slot.wake)))
            except Exception as error:
                if slot.planner != planner:
                    continue  # The boot was called off, since another kind is wanted.
                with self._changed:
                    slot.state, slot.handle = "booting", None
                    self._failures += 1
                    self._last_error = describe_failure(error)
                    self._changed.notify_all()
                delay = 0.05 * 2 ** min(self._failures, 10)
                system.readable(self._closing.fd, min(delay, _LONGEST_BACK_OFF))

    def _offer(self, slot: _Slot, planner: Planner, lease: Lease) -> None:
        """Return when this sandbox is used up, or should go unused."""
        handle = lease.handle
        # No program of an image's is run unasked.
        if not (self._start_standby(slot, lease) or self._queue or handle.boot.image):
            execute(lease, _WARM_UP, Captured())
        memory_when_new = handle.meter.memory_bytes()
        stubs = Stubs(handle)
        for uses_left in reversed(range(self._reuse)):
            if self._start_standby(slot, lease):
                memory_when_new = handle.meter.memory_bytes()
            with self._changed:
                self._failures = 0
                if slot.planner != planner:
                    return
                slot.state, slot.handle, slot.reusable = "ready", handle, False
                slot.wake.clear()
                self._changed.notify_all()
            waited = (slot.wake.fd, handle.sentry, self._closing.fd)
            system.poll(dict.fromkeys(waited, select.POLLIN), None)
            with self._changed:
                if slot.state == "busy":
                    handle.kill()  # The reserve is closing, or the sandbox is dead already.
                self._changed.wait_for(lambda: slot.state != "busy")
                slot.state, slot.handle = "booting", None
            if not (uses_left and slot.reusable and self._wipe(lease, memory_when_new)):
                return
            stubs.make_patient()

    def _start_standby(self, slot: _Slot, lease: Lease) -> bool:
        is_awaited = bool(self._queue) and self._reuse == 1
        try:
            return bool(slot.standby and slot.standby(lease, is_awaited))
        except SandboxError:
            if self._needs_standby:
                raise
            slot.standby = None  # The job will fail in the same way, and say why.
        return True

    def _wipe(self, lease: Lease, memory_when_new: int) -> bool:
        """Whether the sandbox is as good as new."""
        try:
            tasks.run_task(lease, ("wipe",), lambda reader: None)
        except SandboxError:
            return False
        # gVisor frees memory in its own time, and the next job would be charged for it.
        deadline = time.monotonic() + FREEING_SECONDS
        while lease.handle.meter.memory_bytes() > memory_when_new + _MEMORY_SLACK:
            if time.monotonic() > deadline or system.readable(self._closing.fd, 0.002):
                return False
        return True

    def borrow(
        self, planner: Planner, exits: ExitStack, wanted: Standby | None = None
    ) -> tuple[Plan, Handle]:
        """Wait for a sandbox that fits the plan. It goes back when `exits` closes."""
        ticket, asked_ns = object(), time.time_ns()
        with self._changed:
            if not self._served and not self._queue:
                # The first job shows which kind is wanted.
                for slot in self._slots:
                    slot.standby = wanted
                    if slot.planner != planner:
                        self._refill(slot, planner)
            self._queue.append(ticket)
            try:
                while True:
                    is_next = self._queue[0] is ticket
                    if is_next and (taken := self._choose(planner, exits, wanted, asked_ns)):
                        return taken
                    self._wait()
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()

    def _choose(
        self, planner: Planner, exits: ExitStack, wanted: Standby | None, asked_ns: int
    ) -> tuple[Plan, Handle] | None:
        ready = [slot for slot in self._slots if slot.state == "ready"]
        if not ready or self._closing.is_set:
            return None
        try:
            plan = planner()
        except SandboxError:
            for slot in ready:  # They are of no use, and must not pass for healthy.
                self._refill(slot, planner)
            raise
        for slot in ready:
            if slot.handle and _fits(slot.handle, plan, asked_ns):
                slot.state, slot.standby = "busy", wanted
                self._served += 1
                exits.callback(partial(self._give_back, slot, planner, exits))
                return plan, slot.handle
            if slot.planner == planner:
                self._refill(slot, planner)
        if not any(slot.state == "booting" and slot.planner == planner for slot in self._slots):
            ready[0].standby = wanted
            self._refill(ready[0], planner)
        return None

    def _give_back(self, slot: _Slot, planner: Planner, exits: ExitStack) -> None:
        with self._changed:
            slot.reusable = not exits.failed
            self._refill(slot, planner)

    def _refill(self, slot: _Slot, planner: Planner) -> None:
        slot.state, slot.planner = "booting", planner
        slot.wake.set()
        self._changed.notify_all()

    def _wait(self) -> None:
        cancel = cancellation.current()
        if self._closing.is_set or (cancel and cancel.is_set):
            raise LauncherError("the pool is closed; make a new one")
        if self._is_failing():
            raise LauncherError(f"the pool cannot boot sandboxes: {self._last_error}")
        self._changed.wait(0.05 if cancel else None)

    def _is_failing(self) -> bool:
        nothing_works = all(slot.state == "booting" for slot in self._slots)
        return nothing_works and self._failures >= _FAILURES_TO_SURFACE

    def wait_ready(self) -> None:
        with self._changed:
            while any(slot.state == "booting" for slot in self._slots):
                self._wait()

    def memory_bytes(self) -> int:
        with self._changed:
            booted = [slot.handle for slot in self._slots if slot.state != "booting"]
            return sum(handle.meter.memory_bytes() for handle in booted if handle)

    def health(self) -> dict[str, Any]:
        """Takes no lock, since a borrower may be planning under it."""
        states = [slot.state for slot in self._slots]
        return {
            "ok": not self._closing.is_set and not self._is_failing(),
            "size": len(states),
            **{state: states.count(state) for state in ("ready", "busy")},
            "booting": 0 if self._closing.is_set else states.count("booting"),
            "waiting": len(self._queue),
            "served": self._served,
            "boot_failures": self._failures,
            "last_error": self._last_error if self._failures else None,
            "closed": self._closing.is_set,
        }

    def close(self) -> None:
        if self.owner != os.getpid():
            return
        with self._changed:
            self._closing.set()
            for slot in self._slots:
                slot.wake.set()
            self._changed.notify_all()
        deadline = time.monotonic() + 30
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


class Ready(Source):
    def __init__(self, reserve: Reserve, planner: Planner, wanted: Standby | None = None) -> None:
        self._wanted = wanted
        self._reserve = reserve
        self._planner = planner

    def supply(self, exits: ExitStack) -> tuple[Plan, Callable[[], Handle]]:
        plan, handle = self._reserve.borrow(self._planner, exits, self._wanted)
        return plan, lambda: handle
