"""The process that keeps one never-used sandbox booted for `--warm`: a reserve of one, on loan.

A run that takes the sandbox watches its limits as if it were its own. When that run lets go, the
sandbox is destroyed and the next is booted.
"""

import os
import signal
import threading
import time
from contextlib import closing, suppress
from functools import partial

from .._config.errors import SandboxError
from .._config.units import MIB
from .._config.value import pack, unpack
from .._job.reserve import Reserve
from .._runsc.plan import BootSpec, Plan
from .._store.connection import Connection
from .._store.registry import Registry
from .._store.server import Server
from .._sys import system
from .._sys.system import ExitStack
from . import client, detach
from .messages import Request

IDLE_SECONDS = 300.0
MAX_SPARES = 4
# For a run that follows the last so closely that we have not yet seen that one let go.
_HANDOVER_SECONDS = 0.02


class Keeper:
    def __init__(self, boot: BootSpec) -> None:
        self._plan = Plan(boot)
        self._plain_boot = pack(boot)  # Comparing these spares each run the unpacking.
        self._retiring = system.Flag()
        self._on_loan = threading.Lock()
        self._last_use = time.monotonic()

    def run(self, spare_id: str, directory: str) -> None:
        registry, server = Registry(), Server(self._answer)
        record = registry.claim(
            {
                "id": spare_id,
                "kind": "spare",
                "state": "running",
                "command": [],
                "directory": directory,
            },
            server.listen,
        )
        if record is None:
            return
        try:
            with closing(Reserve(self._current_plan, 1, 1)) as self._reserve:
                server.start()
                with suppress(FileNotFoundError):  # One may go as we look.
                    spares = sorted(registry.spares(), key=lambda s: -os.path.getctime(s.path))
                    for surplus in spares[MAX_SPARES:]:
                        system.Task(partial(client.retire, surplus))
                self._wait_until_unwanted()
        finally:
            registry.delete(record)

    def _current_plan(self) -> Plan:
        """Only a caller can plan again, since we have neither its variables nor its directory."""
        if not self._plan.boot.is_current():
            self._retiring.set()
            raise SandboxError("the spare is out of date")
        return self._plan

    def _wait_until_unwanted(self) -> None:
        while True:
            system.readable(self._retiring.fd, self._last_use + IDLE_SECONDS - time.monotonic())
            self._on_loan.acquire()
            if self._retiring.is_set or time.monotonic() >= self._last_use + IDLE_SECONDS:
                return
            self._on_loan.release()

    def _answer(self, request: Request, connection: Connection, build: int) -> None:
        if request[0] == "progress":
            connection.reply({"memory_mib": round(self._reserve.memory_bytes() / MIB, 1)})
        elif request[0] == "take" and request[1] == self._plain_boot:
            self._lend(connection)
        else:
            # Asked to go, or asked for another sandbox, which means that ours is out of date.
            is_idle = not self._on_loan.locked()
            self._retiring.set()
            if is_idle:
                connection.wait_for_end()  # Our exit is the answer, and frees the id.

    def _lend(self, connection: Connection) -> None:
        if not self._on_loan.acquire(timeout=_HANDOVER_SECONDS):
            connection.reply({"busy": True})
            return
        exits = ExitStack()
        exits.callback(self._on_loan.release)
        try:
            _, handle = self._reserve.borrow(self._current_plan, exits)
            connection.reply({"id": handle.id, "runsc": handle.meter.runsc}, handle.descriptors())
            connection.wait_for_end()
        except SandboxError:
            self._retiring.set()
        finally:
            self._last_use = time.monotonic()
            exits.close()


def main() -> None:
    with detach.parent_connection() as starter:
        (spare_id, boot, directory), _ = starter.receive()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(SandboxError, OSError, KeyboardInterrupt):
        Keeper(unpack(boot)).run(spare_id, directory)
    os._exit(0)
