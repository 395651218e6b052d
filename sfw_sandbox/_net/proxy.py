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
from .routes import Routes

MAX_CONNECTIONS = 128


class Proxy:
    """It listens on no port of the host, so nothing but this sandbox can use it."""

    def __init__(self, handle: Handle, plan: Plan) -> None:
        self._closing = system.Flag()
        self.routes = Routes(handle, plan, self._closing)
        # Connections beyond these wait in the listener's queue, inside.
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._acceptor = system.Task(self._accept)

    def _accept(self) -> None:
        while self._room.acquire() and not self._closing.is_set:
            try:
                client = self.routes.pipes_inside(messages.ACCEPT, None)
            except OSError:
                client = None  # Out of descriptors for the moment.
            if client:
                system.Task(partial(self._serve, client), self._room.release)
            else:
                self._room.release()
                system.readable(self._closing.fd, 0.1)

    def _serve(self, client: Duplex) -> None:
        with client:
            exchange.serve(client, self.routes)

    def after_job(self, result: Result, job: object) -> Result:
        return result._with_denials(self.routes.denied_since(0))

    def close(self) -> None:
        self._closing.set()
        self.routes.close()
        self._room.release()
        self._acceptor.join(1)
