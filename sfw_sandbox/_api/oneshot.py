"""One job in a sandbox of its own: boot, run, close."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._code.results import CodeResult
from .._code.snippets import for_snippets
from .._engine.sources import Cold, prepare
from .._model.config import Config
from .._model.result import Result
from .._model.types import Argv
from .calls import CodeCall, CodeKeywords, CommandCall, RunKeywords

if TYPE_CHECKING:
    from typing_extensions import Unpack


def run(argv: Argv, config: Config | None = None, **keywords: Unpack[RunKeywords]) -> Result:
    """Run a command in a fresh sandbox and capture its output.

    `input` is its stdin. `env` adds to the config's variables, and `workdir` is taken from its
    directory. `timeout` replaces the config's, and "none" lifts it; None is as if it was left out.

    `files` maps paths to content, or to content and mode. Those with relative paths
    go into a private directory, where the command starts unless `workdir` is given. `on_stdout` and
    `on_stderr` are called from another thread with each chunk of bytes as it arrives.

    `limits` are laid over the config's, and `fetch` names the paths to bring back in the result's
    `files`, from where the command started.

    `on_max_output` is as in `Config`, and `text=True` decodes the output.

    A non-zero exit or a limit is a `Result`, or a `CommandError` with `check=True`. Only the
    launcher's own failures raise `SandboxError`.
    """
    call = CommandCall(argv, keywords)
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
