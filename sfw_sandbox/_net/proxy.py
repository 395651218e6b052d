"""Accepting a bounded number of connections from inside, each on a thread of its own."""

import threading
from functools import partial

from .._launch.handle import Handle
from .._model.result import Result
from .._plan.plan import Plan
from .._sys import system
from .._wire import messages
from . import exchange
from .duplex import Duplex
from .findings import with_hosts
from .inside import Inside
from .routes import Routes

MAX_CONNECTIONS = 128


class Proxy:
    """It listens on no port of the host, so nothing but this sandbox can use it."""

    def __init__(self, handle: Handle, plan: Plan) -> None:
        self._plan = plan
        self._inside = Inside(handle)
        self.routes = Routes(self._inside, plan)
        # Connections beyond these wait in the listener's queue, inside.
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._acceptor = system.Task(self._accept)

    def _accept(self) -> None:
        while self._room.acquire() and not self._inside.closing.is_set:
            try:
                accepted = self._inside.accept()
            except OSError:
                accepted = None  # Out of descriptors for the moment.
            if accepted:
                system.Task(partial(self._serve, *accepted), self._room.release)
            else:
                self._room.release()
                system.readable(self._inside.closing.fd, 0.1)

    def _serve(self, client: Duplex, kind: bytes) -> None:
        with client:
            if kind == messages.JOINED:
                exchange.serve(client, self.routes)
            else:
                exchange.serve_direct(client, kind, self.routes)

    def after_job(self, result: Result, job: object) -> Result:
        denied, contacted = self.routes.denied.since(0), self.routes.contacted.since(0)
        return with_hosts(result, self._plan, denied, contacted)

    def close(self) -> None:
        self._inside.close()
        self._room.release()
        self._acceptor.join(1)
