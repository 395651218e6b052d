"""Running the HTTP server until it is told to stop."""

import asyncio
import fcntl
import select
import signal
import sys
import termios
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn
from starlette.routing import Mount, Router
from uvicorn.protocols.http.h11_impl import H11Protocol

from ... import Config, aio
from .. import requests, untrusted
from . import fusion, jobs, playground, ragflow
from .gate import Gate
from .listening import Listener
from .service import PATIENCE, Bounds, Service

_MOST_CONNECTIONS = 2048
_DIALECTS = {"/playground": playground, "/ragflow": ragflow, "/fusion": fusion}


def application(service: Service) -> Router:
    mounts = [Mount(prefix, routes=each.routes(service)) for prefix, each in _DIALECTS.items()]
    return Router([*jobs.routes(service), *mounts], redirect_slashes=False)


class _ImpatientProtocol(H11Protocol):
    """uvicorn itself would wait for ever on a client's headers, or for it to take its reply."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._idle_since = self.loop.time()
        self._unsent = 0
        self._timer = self.loop.call_later(1, self._check)
        if len(self.connections) > _MOST_CONNECTIONS:
            transport.abort()

    def _check(self) -> None:
        fd = self.transport.get_extra_info("socket").fileno()
        in_kernel = int.from_bytes(fcntl.ioctl(fd, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
        unsent = self.transport.get_write_buffer_size() + in_kernel
        is_ours_to_answer = self.cycle and not self.cycle.response_complete and not unsent
        if is_ours_to_answer or unsent != self._unsent:
            self._idle_since, self._unsent = self.loop.time(), unsent
        self._timer = self.loop.call_later(1, self._check)
        # After a second request on one connection, uvicorn stops reading and would miss its end.
        hang_up = select.poll()
        hang_up.register(fd, select.POLLRDHUP)
        if hang_up.poll(0) or self.loop.time() > self._idle_since + PATIENCE:
            self.transport.abort()

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)


class _Server(uvicorn.Server):
    def __init__(self, gate: Gate, service: Service, on_ready: Callable[[], None]) -> None:
        config = uvicorn.Config(
            gate,
            http=_ImpatientProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        super().__init__(config)
        self._service = service
        self._on_ready = on_ready

    async def main_loop(self) -> None:
        # uvicorn takes only INT and TERM. Under nohup, HUP stays ignored.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self.handle_exit)
        self._on_ready()
        await super().main_loop()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Running jobs may finish, until a second signal."""
        if sig == signal.SIGHUP and self.should_exit:
            return  # A terminal that closes sends one, and its shell another.
        self.force_exit = self.should_exit
        self.should_exit, loop = True, asyncio.get_running_loop()
        loop.call_soon_threadsafe(self._service.stop)
        if self.force_exit:
            for connection in list(self.server_state.connections):
                loop.call_soon_threadsafe(connection.transport.abort)


async def serve(
    listener: Listener,
    config: Config,
    settings: requests.Settings,
    bounds: Bounds,
    reuse: int,
    token: str | None,
    log: Callable[[str], None],
    on_ready: Callable[[], None],
) -> None:
    ceilings = untrusted.Ceilings(config, settings, bounds.jobs)
    size = requests.sandboxes_for(bounds.jobs, reuse)
    async with aio.Pool(ceilings.config, size, reuse=reuse, **settings.for_pool) as pool:
        await pool.wait_ready()
        service = Service(pool, settings, ceilings, bounds)
        gate = Gate(application(service), service, token, log, is_loopback=listener.is_loopback)
        await _Server(gate, service, on_ready).serve([listener.socket])
