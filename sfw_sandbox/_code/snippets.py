"""Code as a job: placing it, calling its `main`, and fetching its value and artifacts."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._engine import execute, tasks
from .._engine.sources import Machine, checked_config, prepare
from .._launch.handle import Handle
from .._launch.job import JobSpec, from_plan
from .._launch.outputs import Budget, Output
from .._launch.process import RunningJob
from .._model.config import Config
from .._model.errors import SandboxError, printable
from .._model.limits import Limits, with_defaults
from .._model.result import EXIT_CODES, Result
from .._model.text import decode
from .._model.units import MIB
from .._plan.toolchains import program_path
from .._schema import encoding
from .._sys import host, system
from .._wire.signals import signal
from . import artifacts
from .artifacts import Artifact, ArtifactRules

LANGUAGES = {"python": "python", "python3": "python", "py": "python"} | dict.fromkeys(
    ("node", "nodejs", "javascript", "js", "mjs", "cjs"), "node"
)
_SUFFIXES = {"python": "py", "node": "js"}
LARGEST_CODE = _LARGEST_VALUE = 16 * MIB
# Python's coding line (PEP 263). The groups are what leads up to the name, and the name.
_CODING_LINE = re.compile(
    rb"\A((?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*)([-\w.]+)"
)


class CodeResult(Result):
    """A `Result` with what `main` returned, and the files from `artifacts/`.

    has_value: tells a `main` that returned None or null from there being no value.
    refused_artifacts: the `name` and `reason` of each. Any refusal makes the status "error".
    """

    value: Any = None
    has_value: bool = False
    artifacts: Sequence[Artifact] = ()
    refused_artifacts: Sequence[dict[str, str]] = ()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "value": self.value,
            "has_value": self.has_value,
            "artifacts": [artifact.to_dict() for artifact in self.artifacts],
            "refused_artifacts": list(self.refused_artifacts),
        }


class _ValueChannel(Output):
    """Descriptor 3, with a budget of its own, so that no printing can cut the value short."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.budget = Budget(_LARGEST_VALUE)
        super().__init__([3], self.data.extend)

    def pump(self, pipe: int, budget: Budget, abandoned: system.Flag) -> None:
        super().pump(pipe, self.budget, abandoned)
        self.tail = b""


@functools.cache
def _runner(suffix: str) -> str:
    with open(f"{os.path.dirname(__file__)}/runners/snippet.{suffix}.in", encoding="utf-8") as file:
        return file.read()


def _source_bytes(code: str | bytes, lang: str) -> bytes:
    """The source as its interpreter will read it rightly. Raises ValueError if it is not text."""
    if len(code) > LARGEST_CODE:  # Before decoding, since a reader stops just past the limit.
        raise ValueError("it is over 16 MiB; pass the data as a file")
    if isinstance(code, bytes):
        declared = _CODING_LINE.match(code) if lang == "python" else None
        if declared and not re.fullmatch(rb"(?i)utf[-_]?8.*", declared[2]):
            return code  # Python decodes it, strictly.
        code = decode(code)
    if "\0" in code[:2]:
        raise ValueError("it looks like UTF-16 without a BOM; save it as UTF-8")
    try:
        data = code.removeprefix("\ufeff").encode()
    except UnicodeEncodeError as error:
        line = code.count("\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} has a lone surrogate, not valid in UTF-8; remove it"
        ) from None
    # It is UTF-8 now, whatever a coding line says that it once was.
    return _CODING_LINE.sub(rb"\1utf-8", data) if lang == "python" else data


class Snippet:
    """One run of one piece of code. Making it checks the request."""

    def __init__(
        self,
        code: str | bytes,
        lang: str = "python",
        args: Any = None,
        interpreter: str | os.PathLike[str] | None = None,
        rules: ArtifactRules | None = None,
        name: str = "the code",
    ) -> None:
        if not isinstance(lang, str) or lang.lower() not in LANGUAGES:
            raise SandboxError(f"unknown language {lang!r}: use python or node")
        if not isinstance(code, str | bytes):
            raise SandboxError("the code must be text; read the file first")
        self._lang = LANGUAGES[lang.lower()]
        try:
            self._code = _source_bytes(code, self._lang)
        except ValueError as error:
            raise SandboxError(f"cannot run {name}: {error}") from None
        if self._lang == "python" and not isinstance(args, dict | None):
            raise SandboxError('the arguments of Python code must be an object, such as {"a": 1}')
        try:
            self._arguments = json.dumps({} if args is None else args, allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise SandboxError(f"the arguments are not JSON ({error}); pass plain data") from None
        if len(self._code) + len(self._arguments) > LARGEST_CODE:
            raise SandboxError(f"{name} and its arguments are over 16 MiB; pass the data as a file")
        chosen = interpreter and os.fspath(interpreter)
        self._interpreter = program_path(chosen) if chosen and "/" in chosen else chosen
        self._rules = rules or ArtifactRules()
        self.channel = _ValueChannel()
        self.directory = private_directory()

    def programs(self) -> list[str]:
        """What a sandbox that is booted for this snippet must show."""
        path = self._interpreter or (sys.executable if self._lang == "python" else "")
        return [path] if "/" in path else []

    def job(self, handle: Handle, config: Config, env: Any, timeout: float | str | None) -> JobSpec:
        """`config` is the one that the limits come from; only what it leaves unset is changed."""
        suffix = _SUFFIXES[self._lang]
        start = ["-c"] if self._lang == "python" else ["--trace-sigint", "-e"]
        arguments = f"{self.directory}/.arguments.json"
        order = from_plan(
            handle.plan, [self._program(handle), *start, _runner(suffix), arguments], env
        )
        limits = with_defaults(config.limits, timeout=30, total_memory_mib=512, max_output=MIB)
        return order.replace(
            env={"MPLBACKEND": "Agg", "PYTHONUNBUFFERED": "1", **order.env},
            workdir=self.directory,
            limits=with_timeout(limits, timeout),
            stop_signal=order.stop_signal if "stop_signal" in vars(config) else int(signal.SIGINT),
            kill_after=vars(config).get("kill_after", 0.25),
            directories=[self.directory, f"{self.directory}/artifacts"],
            files={f"{self.directory}/snippet.{suffix}": self._code, arguments: self._arguments},
            watch=f"{self.directory}/artifacts",
        )

    def _program(self, handle: Handle) -> str:
        if self._interpreter or self._lang == "node":
            return self._interpreter or "node"
        python = program_path(sys.executable)
        return python if sys.executable and handle.plan.can_see(python) else "python3"

    def run(self, handle: Handle, order: JobSpec, data: bytes | None) -> CodeResult:
        process = execute.start_captured(handle, order, data, extra=[self.channel])
        return self.conclude(process, execute.finish_captured(process))

    def conclude(self, process: RunningJob, result: Result) -> CodeResult:
        fields = vars(result) | self._value(result)
        handle, alone = process.handle, process.job.alone
        if process.left_files and handle.is_alive():
            kept, refused = artifacts.collect(
                handle, f"{self.directory}/artifacts", self._rules, alone=alone
            )
            fields |= {"artifacts": kept, "refused_artifacts": refused}
            if refused and result.ok:
                more = f" (and {len(refused) - 1} more)" if refused[1:] else ""
                name, reason = printable(refused[0]["name"]), refused[0]["reason"]
                fields |= {"status": "error", "exit_code": EXIT_CODES["error"]}
                fields["message"] = f"the artifact {name} was refused{more}: {reason}"
        if not alone:
            with suppress(SandboxError):
                task = ("remove", os.fsencode(self.directory), True)
                tasks.run_task(handle, task, tasks.expect_success(self.directory))
        return CodeResult(**fields)

    def _value(self, result: Result) -> dict[str, Any]:
        if not self.channel.data or result.status not in ("exited", "signaled"):
            return {}
        try:
            if self.channel.budget.exceeded:
                raise ValueError("it is over 16 MiB")
            answer = encoding.parse_json(self.channel.data)
            if not isinstance(answer, dict) or "error" in answer:
                raise ValueError(answer["error"] if isinstance(answer, dict) else "it is malformed")
        except ValueError as error:
            message = f"the value of main is not JSON: {printable(str(error)[:200])}"
            return {"message": f"{message}; return plain data", "exit_code": result.exit_code or 1}
        return {"value": answer.get("value"), "has_value": "value" in answer}


def private_directory() -> str:
    return f"/tmp/job-{host.new_id()}"


def with_timeout(limits: Limits, timeout: float | str | None) -> Limits:
    return limits if timeout is None else limits.replace(timeout=timeout)


def without_cwd(config: Config) -> Config:
    """Snippets see the caller's directory only if asked."""
    return config.replace(cwd=False) if config.cwd is None and not config.cow else config


def run_code(
    code: str | bytes,
    config: Config | None = None,
    *,
    lang: str = "python",
    args: Any = None,
    input: str | bytes | None = None,
    timeout: float | str | None = None,
    interpreter: str | os.PathLike[str] | None = None,
    artifacts: ArtifactRules | None = None,
    check: bool = False,
    text: bool = False,
) -> CodeResult:
    """Run Python or JavaScript in a fresh sandbox, calling its `main` with `args` if it has one.

    It starts in a private directory, and what it leaves in `artifacts/` there is returned. Limits
    that the config leaves unset are 30 s, 512 MiB of memory and 1 MiB of output. Python code runs
    on this interpreter, with its packages, unless `interpreter` names another.
    """
    snippet, data = Snippet(code, lang, args, interpreter, artifacts), execute.input_bytes(input)
    config = checked_config(config)
    with Machine(*prepare(without_cwd(config), snippet.programs())) as machine:
        handle = machine.ready()
        order = snippet.job(handle, config, None, timeout)
        machine.begin()
        result = machine.conclude(snippet.run(handle, order, data))
    return execute.deliver(result, check=check, text=text)
