"""Our own routes."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .. import untrusted
from .replies import RETRY_SOON, Refusal, json_reply
from .service import Service


def routes(service: Service) -> list[Route]:
    description = Path(__file__).with_name("openapi.json").read_bytes()

    async def run(request: Request) -> Response:
        job = {}
        try:
            job = await service.json(request)
            result = await service.run(request, job)
        except Refusal as refusal:
            return refusal.reply(id=job.get("id"))
        return json_reply(untrusted.told(result) | {"id": job.get("id"), "line": 1})

    async def health(request: Request) -> Response:
        if service.is_healthy:
            return json_reply({"ok": True})
        return json_reply({"ok": False}, 503, RETRY_SOON)

    async def describe(request: Request) -> Response:
        return Response(description, media_type="application/json")

    return [
        Route("/v1/jobs", run, methods=["POST"]),
        Route("/healthz", health),
        Route("/openapi.json", describe),
    ]
