"""The step before a compiled snippet runs, with limits and a verdict of its own."""

from typing import Any

from .._engine import joblimits, standby
from .._engine.container import Container, Hints
from .._engine.execute import execute
from .._launch.io import Captured
from .._model.errors import LauncherError, SandboxError
from .._model.result import Result
from .._model.units import MIB
from .._plan.plan import JobSpec

LIMITS = {"timeout": 120, "total_memory_mib": 2048, "cpu_time": None, "max_output": MIB}
_NOT_FOUND = 127


def run(
    container: Container, job: JobSpec, argv: list[str], directory: str, own: dict[str, Any]
) -> Result:
    """`job` is the run's, of which this takes the variables and makes the files."""
    defaults = container.plan.job
    spec = job.replace(
        argv=argv,
        workdir=directory,
        limits=defaults.limits,
        rlimits={},
        watch=None,
        pass_fds=(),
        on_max_output="truncate",
    )
    step = container.bare()
    step.notices = container.notices
    step.attachments.append(Hints(step))
    result = execute(step, joblimits.applied(spec, LIMITS | own, container.plan.boot), Captured())
    require_program(result, argv[0])
    if result.status == "error":
        raise LauncherError(result.message)
    if not container.is_shared:
        standby.await_freed_memory(container.handle)
    return result


def require_program(result: Result, program: str) -> None:
    if result.exit_code == _NOT_FOUND and result.message:
        raise SandboxError(
            f"this language needs {program}, which the sandbox does not find; install it and put "
            "it on PATH, without --no-toolchains"
        )


def failure(compiled: Result) -> dict[str, Any]:
    """The fields of the snippet's own result."""
    why = compiled.message.partition(";")[0] if compiled.message else "see its output"
    fix = "; raise --compile-timeout or compile_limits" if compiled.message else ""
    kept = {
        name: getattr(compiled, name) for name in ("status", "exit_code", "signal", "id", "hints")
    }
    return kept | {"message": f"compilation failed: {why}{fix}", "compile": compiled}
