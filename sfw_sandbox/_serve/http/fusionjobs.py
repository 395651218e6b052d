"""A request to SandboxFusion as a job, with the original's commands, flags and limits."""

import math
import os
import shlex
from typing import Any

from ..._config.limits import LARGEST_STACK_MIB
from ..requests import Language
from .replies import Refusal, field


def _row(name: str, file: str, run: str, compile: str = "") -> Language:
    return Language(f"plain {name}", (), file, run, compile, is_plain=True)


# The original's sources have random names, which none of a request's files can have too.
_NODE = _row("node", "tmp_source.js", "node {file}")
_TYPESCRIPT = _row("typescript", "tmp_source.ts", "tsx {file}")
_LANGUAGES = {
    "python": _row("python", "tmp_source.py", "python {file}"),
    "pytest": _row("pytest", "tmp_source.py", "python -m pytest {file}"),
    "nodejs": _NODE,
    "js": _NODE,
    "typescript": _TYPESCRIPT,
    "ts": _TYPESCRIPT,
    "bash": _row("bash", "tmp_source.sh", "bash {file}"),
    "c": _row("c", "tmp_source.c", "{directory}/main", "cc -O2 -o main {file} -lm -pthread"),
    "cpp": _row(
        "cpp", "tmp_source.cpp", "{directory}/test", "g++ -std=c++17 {file} -o test -lpthread"
    ),
    "go": _row("go", "tmp_source.go", "{directory}/out", "go build -o out {file}"),
    "rust": _row("rust", "tmp_source.rs", "{directory}/test", "rustc {file} -o test"),
    "java": _row("java", "Main.java", "java -ea", "javac -encoding UTF-8 {file}"),
}
# These reserve far more address space than they use, so their limit is on memory in use.
_RESERVING = ("nodejs", "js", "typescript", "ts", "go", "java")
_SECONDS = 10
_SHORTEST, _LONGEST = 0.001, 10**8
# The original's Go has its standard library built. From 1.20 on, each new sandbox builds it again.
_GO_LIBRARY_SECONDS = 60
_USUAL_STACK_MIB, _USUAL_HEAP_MIB = 8, 2048
_LEAST_MIB, _MOST_MIB = 32, 1 << 26
# What gVisor and the worker add to the memory in use.
_OWN_MIB = 32


def job_for(body: dict[str, Any]) -> dict[str, Any]:
    name = field(body, "language", str, None)
    if name not in _LANGUAGES:
        raise Refusal(400, f"language must be one of {', '.join(_LANGUAGES)}")
    code = field(body, "code", str, None)
    files = {
        os.path.normpath(path): {"content_b64": text}
        for path, text in field(body, "files", dict, {}).items()
        if text is not None and "IGNORE_THIS_FILE" not in path
    }
    asked = _number(body, "memory_limit_MB", -1)
    mib = int(min(max(asked, _LEAST_MIB), _MOST_MIB)) if asked > 0 else None
    to_compile = _seconds(body, "compile_timeout") + _GO_LIBRARY_SECONDS * (name == "go")
    return {
        "code": code,
        "lang": _language(name, code, list(files), mib or _USUAL_HEAP_MIB),
        "mode": "script",
        "stdin": field(body, "stdin", str, ""),
        "files": files,
        "fetch": field(body, "fetch_files", list, []),
        "limits": {"timeout": _seconds(body, "run_timeout"), "max_output": None}
        | _memory_limits(name, mib),
        "on_max_output": "truncate",
        "compile_limits": {"timeout": to_compile},
    }


def _language(name: str, code: str, paths: list[str], heap_mib: int) -> Language:
    """Java and Node would size their heaps by the memory of the sandbox, and not of the job."""
    row = _LANGUAGES[name]
    if name == "cpp" and "openssl/" in code:  # Other programs compile without that library, too.
        return row._replace(compile=f"{row.compile} -lcrypto -lssl")
    if name == "java":
        jars = [p.replace("{", "{{").replace("}", "}}") for p in paths if p.endswith(".jar")]
        places = ":".join(os.path.join("{directory}", place) for place in (".", *jars))
        flag = f"-cp {shlex.quote(places)}"
        run = f"{row.run} -Xmx{heap_mib}m {flag} Main"
        return row._replace(compile=f"{row.compile} {flag}", run=run)
    if row in (_NODE, _TYPESCRIPT):
        return row._replace(run=row.run.replace(" ", f" --max-old-space-size={heap_mib} "))
    return row


def _memory_limits(name: str, mib: int | None) -> dict[str, Any]:
    """The original sets both the address space and the stack of each process to that size."""
    if not mib:
        return {"total_memory_mib": None, "stack_mib": _USUAL_STACK_MIB}
    stack = min(mib, LARGEST_STACK_MIB)
    if name in _RESERVING:
        return {"total_memory_mib": mib + _OWN_MIB, "stack_mib": stack}
    # In gVisor, all of a stack counts as address space from the start.
    return {"total_memory_mib": None, "stack_mib": stack, "memory_mib": mib + stack}


def _seconds(body: dict[str, Any], name: str) -> float:
    return min(max(_number(body, name, _SECONDS), _SHORTEST), _LONGEST)


def _number(body: dict[str, Any], name: str, default: float) -> float:
    """The original takes one in quotes too."""
    try:
        if not math.isnan(number := float(field(body, name, int | float | str, default))):
            return number
    except (ValueError, OverflowError):
        pass
    raise Refusal(400, f"{name} must be a number; correct it")
