"""RAGFlow's executor manager, without its static check of the source."""

import base64
from typing import Any, cast

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ... import CodeResult
from .. import untrusted
from ..encoding import Text
from .replies import RETRY_SOON, PatientReply, Refusal, field, json_reply
from .service import Service

_SECONDS = 10
_MOST_ARTIFACTS = 10
# As in the original, Python code is the module `main`, whose `main` may be anything callable.
_PYTHON_CALLER = "from main import main as _main\ndef main(**arguments): return _main(**arguments)"
_EMPTY = {
    **{"stdout": "", "stderr": "", "artifacts": []},
    **dict.fromkeys(("detail", "time_used_ms", "memory_used_kb", "result")),
    **dict.fromkeys(("resource_limit_type", "unauthorized_access_type", "runtime_error_type")),
}
# For each of our verdicts: the kind of limit, the exit code and stderr.
_LIMITS = {
    "timeout": ("time", -124, "Execution timeout"),
    "cpu": ("time", -124, "Execution timeout"),
    "memory": ("memory", -137, "Memory limit exceeded (killed by OOM)"),
}
# Other failures go by what stderr holds. The last row fits any.
_FAILURES = (
    (b"Permission denied", "unauthorized_access", {"unauthorized_access_type": "file_access"}),
    (
        b"Operation not permitted",
        "unauthorized_access",
        {"unauthorized_access_type": "disallowed_syscall"},
    ),
    (b"MemoryError", "resource_limit_exceeded", {"resource_limit_type": "memory"}),
    (b"", "program_error", {"runtime_error_type": "nonzero_exit"}),
)


def routes(service: Service) -> list[Route]:
    async def run(request: Request) -> Response:
        visit = request.scope["visit"]
        visit.is_graded = True
        try:
            job = _job(await service.json(request))
        except Refusal as refusal:
            return _failure(refusal) if refusal.status == 503 else refusal.schema_reply()
        job["limits"] = {"timeout": service.ceilings.chosen.get("timeout", _SECONDS)}
        job["limits"]["max_output"], job["on_max_output"] = None, "truncate"
        # Once the job runs, the client's own timeout is a limit that its user chose.
        return PatientReply(answer(request, job), lambda: not visit.has_turn)

    async def answer(request: Request, job: dict[str, Any]) -> Response:
        try:
            result = cast(CodeResult, await service.run(request, job))
        except Refusal as refusal:
            return _failure(refusal)
        return json_reply(
            _EMPTY | {"time_used_ms": result.wall_seconds * 1000} | _outcome(result, job)
        )

    async def health(request: Request) -> Response:
        if service.is_healthy:
            return json_reply({"status": "ok"})
        return json_reply({"status": "unavailable"}, 503, RETRY_SOON)

    return [Route("/run", run, methods=["POST"]), Route("/healthz", health), Route("/", health)]


def _job(body: dict[str, Any]) -> dict[str, Any]:
    language = field(body, "language", str, "python")
    if language not in ("python", "nodejs"):
        raise Refusal(400, "language must be python or nodejs")
    try:
        code = base64.b64decode(field(body, "code_b64", str, None), validate=True).decode()
    except ValueError:
        raise Refusal(400, "code_b64 must be UTF-8 text in base64") from None
    arguments = field(body, "arguments", dict, {})
    job = {"code": code, "lang": language, "args": arguments, "mode": "call"}
    if language == "python":
        job |= {"code": _PYTHON_CALLER, "files": {"main.py": code}}
    return job


def _failure(refusal: Refusal) -> Response:
    """In this protocol, even a full queue is a 200."""
    code, detail = (
        (-10, "no_available_container") if refusal.status == 503 else (-3, "internal_error")
    )
    fields = {"status": "program_runner_error", "exit_code": code, "detail": detail}
    return json_reply(_EMPTY | fields | {"stderr": str(refusal)}, headers=refusal.headers)


def _outcome(result: CodeResult, job: dict[str, Any]) -> dict[str, Any]:
    status = "memory" if result.exit_code == 137 else result.status
    if status in _LIMITS:
        kind, code, said = _LIMITS[status]
        fields = {"resource_limit_type": kind, "exit_code": code, "stderr": said}
        return {"status": "resource_limit_exceeded", **fields}
    # Our verdict "error" is for an artifact that was refused, which here is only skipped.
    has_succeeded = result.ok or status == "error"
    # Python code that has no main fails at the import, so here it has left by exit(0).
    if has_succeeded and (result.has_value or job["lang"] == "python"):
        return _success(result)
    said = "the code has no main, or main gave no value" if has_succeeded else result.message or ""
    status, cause = next((s, cause) for sign, s, cause in _FAILURES if sign in result.stderr)
    stderr = Text(result.stderr + said.encode(errors="replace"))
    code = 1 if has_succeeded else result.exit_code
    return {"status": status, "exit_code": code, "stderr": stderr, **cause}


def _success(result: CodeResult) -> dict[str, Any]:
    kept = [a for a in result.artifacts if a.size and "/" not in a.name and a.name[0] != "."]
    value = {"present": True, "value": result.value, "type": "json"}
    said = untrusted.ceiling_met(result, {}) if result.truncated else None
    return {
        "status": "success",
        "detail": said,
        "exit_code": 0,
        "stdout": Text(result.stdout),
        "stderr": Text(result.stderr),
        "result": value if result.has_value else None,
        "artifacts": [artifact.to_dict() for artifact in kept[:_MOST_ARTIFACTS]],
    }
