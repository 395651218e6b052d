"""A pool's waiting Python: how it is started, and which snippets it can take."""

import marshal
import os
import re
import sys
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .._config.checks import as_list
from .._config.errors import SandboxError, printable
from .._config.text import parse_json
from .._config.units import MIB
from .._fs.toolchains import program_path
from .._job import tasks
from .._job.execute import execute
from .._job.io import Io
from .._job.outputs import Capture
from .._runsc.handle import Handle
from .._runsc.lease import Lease
from .._runsc.plan import JobSpec, Plan
from .imports import Imports
from .languages import runner

VARIABLES = {"MPLBACKEND": "Agg", "PYTHONUNBUFFERED": "1"}
# What an interpreter or a common module reads only as it starts.
_READ_AT_START = re.compile(
    r"(PYTHON|PYENV_|LD_|LC_|MALLOC_|MPL|OMP_|OPENBLAS_|MKL_|NPY_|XDG_).*|LANG|TZ|HOME|PATH|TMPDIR"
)
# gVisor copies all of the heap for each fork, and compiling the whole at once would double that.
_IN_PARTS = r"import sys; [exec(p, globals()) for p in sys.argv.pop(1).split('\n\n\n')]"
_LARGEST_HANDOVER = 30_000
_PRELOAD_SECONDS, _PRELOAD_OUTPUT = 120, 16 * MIB


def python_in(plan: Plan, chosen: str | None) -> str:
    """Unless one was chosen, the caller's own, if the sandbox shows it."""
    if chosen or plan.boot.image:
        return chosen or "python3"
    python, view = program_path(sys.executable), plan.boot.view()
    return python if sys.executable and view.host_path(view.resolve(python)) else "python3"


def checked_modules(modules: Any) -> tuple[str, ...]:
    for name in (modules := as_list(modules, "preload")):
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("."))):
            raise SandboxError(f"invalid --preload {name!r}: name one module, such as pandas")
    return tuple(modules)


class Preloaded(NamedTuple):
    python: str | None
    modules: Sequence[str]

    def start(self, lease: Lease, is_awaited: bool) -> bool:
        """Have such an interpreter wait in a sandbox. False if nothing had to be started."""
        handle = lease.handle
        # Earlier changes are put in place later, and the modules could be among them.
        if lease.plan.base or (is_awaited and not self.modules):
            return False
        spec = self._spec(lease.plan)
        if isinstance(handle.standby, Standby) and handle.standby.spec == spec:
            return False
        handle.standby = None
        handle.standby = Standby(lease, spec)
        return True

    def _spec(self, plan: Plan) -> JobSpec:
        program = runner("snippet.py") + runner("standby.py")
        forks = "forks" if plan.boot.process.is_long_lived else ""
        return plan.job.replace(
            argv=[python_in(plan, self.python), "-c", _IN_PARTS, program, forks, *self.modules],
            env={**VARIABLES, **plan.job.env},
            workdir=plan.job.workdir if self.modules else "/",
            limits=plan.job.limits.replace(
                timeout=_PRELOAD_SECONDS, cpu_time=None, max_output=_PRELOAD_OUTPUT
            ),
            pass_fds=(),
            is_standby=True,
        )


class Standby:
    """Making it starts the interpreter, which lists its imports on descriptor 3."""

    def __init__(self, lease: Lease, spec: JobSpec) -> None:
        self.spec, listing, began = spec, Capture(3), time.time_ns()
        result = execute(lease, spec, Io(None, [Capture(1), Capture(2), listing]))
        if not result.ok:
            last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            said = printable((result.message or last_line)[:300])
            raise SandboxError(f"cannot preload ({said}); check the modules' names")
        try:
            imports = Imports(lease.plan.boot.view(), began, **parse_json(listing.value()))
        except (ValueError, TypeError, AttributeError):
            raise SandboxError(
                "cannot tell what was preloaded; leave out any module that uses descriptor 3"
            ) from None
        self._imports = imports

    def is_current(self, asked_ns: int) -> bool:
        return self._imports.are_current(asked_ns)

    def is_shadowed_in(self, directory: str) -> bool:
        return self._imports.are_shadowed_in(directory)

    def dismiss(self, plan: Plan, handle: Handle) -> None:
        handle.standby = None
        tasks.run_task(Lease(plan, handle), ("dismiss",), lambda reader: None)
        handle.meter.await_freed_memory()

    def handover(self, job: JobSpec, arguments: Sequence[str], modules: Collection[str]) -> bytes:
        """What makes it run a job that brings these modules, or nothing if that needs a new one."""
        own = self.spec
        changed = {name: value for name, value in job.env.items() if own.env.get(name) != value}
        if (
            (own.argv[0], own.limits.stack_mib) != (job.argv[0], job.limits.stack_mib)
            or own.user != job.user
            or job.pass_fds
            or any(map(_READ_AT_START.fullmatch, changed))
            or self._imports.have_read(changed)
            or self._imports.clash_with(modules)
        ):
            return b""
        variables = {os.fsencode(name): os.fsencode(value) for name, value in changed.items()}
        words = list(map(os.fsencode, arguments))
        # Any Python reads that version.
        message = marshal.dumps((words, variables, os.fsencode(job.workdir), dict(job.rlimits)), 2)
        return message if len(message) <= _LARGEST_HANDOVER else b""
