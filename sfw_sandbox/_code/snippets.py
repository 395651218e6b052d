"""Code as a job: placing it, calling its `main`, and fetching its value and artifacts."""

import functools
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, cast

from .._engine.commands import Command
from .._engine.container import Container
from .._engine.sources import Source
from .._launch.io import Io
from .._launch.outputs import Budget, Output
from .._launch.running import RunningJob
from .._model.config import Config
from .._model.errors import SandboxError, printable
from .._model.result import EXIT_CODES, Result
from .._model.text import decode, parse_json
from .._model.types import Placed, StrPath, Variables
from .._model.units import MIB
from .._plan.hostpath import open_input
from .._plan.plan import JobSpec
from .._plan.toolchains import program_path
from .._sys import system
from . import artifacts
from .artifacts import Artifact, ArtifactRules

LANGUAGES = {"python": "python", "python3": "python", "py": "python"} | dict.fromkeys(
    ("node", "nodejs", "javascript", "js", "mjs", "cjs"), "node"
)
_SUFFIXES = {"python": "py", "node": "js"}
_MEMORY_MIB = 512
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

    def _is_launchers_failure(self) -> bool:
        return self.status == "error" and not self.refused_artifacts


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


class Snippet(Command):
    """One run of one piece of code. It is also the attachment that fetches what the code left."""

    def __init__(
        self,
        code: str | bytes,
        lang: str,
        args: Any,
        interpreter: StrPath | None,
        rules: ArtifactRules | None,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        timeout: float | str | None = None,
        files: Placed | None = None,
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
        self._channel = _ValueChannel()
        super().__init__([self._lang], env, workdir, timeout, files)
        self.argv = []  # A record shows no command for a snippet.

    def programs(self) -> list[str]:
        """What a sandbox that is booted for this snippet must show."""
        path = self._interpreter or (sys.executable if self._lang == "python" else "")
        return [path] if "/" in path else []

    def run_on(self, source: Source, io: Io) -> CodeResult:
        return cast(CodeResult, super().run_on(source, io))

    def _spec(self, container: Container) -> JobSpec:
        self._container = container
        container.outputs.append(self._channel)
        container.attachments.insert(1, self)  # After the hints, and before the result is stored.
        spec, own, suffix = super()._spec(container), self.private_directory, _SUFFIXES[self._lang]
        start = ["-c"] if self._lang == "python" else ["--trace-sigint", "-e"]
        arguments = f"{own}/.arguments.json"
        # In a long-lived sandbox, the config's choice is for its commands.
        stop = spec.replace if container.is_shared else spec._with_defaults
        return stop(stop_signal=int(signal.SIGINT), kill_after=0.25).replace(
            argv=[self._program(container), *start, _runner(suffix), arguments],
            env={"MPLBACKEND": "Agg", "PYTHONUNBUFFERED": "1", **spec.env},
            workdir=spec.workdir if self._workdir else own,
            limits=spec.limits._with_defaults(timeout=30, max_output=MIB),
            directories=[own, f"{own}/artifacts"],
            files={f"{own}/snippet.{suffix}": self._code, arguments: self._arguments},
            watch=f"{own}/artifacts",
        )

    def _program(self, container: Container) -> str:
        if self._interpreter or self._lang == "node":
            return self._interpreter or "node"
        python, view = program_path(sys.executable), container.plan.boot.view()
        return python if sys.executable and view.host_path(view.resolve(python)) else "python3"

    def after_job(self, result: Result, job: RunningJob) -> CodeResult:
        fields = vars(result) | self._value(result)
        if job.left_files and job.handle.is_alive():
            directory = f"{self.private_directory}/artifacts"
            kept, refused = artifacts.collect(self._container, directory, self._rules)
            fields |= {"artifacts": kept, "refused_artifacts": refused}
            if refused and result.ok:
                more = f" (and {len(refused) - 1} more)" if refused[1:] else ""
                name, reason = printable(refused[0]["name"]), refused[0]["reason"]
                fields |= {"status": "error", "exit_code": EXIT_CODES["error"]}
                fields["message"] = f"the artifact {name} was refused{more}: {reason}"
        return CodeResult(**fields)

    def _value(self, result: Result) -> dict[str, Any]:
        if not self._channel.data or result.status not in ("exited", "signaled"):
            return {}
        try:
            if self._channel.budget.exceeded:
                raise ValueError("it is over 16 MiB")
            answer = parse_json(self._channel.data)
            if not isinstance(answer, dict) or "error" in answer:
                raise ValueError(answer["error"] if isinstance(answer, dict) else "it is malformed")
        except ValueError as error:
            message = f"the value of main is not JSON: {printable(str(error)[:200])}"
            return {"message": f"{message}; return plain data", "exit_code": result.exit_code or 1}
        return {"value": answer.get("value"), "has_value": "value" in answer}


def for_snippets(config: Config) -> Config:
    """Snippets see the caller's directory only if asked, and have less memory."""
    config = config.replace(limits=config.limits._with_defaults(total_memory_mib=_MEMORY_MIB))
    is_asked = config.cwd is not None or config.cow or config.repo
    return config if is_asked else config.replace(cwd=False)


def from_file(
    path: str,
    config: Config,
    lang: str | None,
    args: Any,
    interpreter: StrPath | None,
    rules: ArtifactRules | None,
) -> Snippet:
    extension = os.path.splitext(path)[1][1:].lower()
    if not lang and extension and extension not in LANGUAGES:
        raise SandboxError(f"cannot tell the language of {path}; add --lang python or --lang node")
    lang = lang or extension or "python"
    with open_input(path, config) as source:
        code = source.read(LARGEST_CODE + 1)
    # The caller's Python is the one on PATH, not the one that this tool was installed with.
    default = "python3" if LANGUAGES.get(lang.lower()) == "python" else None
    name = "the code on stdin" if path == "-" else path
    return Snippet(code, lang, args, interpreter or default, rules, name=name)
