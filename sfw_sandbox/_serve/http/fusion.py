"""SandboxFusion's `/run_code`, which trainers such as verl call."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ... import Result
from .. import untrusted
from ..encoding import Base64, Text
from .fusionjobs import job_for
from .replies import PatientReply, Refusal, json_reply
from .service import Service

_KILLED = -9
_EMPTY = {
    **{"message": "", "files": {}},
    **dict.fromkeys(("compile_result", "run_result", "executor_pod_name")),
}


def routes(service: Service) -> list[Route]:
    async def run(request: Request) -> Response:
        request.scope["visit"].is_graded = True
        try:
            job = job_for(await service.json(request))
        except Refusal as refusal:
            return _failure(refusal) if refusal.status == 503 else refusal.schema_reply()
        # The request's own timeouts bound the job, so no time of ours need count for its client.
        return PatientReply(answer(request, job), lambda: True)

    async def answer(request: Request, job: dict[str, Any]) -> Response:
        try:
            result = await service.run(request, job)
        except Refusal as refusal:
            return _failure(refusal)
        outcome = _outcome(result, job)
        request.scope["visit"].remark += f" {outcome['message']}"
        return json_reply(_EMPTY | outcome)

    async def ping(request: Request) -> Response:
        return json_reply("pong")

    return [Route("/run_code", run, methods=["POST"]), Route("/v1/ping", ping)]


def _failure(refusal: Refusal) -> Response:
    """verl tries again only after a 504."""
    fields = {"status": "SandboxError", "message": str(refusal)}
    return json_reply(_EMPTY | fields, 504 if refusal.status == 503 else 200, refusal.headers)


def _outcome(result: Result, job: dict[str, Any]) -> dict[str, Any]:
    compiled: Result | None = getattr(result, "compile", None)
    if compiled and not compiled.ok:
        said = untrusted.ceiling_met(compiled, job["compile_limits"], "--compile-timeout")
        steps = {"compile_result": _step(compiled, said)}
    else:
        said = untrusted.ceiling_met(result, job["limits"])
        steps = {"run_result": _step(result, said)}
        steps |= {"compile_result": _step(compiled, "")} if compiled else {}
    # The original fetches no directories.
    fetched, asked = result.files or {}, job["fetch"]
    files = {path: Base64(fetched[path]) for path in asked if path in fetched}
    return {"status": "Success" if result.ok else "Failed", "message": said, "files": files} | steps


def _step(result: Result, ceiling: str) -> dict[str, Any]:
    is_late = result.status in ("timeout", "cpu")
    codes = {"memory": _KILLED, "signaled": -(result.signal or 0)}
    # Most clients keep stderr, and drop the reply's message.
    said = ceiling or (result.message if result.status == "memory" else None)
    return {
        "status": "TimeLimitExceeded" if is_late else "Finished",
        "execution_time": result.wall_seconds,
        "return_code": None if is_late else codes.get(result.status, result.exit_code),
        "stdout": Text(result.stdout),
        "stderr": Text(result.stderr + (said or "").encode()),
    }
