"""SandboxFusion's `/run_code`, which trainers such as verl call."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ... import Result
from ..encoding import Base64, Text
from .replies import Refusal, field, json_reply
from .service import Service

_LANGUAGES = ("python", "nodejs", "bash", "c", "cpp", "go", "rust", "java")
_SECONDS = 10
_LEAST_MEMORY_MIB = 64
_KILLED = -9
_EMPTY = {
    **{"message": "", "files": {}},
    **dict.fromkeys(("compile_result", "run_result", "executor_pod_name")),
}


def routes(service: Service) -> list[Route]:
    async def run(request: Request) -> Response:
        try:
            job = _job(await service.json(request))
        except Refusal as refusal:
            return refusal.schema_reply()
        try:
            result = await service.run(request, job)
        except Refusal as refusal:
            if refusal.status == 503:
                return refusal.reply()
            return json_reply(_EMPTY | {"status": "SandboxError", "message": str(refusal)})
        return json_reply(_EMPTY | _outcome(result))

    async def ping(request: Request) -> Response:
        return json_reply("pong")

    return [Route("/run_code", run, methods=["POST"]), Route("/v1/ping", ping)]


def _job(body: dict[str, Any]) -> dict[str, Any]:
    language = field(body, "language", str, None)
    if language not in _LANGUAGES:
        raise Refusal(400, f"language must be one of {', '.join(_LANGUAGES)}")
    limits = {"timeout": field(body, "run_timeout", int | float, _SECONDS)}
    if (memory := field(body, "memory_limit_MB", int, -1)) > 0:
        limits["total_memory_mib"] = max(memory, _LEAST_MEMORY_MIB)
    files = field(body, "files", dict, {})
    return {
        "code": field(body, "code", str, None),
        "lang": language,
        "mode": "script",
        "stdin": field(body, "stdin", str, ""),
        "files": {path: {"content_b64": text} for path, text in files.items() if text is not None},
        "fetch": field(body, "fetch_files", list, []),
        "limits": limits,
        "compile_limits": {"timeout": field(body, "compile_timeout", int | float, _SECONDS)},
    }


def _outcome(result: Result) -> dict[str, Any]:
    compiled: Result | None = getattr(result, "compile", None)
    ran = _step(result) if not compiled or compiled.ok else None
    return {
        "status": "Success" if ran and ran["return_code"] == 0 else "Failed",
        "compile_result": compiled and _step(compiled),
        "run_result": ran,
        "files": {path: Base64(content) for path, content in (result.files or {}).items()},
    }


def _step(result: Result) -> dict[str, Any]:
    is_late = result.status in ("timeout", "cpu")
    # "error" is for an artifact that was refused, which this protocol does not have.
    codes = {"memory": _KILLED, "output": _KILLED, "error": 0, "signaled": -(result.signal or 0)}
    said = result.message if result.status in ("memory", "output") else None
    return {
        "status": "TimeLimitExceeded" if is_late else "Finished",
        "execution_time": result.wall_seconds,
        "return_code": None if is_late else codes.get(result.status, result.exit_code),
        "stdout": Text(result.stdout),
        "stderr": Text(result.stderr + (said or "").encode()),
    }
