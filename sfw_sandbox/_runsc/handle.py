"""A grip on a running sandbox: all that a job needs, and passable to another process."""

from __future__ import annotations

import os
import select
import time

from .._fs import state
from .._sys import files, host, system
from .._sys.cpython import sockets
from .._sys.files import remove
from .._wire import messages
from .._wire.signals import signal
from .meter import Meter
from .plan import BootSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Protocol

    from .._config.types import Plain
    from .._fs.masks import Mask
    from .plan import Plan

    class Masks(Protocol):
        """See maskwatch.py."""

        masks: dict[str, Mask]

        def catch_up(self) -> None: ...

    class Sink(Protocol):
        """It takes the events of a trace."""

        def catch_up(self) -> float: ...
        def report(self, since: float, plan: Plan) -> Plain: ...
        def close(self) -> None: ...

    class Standby(Protocol):
        """A process that waits in a pool's sandbox for a later job."""

        def is_current(self, asked_ns: int) -> bool: ...
        def dismiss(self, plan: Plan, handle: Handle) -> None: ...


_PATIENCE = 10.0


class Handle:
    def __init__(
        self, sandbox_id: str, boot: BootSpec, channel: sockets.socket, sentry: int, meter: Meter
    ) -> None:
        self.id = sandbox_id
        self.boot = boot
        self.channel = channel
        self.sentry = sentry
        self.meter = meter
        # These two are only in the process that booted it.
        self.sink: Sink | None = None
        self.masks: Masks | None = None
        # While either is readable, the host may have uncovered a secret. See maskwatch.py.
        self.gate: list[int] = []
        self._open = True
        self.standby: Standby | None = None

    def request(self, message: bytes, descriptors: Sequence[int]) -> None:
        """Packets are atomic, so any number of threads and processes can share the channel."""
        if not system.poll({self.channel.fileno(): select.POLLOUT}, _PATIENCE):
            raise TimeoutError
        messages.send_packet(self.channel, message, descriptors)

    def is_alive(self) -> bool:
        return self._open and not system.readable(self.sentry)

    def all_masks(self) -> dict[str, Mask]:
        """By the path on the host, as far as this process knows."""
        return dict(self.masks.masks) if self.masks else {m.hides: m for m in self.boot.masks()}

    def masks_in_force(self) -> list[Mask]:
        """One for each thing that is kept out."""
        return [mask for mask in self.all_masks().values() if mask.keeps_out]

    def catch_up(self) -> None:
        """Hide all that the host has brought so far, if this process is the one to."""
        if self.masks:
            self.masks.catch_up()

    def signal(self, number: int) -> None:
        """While the sentry is stopped, nothing inside can make a system call or get memory."""
        system.signal_pidfd(self.sentry, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)

    def _note(self, name: str) -> str:
        """A file in the bundle, by which the processes that share this sandbox tell each other."""
        return f"{state.path()}/live/{self.id}/{name}"

    def suspend(self) -> None:
        self._write_note("suspended", "")
        self.signal(signal.SIGSTOP)

    def resume(self) -> None:
        remove(self._note("suspended"))
        self.catch_up()
        self.signal(signal.SIGCONT)

    def thaw_unless_suspended(self) -> None:
        if not os.path.exists(self._note("suspended")):
            self.signal(signal.SIGCONT)

    def abort(self, reason: str) -> None:
        """End all that runs inside. With copy-on-write the worker stays, to save the changes."""
        self._write_note("aborted", reason)
        if self.boot.workspace:
            self.request(messages.END_JOBS, [])
        else:
            self.kill()

    def lets_out(self) -> bool:
        """Whether what has come from inside so far may go on. This waits until that is known."""
        # In this order, since the watcher sets the second before it empties the first.
        while any(map(system.readable, self.gate)):
            if self.reason_for_abort() or not self.is_alive():
                return False
            time.sleep(0.0005)
        return True

    def reason_for_abort(self) -> str:
        return host.read_text(self._note("aborted"))

    def _write_note(self, name: str, text: str) -> None:
        try:
            files.write_new(self._note(name), os.fsencode(text))
        except OSError:
            return  # The first one stands, and a full disk must not keep us from acting.

    def descriptors(self) -> list[int]:
        """What another process needs, beside the id and runsc's pid."""
        return [self.channel.fileno(), self.sentry, *self.gate, *self.meter.memory_files]

    @classmethod
    def received(
        cls, sandbox_id: str, runsc: int, descriptors: list[int], boot: BootSpec
    ) -> Handle:
        channel, sentry, *rest = descriptors
        gate_size = 2 * boot.guards.hiding.is_watched
        sock = sockets.socket(fileno=channel)
        sock.setblocking(True)
        handle = cls(sandbox_id, boot, sock, sentry, Meter(runsc, rest[gate_size:]))
        handle.gate = rest[:gate_size]
        return handle

    def close(self) -> None:
        if self._open:
            self._open = False
            self.channel.close()
            gate = [] if self.masks else self.gate  # The watcher closes its own.
            memory_files, self.meter.memory_files = self.meter.memory_files, []
            self.masks, self.gate = None, []
            for fd in (self.sentry, *gate, *memory_files):
                os.close(fd)

    def __del__(self) -> None:
        self.close()
