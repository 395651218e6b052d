"""One line of a batch: from its JSON, through a pool, to the JSON of its result."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from .. import ArtifactRules, Pool
from .._code import languages
from .._config import text
from .._config.errors import SandboxError
from .._config.limits import LARGEST_POOL
from .._config.result import failed
from .._config.value import Value
from . import encoding

FIELDS: dict[str, Any] = {
    "id": object,
    "argv": list,
    "code": str,
    "lang": (str, languages.Language),
    "args": object,
    "stdin": str,
    "stdin_b64": str,
    "env": dict,
    "timeout": (int, float, str),
    "files": (dict, list),
    "limits": dict,
    "fetch": list,
    "on_max_output": str,
    "mode": str,
    "compile_limits": dict,
}
_FILE_FIELDS = {"path", "content", "content_b64", "executable"}
_FOR_CODE = {"lang", "args", "mode", "compile_limits"}
# In place of a name, a dialect may give a row that says how its original runs code.
Language = languages.Language
_JSON_NAMES = {list: "a list", str: "a string", FIELDS["lang"]: "a string", dict: "an object"}


class Settings(Value):
    """What all of a batch's snippets share."""

    python: str
    node: str
    artifacts: ArtifactRules
    preload: Sequence[str] = ()
    mode: str = "auto"
    compile_limits: Mapping[str, Any] = {}

    @property
    def for_pool(self) -> dict[str, Any]:
        return {"interpreters": [self.node], "python": self.python, "preload": self.preload}


def sandboxes_for(jobs: int, reuse: int) -> int:
    """A boot spends a fifth of its time waiting, so one more keeps the cores busy."""
    return min(jobs + (reuse == 1), LARGEST_POOL)


def answer(pool: Pool, settings: Settings, number: int, line: bytes) -> dict[str, Any]:
    job_id = None
    try:
        job = parse(line)
        job_id = job.get("id")
        result = run(pool, settings, checked(job))
    except SandboxError as error:
        return failure(number, str(error), job_id)
    return encoding.with_output(result) | {"id": job_id, "line": number}


def failure(number: int, reason: str, job_id: object = None) -> dict[str, Any]:
    result = failed(f"line {number}: {reason}")
    return encoding.with_output(result) | {"id": job_id, "line": number}


def id_of(line: bytes) -> object:
    try:
        return parse(line).get("id")
    except SandboxError:
        return None


def parse(line: bytes) -> dict[str, Any]:
    try:
        decoded = text.decode(line)
    except ValueError as error:
        raise SandboxError(str(error)) from None
    try:
        job = text.parse_json(decoded)
    except ValueError as error:
        raise SandboxError(f"it is not JSON ({error}); write one object a line") from None
    if not isinstance(job, dict):
        raise SandboxError('it is not a JSON object; write one such as {"argv": ["true"]}')
    return job


def checked(job: dict[str, Any]) -> dict[str, Any]:
    """The job without its nulls."""
    job = {name: value for name, value in job.items() if value is not None}
    for name, value in job.items():
        if name not in FIELDS:
            raise SandboxError(f"unknown field {name[:50]!r}; use {', '.join(FIELDS)}")
        if not isinstance(value, FIELDS[name]):
            wanted = _JSON_NAMES.get(FIELDS[name], "of another type")
            raise SandboxError(f"{name} must be {wanted}; correct it")
    if ("argv" in job) == ("code" in job) or ("argv" in job and job.keys() & _FOR_CODE):
        raise SandboxError("give either argv, or code with any lang, args and mode")
    return job


def run(pool: Any, settings: Settings, job: dict[str, Any]) -> Any:
    """The result of a checked job; from an `aio.Pool`, to be awaited."""
    common = {
        "input": _content(job, "stdin"),
        "env": job.get("env"),
        "timeout": job.get("timeout"),
        "files": _files(job.get("files", {})),
        "limits": job.get("limits"),
        "fetch": job.get("fetch", ()),
        "on_max_output": job.get("on_max_output"),
    }
    if "argv" in job:
        return pool.run(job["argv"], **common)
    language = languages.named(job.get("lang", "python"))
    program = language.run.partition(" ")[0] or language.name
    own_python = settings.python if language.run else None  # Otherwise the pool knows it.
    return pool.run_code(
        job["code"],
        lang=language,
        args=job.get("args"),
        mode=job.get("mode", "auto" if language.run else settings.mode),
        interpreter={"node": settings.node, "python": own_python}.get(program),
        compile_limits={**settings.compile_limits, **job.get("compile_limits", {})},
        artifacts=settings.artifacts,
        **common,
    )


def _content(fields: dict[str, Any], name: str) -> Any:
    try:
        if f"{name}_b64" in fields:
            return base64.b64decode("".join(fields[f"{name}_b64"].split()), validate=True)
        content = fields.get(name, "")
        return content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
    except (ValueError, AttributeError):
        raise SandboxError(f"{name} must be text, or {name}_b64 base64; correct it") from None


def _files(files: Any) -> dict[str, tuple[bytes, int]]:
    """An object from path to text or to a description, or a list of descriptions with `path`."""
    if isinstance(files, dict):
        files = [
            {**(file if isinstance(file, dict) else {"content": file}), "path": path}
            for path, file in files.items()
        ]
    placed = {}
    for file in files:
        known = isinstance(file, dict) and file.keys() <= _FILE_FIELDS
        if not known or not isinstance(file.get("path"), str):
            raise SandboxError("each file takes path, content or content_b64, and executable")
        placed[file["path"]] = (
            _content(file, "content"),
            0o755 if file.get("executable") else 0o644,
        )
    return placed


def language_name(spelled: str) -> str:
    return languages.named(spelled).name
