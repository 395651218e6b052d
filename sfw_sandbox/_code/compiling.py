"""The step before a compiled snippet runs, with limits and a verdict of its own."""

from typing import Any

from .._config.errors import LauncherError
from .._config.result import Result
from .._config.units import MIB
from .._explain.hinting import Hints
from .._job.commands import with_limits
from .._job.execute import execute
from .._job.io import Captured
from .._runsc.lease import Lease
from .._runsc.plan import JobSpec

MEMORY_MIB = 2048
LIMITS = {"timeout": 120, "total_memory_mib": MEMORY_MIB, "cpu_time": None, "max_output": MIB}
_LIMIT_NAMES = {"timeout": "time", "memory": "memory", "cpu": "CPU time"}


def run(lease: Lease, job: JobSpec, argv: list[str], directory: str, own: dict[str, Any]) -> Result:
    """`job` is the run's, of which this takes the variables and makes the files."""
    defaults = lease.plan.job
    spec = job.replace(
        argv=argv,
        workdir=directory,
        limits=defaults.limits,
        rlimits={},
        watch=None,
        pass_fds=(),
        on_max_output="truncate",
    )
    step = lease.bare()
    step.attachments.append(hints := Hints())
    hints.start(step)
    spec = with_limits(spec, LIMITS | own, lease.plan.boot)
    with step:
        result = execute(step, spec, Captured(), if_missing=needs(argv[0]))
    if result.status == "error":
        raise LauncherError(result.message)
    if not lease.is_shared:
        lease.handle.meter.await_freed_memory()
    return result


def needs(program: str) -> str:
    return (
        f"this language needs {program}, which the sandbox does not find; install it and put it "
        "on PATH, without --no-toolchains"
    )


def failure(compiled: Result) -> dict[str, Any]:
    """The fields of the snippet's own result."""
    why = compiled.message or "see its output"
    if limit := _LIMIT_NAMES.get(compiled.status):
        why = f"it ran out of {limit}; raise --compile-timeout or compile_limits"
    kept = {
        name: getattr(compiled, name) for name in ("status", "exit_code", "signal", "id", "hints")
    }
    return kept | {"message": f"compilation failed: {why}", "compile": compiled}
