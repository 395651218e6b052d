"""A pool's waiting Python: how it is started, and which snippets it can take."""

import marshal
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._launch.handle import Handle
from .._model.checks import as_list
from .._model.errors import SandboxError
from .._model.units import MIB
from .._plan.plan import JobSpec, Plan
from .._plan.toolchains import program_path
from .languages import runner

VARIABLES = {"MPLBACKEND": "Agg", "PYTHONUNBUFFERED": "1"}
# What an interpreter or a common module reads only as it starts.
_READ_AT_START = re.compile(
    r"(PYTHON|PYENV_|LD_|LC_|MALLOC_|MPL|OMP_|OPENBLAS_|MKL_|NPY_|XDG_).*|LANG|TZ|HOME|PATH|TMPDIR"
)
_LARGEST_HANDOVER = 30_000
_PRELOAD_SECONDS, _PRELOAD_OUTPUT = 120, 16 * MIB


def python_in(plan: Plan, chosen: str | None) -> str:
    """Unless one was chosen, the caller's own, if the sandbox shows it."""
    if chosen:
        return chosen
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

    def spec(self, plan: Plan, is_awaited: bool) -> JobSpec | None:
        # Earlier changes are put in place later, and the modules could be among them.
        if plan.base or (is_awaited and not self.modules):
            return None
        program = runner("snippet.py") + runner("standby.py")
        forks = "forks" if plan.boot.process.lasting else ""
        return plan.job.replace(
            argv=[python_in(plan, self.python), "-c", program, forks, *self.modules],
            env={**VARIABLES, **plan.job.env},
            workdir=plan.job.workdir if self.modules else "/",
            limits=plan.job.limits.replace(
                timeout=_PRELOAD_SECONDS, cpu_time=None, max_output=_PRELOAD_OUTPUT
            ),
            pass_fds=(),
            stands_by=True,
        )


def handover(handle: Handle, job: JobSpec, arguments: Sequence[str]) -> bytes:
    """What makes the waiting interpreter run this job, or nothing if it needs a new one."""
    standby, imports = handle.standby, handle.imports
    if not standby or not imports or standby.argv[0] != job.argv[0] or job.pass_fds:
        return b""
    changed = {name: value for name, value in job.env.items() if standby.env.get(name) != value}
    if standby.limits.stack_mib != job.limits.stack_mib or any(
        map(_READ_AT_START.fullmatch, changed)
    ):
        return b""
    if imports.have_read(changed):
        return b""
    variables = {os.fsencode(name): os.fsencode(value) for name, value in changed.items()}
    parts = (
        list(map(os.fsencode, arguments)),
        variables,
        os.fsencode(job.workdir),
        dict(job.rlimits),
    )
    message = marshal.dumps(parts, 2)  # Any Python reads that version.
    return message if len(message) <= _LARGEST_HANDOVER else b""
