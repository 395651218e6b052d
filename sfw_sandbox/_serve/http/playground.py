"""The back end of the Go playground: a binary in, and its output out."""

import os
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from ... import Result
from ..encoding import Base64
from .replies import Refusal, json_reply
from .service import Service

_LARGEST_BINARY = 100 << 20
_LIMITS = {"timeout": 4.5, "total_memory_mib": 100}
_OUTER_SECONDS = 5
_TIMEOUT = "timeout running program"
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def routes(service: Service) -> list[Route]:
    async def run(request: Request) -> Response:
        if request.method != "POST":
            return PlainTextResponse("expected a POST\n", 400)
        words = [os.fsdecode(value) for name, value in request.headers.raw if name == b"x-argument"]
        try:
            binary = {"content": await service.body(request, _LARGEST_BINARY), "executable": True}
            job = {"argv": ["./play", *words], "files": {"play": binary}, "limits": _LIMITS}
            result = await service.run(request, job | {"on_max_output": "stop"})
        except Refusal as refusal:
            return PlainTextResponse(f"{refusal}\n", refusal.status, refusal.headers)
        return json_reply(_reply(result))

    async def health(request: Request) -> Response:
        if service.is_healthy:
            return PlainTextResponse("OK\n")
        return PlainTextResponse("health check failure: no sandbox can be started\n", 500)

    async def greet(request: Request) -> Response:
        return PlainTextResponse("Hi from sandbox\n")

    return [
        Route("/run", run, methods=_METHODS),
        Route("/health", health),
        Route("/healthz", health),
        Route("/", greet),
    ]


def _reply(result: Result) -> dict[str, Any]:
    if result.status == "output" or result.wall_seconds >= _OUTER_SECONDS:
        error = "Output too large" if result.status == "output" else _TIMEOUT
        return {"error": error, "exitCode": 0, "stdout": None, "stderr": None}
    stderr = result.stderr + (f"{_TIMEOUT}\n".encode() if result.status == "timeout" else b"")
    return {
        # Go gives -1 for a signal, which the original exits with.
        "exitCode": {"timeout": 1, "signaled": 255}.get(result.status, result.exit_code),
        "stdout": Base64(result.stdout) if result.stdout else None,
        "stderr": Base64(stderr) if stderr else None,
    }
