"""The keywords that every `run` and `run_code` takes, and the job that they describe."""

from collections.abc import Sequence
from typing import Any, Generic, TypedDict, TypeVar, cast

from .._code.artifacts import ArtifactRules
from .._code.results import CodeResult
from .._code.snippets import Snippet
from .._engine.commands import Command, JobOptions
from .._engine.sources import Source
from .._launch.io import Captured
from .._model.result import Result
from .._model.types import Argv, JobLimits, Observer, Placed, StrPath, Variables

_Job = TypeVar("_Job", bound=Command)
_Result = TypeVar("_Result", bound=Result)


class JobKeywords(TypedDict, total=False):
    """None always means the same as leaving a keyword out."""

    env: Variables | None
    workdir: StrPath | None
    timeout: float | str | None
    limits: JobLimits | None
    on_max_output: str | None


class RunKeywords(JobKeywords, total=False):
    input: str | bytes | None
    files: Placed | None
    fetch: Sequence[StrPath]
    check: bool
    text: bool
    on_stdout: Observer | None
    on_stderr: Observer | None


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
        self._io = Captured(**self._some("input", "on_stdout", "on_stderr"))

    def _some(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self._keywords.items() if name in names}

    def run_on(self, source: Source) -> _Result:
        result = self.job.run_on(source, self._io)
        return cast(_Result, result._delivered(**self._some("check", "text")))


class CommandCall(Call[Command, Result]):
    def __init__(self, argv: Argv, keywords: RunKeywords) -> None:
        super().__init__(keywords, RunKeywords.__optional_keys__)
        self.job = Command(argv, self.options)


class CodeCall(Call[Snippet, CodeResult]):
    def __init__(self, code: str | bytes, keywords: CodeKeywords) -> None:
        super().__init__(keywords, CodeKeywords.__optional_keys__)
        own = CodeKeywords.__optional_keys__ - RunKeywords.__optional_keys__
        self.job = Snippet(code, self.options, **self._some(*own))
