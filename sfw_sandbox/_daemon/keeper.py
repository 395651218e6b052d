"""The process that keeps one never-used sandbox booted for `--warm`.

A run that takes the sandbox watches its limits as if it were its own. When that run lets go, the
sandbox is destroyed and the next is booted.
"""

from __future__ import annotations

import os
import select
import time
from contextlib import closing, suppress
from functools import partial
from typing import Any

from .._engine import execute
from .._launch.handle import Handle
from .._launch.instance import RunscProcess
from .._launch.recipe import ingredients
from .._model.errors import SandboxError
from .._model.units import MIB
from .._store.registry import Registry
from .._sys import system
from .._wire.signals import signal
from . import client, detach
from .connection import PROTOCOL, Connection, Listener

IDLE_SECONDS = 300.0
MAX_SPARES = 4


class Keeper:
    def __init__(self, recipe: dict[str, Any]) -> None:
        self._recipe = recipe
        self._stopping = system.Flag()
        self._retired = False
        # Those who asked us to go are answered by our exit.
        self._waiting: list[Connection] = []

    def run(self, spare_id: str, directory: str) -> None:
        registry = Registry()
        fields = {"id": spare_id, "kind": "spare", "state": "running", "command": []}
        record = registry.claim(fields | {"directory": directory}, self._listen)
        if record is None:
            return
        try:
            with suppress(FileNotFoundError):  # One may go as we look.
                self._retire_surplus(registry)
            self._keep()
        finally:
            registry.delete(record)

    def _retire_surplus(self, registry: Registry) -> None:
        spares = sorted(registry.spares(), key=lambda spare: -os.path.getctime(spare.path))
        for surplus in spares[MAX_SPARES:]:
            system.Task(partial(client.retire, surplus))

    def stop(self) -> None:
        self._retired = True
        self._stopping.set()

    def _listen(self, directory: str) -> None:
        self._listener = Listener(directory)

    def _keep(self) -> None:
        runsc, plan = ingredients(self._recipe)
        while not self._retired and plan.is_current():
            with closing(RunscProcess(runsc, plan)) as instance:
                handle = instance.ready(self._stopping)
                if not system.readable(self._listener.fileno()):
                    execute.warm_up(handle)
                self._offer(handle)

    def _offer(self, handle: Handle) -> None:
        """Return when this sandbox has been used, or should go unused."""
        taker: Connection | None = None
        expiry = time.monotonic() + IDLE_SECONDS
        while taker or not self._retired:
            end = taker.fileno() if taker else handle.sentry
            waited = dict.fromkeys((end, self._listener.fileno(), self._stopping.fd), select.POLLIN)
            ready = system.poll(waited, None if taker else expiry - time.monotonic())
            if not ready or end in ready or self._stopping.is_set:
                self._retired |= taker is None
                break
            link = self._listener.accept()
            with suppress(OSError):
                taker = self._answer(link, handle, in_use=taker is not None) or taker
            if link is not taker and link not in self._waiting:
                link.close()
        if taker:
            taker.close()

    def _answer(self, link: Connection, handle: Handle, *, in_use: bool) -> Connection | None:
        if not system.readable(link.fileno(), 1):
            return None
        (protocol, verb, *arguments), _ = link.receive()
        if verb == "progress":
            link.send({"memory_mib": round(handle.meter.memory_bytes() / MIB, 1)})
        elif (protocol, verb, arguments) == (PROTOCOL, "take", [self._recipe]):
            if in_use:
                link.send({"busy": True})
                return None
            facts, descriptors = handle.pack()
            link.send(facts | {"plan": None}, descriptors)
            return link
        else:
            # Asked to go, or asked for something else, which means that this spare is stale.
            self._retired = True
            if not in_use:
                self._waiting.append(link)
        return None


def main() -> None:
    with detach.parent_connection() as starter:
        (spare_id, recipe, directory), _ = starter.receive()
    keeper = Keeper(recipe)
    signal.signal(signal.SIGTERM, lambda number, frame: keeper.stop())
    with suppress(SandboxError, OSError):
        keeper.run(spare_id, directory)
    os._exit(0)
