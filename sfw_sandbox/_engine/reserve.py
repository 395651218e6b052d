"""The inside of a pool: slots that each keep one sandbox booted, and the queue for them."""

from __future__ import annotations

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .._model.errors import SandboxError, describe_failure
from .._sys import system
from . import cancellation, execute, tasks
from .sources import Machine

_FAILURES_TO_SURFACE = 3
_LONGEST_BACK_OFF = 10.0
_FREEING_SECONDS = 0.25
# gVisor's own heap grows by this much over many small jobs.
_MEMORY_SLACK = 16 << 20


class _Slot:
    def __init__(self) -> None:
        self.state = "booting"  # Then "ready", "busy", and "booting" again.
        self.for_code = False
        self.machine: Machine | None = None
        self.reusable = False
        self.wake = system.Flag()


class Slots:
    """Sandboxes come in two kinds, since commands see the caller's directory and snippets do not.

    A slot boots the kind that it was last asked for.
    """

    def __init__(self, boot: Callable[[bool], Machine], size: int, reuse: int) -> None:
        self.owner = os.getpid()
        self._boot = boot
        self._reuse = reuse
        self._changed = threading.Condition()
        self._closing = system.Flag()
        self._queue: deque[object] = deque()
        self._failures = 0
        self._last_error: str | None = None
        self._served = 0
        self._slots = [_Slot() for _ in range(size)]
        self._keepers = [system.Task(partial(self._keep, slot)) for slot in self._slots]

    def _keep(self, slot: _Slot) -> None:
        cancellation.watch(self._closing)
        while not self._closing.is_set:
            try:
                kind = slot.for_code
                with self._boot(kind) as machine:
                    machine.ready()
                    self._serve(slot, machine, kind)
            except Exception as error:
                with self._changed:
                    slot.state, slot.machine = "booting", None
                    self._failures += 1
                    self._last_error = describe_failure(error)
                    self._changed.notify_all()
                delay = 0.05 * 2 ** min(self._failures, 10)
                system.readable(self._closing.fd, min(delay, _LONGEST_BACK_OFF))

    def _serve(self, slot: _Slot, machine: Machine, kind: bool) -> None:
        handle = machine.ready()
        if not self._queue:
            execute.warm_up(handle)
        memory_when_new = handle.meter.memory_bytes()
        for uses_left in reversed(range(self._reuse)):
            with self._changed:
                self._failures = 0
                if slot.for_code != kind:
                    return
                slot.state, slot.machine, slot.reusable = "ready", machine, False
                slot.wake.clear()
                self._changed.notify_all()
            waited = (slot.wake.fd, handle.sentry, self._closing.fd)
            system.poll(dict.fromkeys(waited, select.POLLIN), None)
            with self._changed:
                if slot.state == "busy":
                    handle.kill()  # The pool is closing, or it is dead already.
                self._changed.wait_for(lambda: slot.state != "busy")
                slot.state, slot.machine = "booting", None
            if not (uses_left and slot.reusable and handle.is_alive()):
                return
            try:
                tasks.run_task(handle, ("wipe",), lambda reader: None, alone=True)
            except SandboxError:
                return
            if not self._memory_returns(machine, memory_when_new):
                return

    def _memory_returns(self, machine: Machine, when_new: int) -> bool:
        """gVisor frees memory in its own time, and the next job would be charged for it."""
        meter, deadline = machine.ready().meter, time.monotonic() + _FREEING_SECONDS
        while meter.memory_bytes() > when_new + _MEMORY_SLACK:
            if time.monotonic() > deadline or system.readable(self._closing.fd, 0.002):
                return False
        return True

    @contextmanager
    def borrow(self, for_code: bool) -> Iterator[Machine]:
        slot, machine = self._take(for_code)
        reusable = False
        try:
            yield machine
            reusable = True
        finally:
            with self._changed:
                self._retire(slot, for_code)
                slot.reusable = reusable

    def _take(self, for_code: bool) -> tuple[_Slot, Machine]:
        ticket = object()
        with self._changed:
            if not self._served and not self._queue:
                # The first job shows which kind is wanted.
                for slot in self._slots:
                    if slot.for_code != for_code:
                        self._retire(slot, for_code)
            self._queue.append(ticket)
            try:
                while True:
                    if self._queue[0] is ticket and (taken := self._choose(for_code)):
                        return taken
                    self._wait()
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()

    def _choose(self, for_code: bool) -> tuple[_Slot, Machine] | None:
        ready = [
            (slot, slot.machine) for slot in self._slots if slot.state == "ready" and slot.machine
        ]
        for slot, machine in ready if not self._closing.is_set else ():
            if slot.for_code == for_code:
                if machine.plan.is_current() and machine.ready().is_alive():
                    slot.state = "busy"
                    self._served += 1
                    return slot, machine
                self._retire(slot, for_code)
        coming = any(slot.state == "booting" and slot.for_code == for_code for slot in self._slots)
        if ready and not coming:
            self._retire(ready[0][0], for_code)
        return None

    def _retire(self, slot: _Slot, for_code: bool) -> None:
        slot.state, slot.for_code = "booting", for_code
        slot.wake.set()
        self._changed.notify_all()

    def _wait(self) -> None:
        cancel = cancellation.current()
        if self._closing.is_set or (cancel and cancel.is_set):
            raise SandboxError("the pool is closed; make a new one")
        if self._is_failing():
            raise SandboxError(f"the pool cannot boot sandboxes: {self._last_error}")
        self._changed.wait(0.05 if cancel else None)

    def _is_failing(self) -> bool:
        nothing_works = all(slot.state == "booting" for slot in self._slots)
        return nothing_works and self._failures >= _FAILURES_TO_SURFACE

    def wait_ready(self) -> None:
        with self._changed:
            while any(slot.state == "booting" for slot in self._slots):
                self._wait()

    def health(self) -> dict[str, Any]:
        with self._changed:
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
            self._changed.notify_all()
        deadline = time.monotonic() + 30
        for keeper in self._keepers:
            keeper.join(max(0, deadline - time.monotonic()))
