"""The attachment that adds the notices to a result, and after a failure the flags that may help."""

from __future__ import annotations

import os

from .._config.result import RAISE_TIMEOUT
from .._runsc.lease import EXPLAIN, Attachment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._config.result import Result
    from .._runsc.lease import Ending, Lease
    from .._runsc.plan import JobSpec, Plan


class Hints(Attachment):
    order = EXPLAIN

    def start(self, lease: Lease) -> None:
        self._lease = lease

    def asides(self) -> list[str]:
        if not (masks := self._lease.masks()):
            return []
        from . import keptout

        return keptout.summary(self._lease.plan, masks)

    def finish(self, result: Result, ending: Ending) -> Result:
        plan, masks = self._lease.plan.replace(job=ending.spec), self._lease.masks()
        found = [*self._lease.notices, *plan.advice.remarks, *result.hints]
        output = os.fsdecode(ending.output)
        program = plan.job.argv[0] if ending.could_not_start and plan.job.argv else None
        lacks_settings = any(plan.advice.left_out.values())
        if port_hint := _about_hosts_port(plan, output, result):
            found.insert(0, port_hint)
            message = result.message and result.message.replace(RAISE_TIMEOUT, f"; {port_hint}")
            result = result.replace(message=message)
        if not result.ok and (output.strip() or program or result.signal or lacks_settings):
            from . import hints

            found += hints.for_failure(plan, program, output, result, is_explained=bool(port_hint))
        if not plan.boot.image and (venv := _venv_of(plan.job)):
            from .bytecode import about_missing

            found += about_missing(plan, venv)
        if masks and not result.ok and result.status in ("exited", "signaled"):
            from . import keptout

            found += keptout.ways_to_show(plan, masks, program or output, has_run=not program)
        kept_out = sorted(mask.hides for mask in masks) or None
        return result.replace(hints=list(dict.fromkeys(found)), kept_out=kept_out)


def _about_hosts_port(plan: Plan, output: str, result: Result) -> str | None:
    if result.ok or result.status not in ("exited", "timeout"):
        return None
    from .networkhints import about_hosts_port

    return about_hosts_port(plan, output, has_timed_out=result.status == "timeout")


def _venv_of(job: JobSpec) -> str | None:
    """The virtual environment that the job's program is from, or that `uv run` would take."""
    program = job.argv[0] if job.argv else ""
    if program == "uv":
        program = ".venv/bin/python"
    elif "/" not in program:
        program = f"{job.env.get('VIRTUAL_ENV', '/nonexistent')}/bin/{program}"
    path = os.path.normpath(os.path.join(job.workdir, program))
    venv = os.path.dirname(os.path.dirname(path))
    is_used = job.argv and os.access(venv + "/pyvenv.cfg", os.F_OK) and os.path.lexists(path)
    return venv if is_used else None
