"""One command in a sandbox of its own: boot, one job, close."""

from __future__ import annotations

from .._engine.sources import Machine, prepare

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._engine.execute import Observer
    from .._launch.foreground import Foreground
    from .._launch.job import Argv
    from .._model.config import Config
    from .._model.result import Result


def run(
    argv: Argv,
    config: Config | None = None,
    *,
    input: str | bytes | None = None,
    check: bool = False,
    text: bool = False,
    on_stdout: Observer | None = None,
    on_stderr: Observer | None = None,
) -> Result:
    """Run a command in a fresh sandbox and capture its output.

    A non-zero exit or a limit is a `Result`, or a `CommandError` with `check=True`. Only the
    launcher's own failures raise `SandboxError`. `on_stdout` and `on_stderr` are called from
    another thread with each chunk of bytes as it arrives.
    """
    from .._engine import execute
    from .._launch import job

    words, data = job.checked_argv(argv), execute.input_bytes(input)
    with Machine(*prepare(config)) as machine:
        order = job.from_plan(machine.plan, words)
        machine.begin(words)
        process = execute.start_captured(machine.ready(), order, data, (on_stdout, on_stderr))
        result = machine.conclude(execute.finish_captured(process))
    return execute.deliver(result, check=check, text=text)


def run_in_foreground(
    argv: Argv, machine: Machine, foreground: Foreground, *, captured: bool = False
) -> Result:
    """Run a command with this process's stdio, terminal and signals."""
    # Imported here, while the sandbox boots.
    from .._engine import execute
    from .._launch import job

    order = job.from_plan(machine.plan, job.checked_argv(argv))
    handle = machine.ready_in(foreground)
    machine.begin(order.argv)
    process = execute.start_in(foreground, handle, order, captured)
    return machine.conclude(execute.finish_in(foreground, process))
