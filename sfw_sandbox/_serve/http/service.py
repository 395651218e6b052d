"""From a request's body to a job's result, within the server's bounds."""

import asyncio
import math
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request

from ... import CodeResult, LauncherError, Result, SandboxError, aio
from ..._sys import host
from .. import requests, untrusted
from .replies import Refusal

# For a request to arrive, and for a client to take more of its reply.
PATIENCE = 30.0
# Of the bodies and outputs of all requests together.
_MOST_HELD = max(512, host.memory_mib() // 16) << 20
# Parsing more than this would hold up other requests.
_QUICK_TO_PARSE = 1 << 16
_USUAL_QUEUE = 128
# A test's input can be tens of megabytes, and the originals take any.
_USUAL_BODY, _GRADED_BODY = 32 << 20, 150 << 20
_BUSY = "the server is busy; try again shortly"
_STOPPING = "the server is stopping; try again shortly"


@dataclass
class Bounds:
    jobs: int
    queue: int | None
    body: int | None


@dataclass
class Visit:
    """One request, as the gate keeps it in the scope."""

    held: int = 0
    remark: str = ""
    # Its client would take "try again" for the code's own failure, so it waits where others leave.
    is_graded: bool = False
    has_turn: bool = False


class Service:
    def __init__(
        self,
        pool: aio.Pool,
        settings: requests.Settings,
        ceilings: untrusted.Ceilings,
        bounds: Bounds,
    ) -> None:
        self.ceilings = ceilings
        self.is_stopping = False
        self._pool = pool
        self._settings = settings
        self._bounds = bounds
        self._turns = asyncio.Semaphore(bounds.jobs)
        self._admitted = 0
        self._held = 0
        # The tasks that wait for a turn, and are to be refused if we stop.
        self._refusable: set[asyncio.Task[Any] | None] = set()

    @property
    def is_healthy(self) -> bool:
        return bool(self._pool.health()["ok"]) and not self.is_stopping

    def stop(self) -> None:
        self.is_stopping = True
        for waiting in filter(None, self._refusable):
            waiting.cancel()

    def _hold(self, request: Request, size: int) -> None:
        request.scope["visit"].held += size
        self._held += size

    def release(self, visit: Visit) -> None:
        self._held -= visit.held

    def _check_room(self, visit: Visit) -> None:
        if self.is_stopping:
            raise Refusal(503, _STOPPING)
        usual = math.inf if visit.is_graded else _USUAL_QUEUE
        queue = usual if self._bounds.queue is None else self._bounds.queue
        if self._admitted >= self._bounds.jobs + queue:
            raise Refusal(503, _BUSY)

    async def body(self, request: Request, most: int | None = None) -> bytes:
        """All of it, before the job takes a place in the queue."""
        usual = _GRADED_BODY if request.scope["visit"].is_graded else _USUAL_BODY
        most = most or self._bounds.body or usual
        too_large = Refusal(413, f"the body is over {most} bytes; send less")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        self._check_room(request.scope["visit"])

        async def read() -> bytes:
            data = bytearray()
            async for chunk in request.stream():
                data += chunk
                self._hold(request, len(chunk))
                if len(data) > most:
                    raise too_large
                if self._held > max(_MOST_HELD, most):
                    raise Refusal(503, _BUSY)
            return bytes(data)

        try:
            return await asyncio.wait_for(read(), PATIENCE)
        except asyncio.TimeoutError:
            raise Refusal(408, f"the body took over {PATIENCE:g} s; send it sooner") from None

    async def json(self, request: Request) -> dict[str, Any]:
        data = await self.body(request)
        try:
            if len(data) > _QUICK_TO_PARSE:
                return await asyncio.to_thread(requests.parse, data)
            return requests.parse(data)
        except SandboxError as error:
            raise Refusal(400, str(error)) from None

    async def run(self, request: Request, job: dict[str, Any]) -> Result:
        """Run a batch line. Raises `ClientDisconnect`, once the job has gone, if the client has."""
        visit = request.scope["visit"]
        self._check_room(visit)
        self._admitted += 1
        try:
            job = self.ceilings.applied_to(requests.checked(job), is_graded=visit.is_graded)
            result = await _while_connected(request, self._in_turn(request, job))
        except LauncherError as error:
            visit.remark = str(error)
            status = 500 if self.is_healthy else 503
            raise Refusal(status, "the sandbox failed; the server's log has the cause") from None
        except SandboxError as error:
            raise Refusal(400, str(error)) from None
        finally:
            self._admitted -= 1
        visit.remark = f"{result.status} {result.exit_code}"
        return result

    async def _in_turn(self, request: Request, job: dict[str, Any]) -> Result:
        visit = request.scope["visit"]
        await self._take_turn(visit)
        try:
            await self._room_for_output(visit)
            result: Result = await requests.run(self._pool, self._settings, job)
            self._hold(request, _size_of(result))
            return result
        finally:
            self._turns.release()

    async def _room_for_output(self, visit: Visit) -> None:
        """Room comes back as other clients take their replies."""
        deadline = time.monotonic() + PATIENCE * visit.is_graded
        while self._held - visit.held > _MOST_HELD:
            if time.monotonic() >= deadline:
                raise Refusal(503, _BUSY)
            await asyncio.sleep(0.1)

    async def _take_turn(self, visit: Visit) -> None:
        if not visit.is_graded:
            if self.is_stopping:
                raise Refusal(503, _STOPPING)
            self._refusable.add(asyncio.current_task())
        try:
            visit.has_turn = await self._turns.acquire()
        except asyncio.CancelledError:
            if self.is_stopping:
                raise Refusal(503, _STOPPING) from None
            raise
        finally:
            self._refusable.discard(asyncio.current_task())


def _size_of(result: Result) -> int:
    parts = [result.stdout, result.stderr, *(result.files or {}).values()]
    if isinstance(result, CodeResult):
        parts += [repr(result.value), *(artifact.content for artifact in result.artifacts)]
    return sum(map(len, parts))


async def _while_connected(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.create_task(work), asyncio.create_task(watch())
    try:
        await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()
