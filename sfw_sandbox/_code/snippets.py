"""Code as a job: placing it, calling its `main`, and fetching its value and artifacts."""

import json
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import Any

from .._config.config import Config
from .._config.errors import SandboxError, printable
from .._config.limits import CODE_DEFAULTS, CODE_MEMORY_MIB, Limits, chosen_in
from .._config.result import EXIT_CODES, Result
from .._config.text import parse_json
from .._config.types import JobLimits, StrPath
from .._config.units import MIB
from .._fs.hostpath import open_input
from .._fs.toolchains import program_path
from .._job.commands import Command, JobOptions
from .._job.execute import execute
from .._job.io import Io
from .._job.outputs import Budget, Output
from .._runsc.lease import COLLECT, Attachment, Ending, Lease
from .._runsc.plan import JobSpec, Plan
from .._sys import system
from . import artifacts, compiling, languages, preloading
from .artifacts import ArtifactRules
from .results import CodeResult
from .source import LARGEST_CODE, source_bytes

_LARGEST_VALUE = 16 * MIB
_STOPPING = {"stop_signal": int(signal.SIGINT), "kill_after": 0.25}
# How a runner's answer starts if the script called `main` itself.
_SCRIPTS_OWN = b'{"own":'


class _ValueChannel(Output):
    """Descriptor 3, with a budget of its own, so that no printing can cut the value short."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.budget = Budget(_LARGEST_VALUE)
        super().__init__([3], self.data.extend)

    def pump(self, pipe: int, budget: Budget, abandoned: system.Flag) -> None:
        super().pump(pipe, self.budget, abandoned)
        self.tail = b""


def _checked_mode(mode: str, args: Any, language: languages.Language) -> str:
    if mode not in ("auto", "call", "script"):
        raise SandboxError(f"invalid --mode {str(mode)[:50]!r}: use auto, call or script")
    if language.run and (args is not None or mode == "call"):
        raise SandboxError(f"{language.name} code runs as a script; pass its input on stdin")
    if mode == "script" and args is not None:
        raise SandboxError("a script takes no args; drop them, or use the mode call")
    if language.name == "python" and not isinstance(args, dict | None):
        raise SandboxError('the arguments of Python code must be an object, such as {"a": 1}')
    return mode if args is None else "call"


def chosen_program(interpreter: StrPath | None) -> str | None:
    chosen = interpreter and os.fspath(interpreter)
    return program_path(chosen) if chosen and "/" in chosen else chosen or None


class Snippet(Command, Attachment):
    """One run of one piece of code. It is also the attachment that fetches what the code left."""

    order = COLLECT

    def __init__(
        self,
        code: str | bytes,
        options: JobOptions | None = None,
        *,
        lang: str = "python",
        args: Any = None,
        mode: str = "auto",
        interpreter: StrPath | None = None,
        artifacts: ArtifactRules | None = None,
        compile_limits: JobLimits | None = None,
        name: str = "the code",
    ) -> None:
        self.language = languages.named(lang)
        if not isinstance(code, str | bytes):
            raise SandboxError("the code must be text; read the file first")
        try:
            self._code = source_bytes(code, self.language.name)
        except ValueError as error:
            raise SandboxError(f"cannot run {name}: {error}") from None
        self._mode = _checked_mode(mode, args, self.language)
        try:
            self._arguments = json.dumps({} if args is None else args, allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise SandboxError(f"the arguments are not JSON ({error}); pass plain data") from None
        if len(self._code) + len(self._arguments) > LARGEST_CODE:
            raise SandboxError(f"{name} and its arguments are over 16 MiB; pass the data as a file")
        self.interpreter = chosen_program(interpreter)
        # What a pool imports ahead of Python code.
        self.preload: Sequence[str] = ()
        self._rules = artifacts or ArtifactRules()
        self._compile_limits = chosen_in(compile_limits)
        self._compiled: Result | None = None
        self._channel = _ValueChannel()
        names = self.language.names
        self._file, self._entry = names(self._code.decode()) if names else (self.language.file, "")
        if len(self._file.encode()) > 255:
            raise SandboxError("the name of the class is too long for a file; shorten it")
        super().__init__([self.language.name], options)
        self.argv = []  # A record shows no command for a snippet.

    def programs(self) -> list[str]:
        """What a sandbox that is booted for this snippet must show."""
        path = self.interpreter or (sys.executable if self.language.name == "python" else "")
        return [path] if "/" in path else []

    def run_in(self, lease: Lease, io: Io) -> Result:
        self._lease, language = lease, self.language
        spec = self._prepared(lease, self._spec(lease))
        lease.attachments.append(self)
        if not language.run:
            io.more_outputs = [self._channel]
        if language.compile:
            if failure := self._compile(lease, spec):
                return lease.conclude(failure, Ending(spec))
            spec = spec.replace(directories=(), files={})
        if_missing = compiling.needs(spec.argv[0]) if language.run else ""
        return execute(lease, spec, io, if_missing=if_missing)

    def _compile(self, lease: Lease, spec: JobSpec) -> CodeResult | None:
        """The snippet's result, if it ends here."""
        argv = self._words(self.language.compile)
        argv[0] = self.interpreter or argv[0]
        own = self.private_directory
        self._compiled = compiling.run(lease, spec, argv, own, self._compile_limits)
        if self._compiled.ok:
            return None
        return CodeResult(**compiling.failure(self._compiled), limits=spec.limits)

    def _words(self, command: str) -> list[str]:
        own = self.private_directory
        file = self._file if self.language.compile else f"{own}/{self._file}"
        words = shlex.split(command)
        return [word.format(file=file, directory=own, entry=self._entry) for word in words]

    def _spec(self, lease: Lease) -> JobSpec:
        plan, own = lease.plan, self.private_directory
        has_workdir = bool(self._options.workdir) or "workdir" in plan.job.chosen
        arguments = [own, self._mode, "imports-cwd" if has_workdir else ""]
        spec = self._options.spec(plan, (), "." if has_workdir else own)
        names = {path.partition("/")[0].removesuffix(".py") for path in self._options.files}
        standby = lease.handle.standby
        if self.language.name != "python" or not isinstance(standby, preloading.Standby):
            standby = None
        # Modules that are imported ahead would win over the job's own of the same name.
        has_namesake = not names.isdisjoint([*sys.stdlib_module_names, *self.preload])
        if has_namesake or (standby and has_workdir and standby.is_shadowed_in(spec.workdir)):
            self.preload, standby = (), None
        files = {f"{own}/{self._file}": self._code}
        if self._mode == "call":
            files[f"{own}/.arguments.json"] = self._arguments
        if lease.is_shared:  # There, the config's way to stop is for its commands.
            spec = spec.replace(**_STOPPING)
        given_env = spec.env
        spec = spec.with_defaults(**_STOPPING, **CODE_DEFAULTS).replace(
            argv=self._argv(plan, arguments),
            env={**preloading.VARIABLES, **spec.env},
            directories=[own, f"{own}/artifacts"],
            files=files,
            watch=f"{own}/artifacts",
        )
        if self.language.is_plain:
            return spec.replace(env=given_env, directories=[own], watch=None)
        return spec.replace(handover=standby.handover(spec, arguments, names)) if standby else spec

    def _argv(self, plan: Plan, arguments: list[str]) -> list[str]:
        language = self.language
        if language.name == "python":
            program = languages.runner("snippet.py") + "sys.exit(exit_code_of(sys.argv[1:]))"
            python = preloading.python_in(plan, self.interpreter)
            return [python, "-c", program, *arguments, plan.job.workdir, *self.preload]
        if language.name == "node":
            program = languages.runner("snippet.js")
            return [self.interpreter or "node", "--trace-sigint", "-e", program, *arguments[:2]]
        first, *rest = self._words(language.run)
        return [(not language.compile and self.interpreter) or first, *rest]

    def finish(self, result: Result, ending: Ending) -> CodeResult:
        fields = result._given() | self._value(result)
        fields["compile"] = self._compiled
        if ending.left_files and self._lease.handle.is_alive():
            directory = f"{self.private_directory}/artifacts"
            kept, refused = artifacts.collect(self._lease, directory, self._rules)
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
        called_main = not self._channel.data.startswith(_SCRIPTS_OWN)
        try:
            if self._channel.budget.exceeded:
                raise ValueError("it is over 16 MiB")
            answer = parse_json(self._channel.data)
            if not isinstance(answer, dict) or "error" in answer:
                raise ValueError(answer["error"] if isinstance(answer, dict) else "it is malformed")
        except ValueError as error:
            if not called_main:
                return {}  # Nobody asked for that value.
            message = f"the value of main is not JSON: {printable(str(error)[:200])}"
            return {"message": f"{message}; return plain data", "exit_code": result.exit_code or 1}
        value = {"value": answer.get("value"), "has_value": "value" in answer}
        return value | {"called_main": called_main}


def for_snippets(config: Config) -> Config:
    """Snippets see the caller's directory only if asked, and have less memory."""
    chosen = {"total_memory_mib": CODE_MEMORY_MIB} | chosen_in(config.limits)
    config = config.replace(limits=Limits(**chosen))
    is_asked = config.cwd is not None or config.cow or config.repo
    is_asked = is_asked or not os.path.isabs(config.workdir or "/")
    return config if is_asked else config.replace(cwd=False)


def read_file(path: str, config: Config, lang: str | None) -> tuple[bytes, str]:
    """The code and its language."""
    extension = os.path.splitext(path)[1][1:].lower()
    if not lang and extension and not languages.find(extension):
        raise SandboxError(
            f"cannot tell the language of {path}; add --lang with one of {languages.NAMES}"
        )
    with open_input(path, config) as source:
        return source.read(LARGEST_CODE + 1), languages.named(lang or extension or "python").name
