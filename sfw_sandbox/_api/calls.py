"""`run` and `run_code`, and the keywords that they take on a sandbox and a pool too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, cast

from .._code.artifacts import ArtifactRules
from .._code.results import CodeResult
from .._code.snippets import Snippet, for_snippets
from .._config.config import Config, checked_config
from .._config.result import Result
from .._config.types import Argv, JobLimits, Observer, Placed, StrPath, Variables
from .._job.commands import Command, JobOptions
from .._job.io import Captured
from .._job.sources import Cold, Source, prepare

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Job = TypeVar("_Job", bound=Command)
_Result = TypeVar("_Result", bound=Result)


class JobKeywords(TypedDict, total=False):
    """None always means the same as leaving a keyword out."""

    env: Variables | None
    workdir: StrPath | None
    timeout: float | str | None
    limits: JobLimits | None
    on_max_output: str | None
    user: str | int | None


class RunKeywords(JobKeywords, total=False):
    input: str | bytes | None
    files: Placed | None
    fetch: Sequence[StrPath]
    check: bool
    text: bool
    on_stdout: Observer | None
    on_stderr: Observer | None
    keep_last: int | str | None


class CodeKeywords(RunKeywords, total=False):
    lang: str
    args: Any
    interpreter: StrPath | None
    artifacts: ArtifactRules | None
    mode: str
    compile_limits: JobLimits | None


class Call(Generic[_Job, _Result]):
    """One job with captured output. Making it checks the keywords, before a sandbox is spent."""

    job: _Job

    def __init__(self, keywords: RunKeywords, known: frozenset[str]) -> None:
        if unknown := keywords.keys() - known:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self._keywords = keywords
        self.options = JobOptions(**self._some(*JobKeywords.__annotations__, "files", "fetch"))
        self._io = Captured(**self._some("input", "on_stdout", "on_stderr", "keep_last"))

    def _some(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self._keywords.items() if name in names}

    def run_on(self, source: Source) -> _Result:
        result = self.job.run_on(source, self._io)
        return cast(_Result, result._delivered(**self._some("check", "text")))


class CommandCall(Call[Command, Result]):
    def __init__(self, argv: Argv, keywords: RunKeywords, image: str | None = None) -> None:
        super().__init__(keywords, RunKeywords.__optional_keys__)
        self.job = Command(argv, self.options, image)


class CodeCall(Call[Snippet, CodeResult]):
    def __init__(self, code: str | bytes, keywords: CodeKeywords) -> None:
        super().__init__(keywords, CodeKeywords.__optional_keys__)
        own = CodeKeywords.__optional_keys__ - RunKeywords.__optional_keys__
        self.job = Snippet(code, self.options, **self._some(*own))


def run(argv: Argv, config: Config | None = None, **keywords: Unpack[RunKeywords]) -> Result:
    """Run a command in a fresh sandbox and capture its output.

    `input` is its stdin. `env` adds to the config's variables, and `workdir` is taken from its
    directory. `timeout` replaces the config's, and "none" lifts it; None is as if it was left out.

    `files` maps paths to content, or to content and mode. Those with relative paths
    go into a private directory, where the command starts unless `workdir` is given. `on_stdout` and
    `on_stderr` are called from another thread with each chunk of bytes as it arrives. With
    `keep_last`, the result has only that many bytes from the end of each stream.

    `limits` are laid over the config's, and `fetch` names the paths to bring back in the result's
    `files`, from where the command started.

    `on_max_output` is as in `Config`, and `text=True` decodes the output. In an image, `user` is
    a name or an id of the image's.

    A non-zero exit or a limit is a `Result`, or a `CommandError` with `check=True`. Only the
    launcher's own failures raise `SandboxError`.
    """
    call = CommandCall(argv, keywords, checked_config(config).image)
    return call.run_on(Cold(prepare(call.options.for_own_sandbox(config))))


def run_code(
    code: str | bytes, config: Config | None = None, **keywords: Unpack[CodeKeywords]
) -> CodeResult:
    """Run source code in a fresh sandbox. Python's or JavaScript's `main` is called with `args`.

    It starts in a private directory, and what it leaves in `artifacts/` there is returned. Limits
    that the config leaves unset are 30 s, 512 MiB of memory and 1 MiB of output. Python code runs
    on this interpreter, with its packages, unless `interpreter` names another. `mode` is "auto",
    "call" or "script". A compiler has `compile_limits`. The other keywords are those of `run`.
    """
    call = CodeCall(code, keywords)
    config = for_snippets(call.options.for_own_sandbox(config))
    return call.run_on(Cold(prepare(config, call.job.programs())))
