"""Accepting a bounded number of connections from inside, each on a thread of its own."""

import threading
from functools import partial

from .._engine.container import Attachment, Container, Ending
from .._model.result import Result
from .._model.types import Plain
from .._plan.plan import Plan
from .._sys import system
from .._wire import messages
from . import exchange
from .duplex import Duplex
from .findings import with_hosts
from .inside import Inside
from .routes import Routes

MAX_CONNECTIONS = 128


class Proxy(Attachment):
    """It listens on no port of the host, so nothing but this sandbox can use it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._acceptor: system.Task | None = None

    def start(self, container: Container) -> None:
        self._inside = Inside(container.handle)
        self.routes = Routes(self._inside, self._plan)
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

    def status(self, since: float) -> Plain:
        places = {"denied_hosts": self.routes.denied, "contacted_hosts": self.routes.contacted}
        return {name: places[name].since(since) for name in places if self._plan.allow_net}

    def finish(self, result: Result, ending: Ending) -> Result:
        return with_hosts(result, self._plan, self.status(0))

    def close(self, *, failed: bool) -> None:
        if self._acceptor:
            self._inside.close()
            self._room.release()
            self._acceptor.join(1)
