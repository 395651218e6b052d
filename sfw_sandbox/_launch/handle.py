"""A grip on a running sandbox: all that a job needs, and passable to another process."""

from __future__ import annotations

import _socket
import os
import select

from .._plan.plan import Plan
from .._sys import system
from .._wire import messages
from .._wire.signals import signal
from .meter import Meter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_PATIENCE = 10.0


class Handle:
    def __init__(
        self, sandbox_id: str, plan: Plan, channel: _socket.socket, sentry: int, meter: Meter
    ) -> None:
        self.id = sandbox_id
        self.plan = plan
        self.channel = channel
        self.sentry = sentry
        self.meter = meter
        self._open = True

    def request(self, message: bytes, descriptors: Sequence[int]) -> None:
        """Packets are atomic, so any number of threads and processes can share the channel."""
        if not system.poll({self.channel.fileno(): select.POLLOUT}, _PATIENCE):
            raise TimeoutError
        messages.send_packet(self.channel, message, descriptors)

    def is_alive(self) -> bool:
        return self._open and not system.readable(self.sentry)

    def kill(self) -> None:
        system.signal_pidfd(self.sentry, signal.SIGKILL)

    def freeze(self, frozen: bool) -> None:
        """While the sentry is stopped, nothing inside can make a system call or get memory."""
        system.signal_pidfd(self.sentry, signal.SIGSTOP if frozen else signal.SIGCONT)

    def pack(self) -> tuple[dict[str, Any], list[int]]:
        facts = {"id": self.id, "plan": self.plan.pack(), "runsc": self.meter.runsc}
        return facts, [self.channel.fileno(), self.sentry, *self.meter.memory_files]

    @classmethod
    def unpack(
        cls, facts: dict[str, Any], descriptors: list[int], plan: Plan | None = None
    ) -> Handle:
        channel, sentry, *memory_files = descriptors
        sock = _socket.socket(fileno=channel)
        sock.setblocking(True)
        meter = Meter(facts["runsc"], memory_files)
        return cls(facts["id"], plan or Plan.unpack(facts["plan"]), sock, sentry, meter)

    def close(self) -> None:
        if self._open:
            self._open = False
            self.channel.close()
            files, self.meter.memory_files = self.meter.memory_files, []
            for fd in (self.sentry, *files):
                os.close(fd)

    def __del__(self) -> None:
        self.close()
