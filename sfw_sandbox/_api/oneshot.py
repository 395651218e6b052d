"""One job in a sandbox of its own: boot, run, close."""

from typing import Any

from .._code.artifacts import ArtifactRules
from .._code.snippets import CodeResult, Snippet, for_snippets
from .._engine.commands import Command
from .._engine.sources import Cold, prepare
from .._launch.io import Captured
from .._model.config import Config, checked_config
from .._model.result import Result
from .._model.types import Argv, Observer, Placed, StrPath, Variables


def run(
    argv: Argv,
    config: Config | None = None,
    *,
    input: str | bytes | None = None,
    env: Variables | None = None,
    workdir: StrPath | None = None,
    timeout: float | str | None = None,
    files: Placed | None = None,
    check: bool = False,
    text: bool = False,
    on_stdout: Observer | None = None,
    on_stderr: Observer | None = None,
) -> Result:
    """Run a command in a fresh sandbox and capture its output.

    `env` adds to the config's variables, `timeout` replaces its own, and `workdir` is taken from
    its directory. `files` maps paths to content, or to content and mode. Those with relative paths
    go into a private directory, where the command starts unless `workdir` is given. `on_stdout` and
    `on_stderr` are called from another thread with each chunk of bytes as it arrives.

    A non-zero exit or a limit is a `Result`, or a `CommandError` with `check=True`. Only the
    launcher's own failures raise `SandboxError`.
    """
    command, io = Command(argv, env, workdir, timeout, files), Captured(input, on_stdout, on_stderr)
    return command.run_on(Cold(prepare(config)), io)._delivered(check, text)


def run_code(
    code: str | bytes,
    config: Config | None = None,
    *,
    lang: str = "python",
    args: Any = None,
    input: str | bytes | None = None,
    env: Variables | None = None,
    workdir: StrPath | None = None,
    timeout: float | str | None = None,
    files: Placed | None = None,
    interpreter: StrPath | None = None,
    artifacts: ArtifactRules | None = None,
    check: bool = False,
    text: bool = False,
    on_stdout: Observer | None = None,
    on_stderr: Observer | None = None,
) -> CodeResult:
    """Run Python or JavaScript in a fresh sandbox, calling its `main` with `args` if it has one.

    It starts in a private directory, and what it leaves in `artifacts/` there is returned. Limits
    that the config leaves unset are 30 s, 512 MiB of memory and 1 MiB of output. Python code runs
    on this interpreter, with its packages, unless `interpreter` names another. The other keywords
    are those of `run`.
    """
    snippet = Snippet(code, lang, args, interpreter, artifacts, env, workdir, timeout, files)
    io = Captured(input, on_stdout, on_stderr)
    plan = prepare(for_snippets(checked_config(config)), snippet.programs())
    return snippet.run_on(Cold(plan), io)._delivered(check, text)
