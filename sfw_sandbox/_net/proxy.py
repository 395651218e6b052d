"""Accepting a bounded number of connections from inside, each on a thread of its own."""

import threading
from functools import partial

from .._config.result import Result
from .._config.types import Plain
from .._runsc.lease import Attachment, Ending, Lease
from .._runsc.plan import Plan
from .._sys import system
from .._wire import messages
from . import exchange
from .duplex import Duplex
from .findings import with_hosts
from .routes import Routes
from .tunnels import Tunnels

MAX_CONNECTIONS = 128


class Proxy(Attachment):
    """It listens on no port of the host, so nothing but this sandbox can use it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._acceptor: system.Task | None = None

    def start(self, lease: Lease) -> None:
        self._tunnels = Tunnels(lease.handle)
        self.routes = Routes(self._tunnels, self._plan)
        # Connections beyond these wait in the listener's queue, inside.
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._acceptor = system.Task(self._accept)

    def _accept(self) -> None:
        while self._room.acquire() and not self._tunnels.closing.is_set:
            try:
                accepted = self._tunnels.accept()
            except OSError:
                accepted = None  # Out of descriptors for the moment.
            if accepted:
                system.Task(partial(self._serve, *accepted), self._room.release)
            else:
                self._room.release()
                system.readable(self._tunnels.closing.fd, 0.1)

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
            self._tunnels.close()
            self._room.release()
            self._acceptor.join(1)
