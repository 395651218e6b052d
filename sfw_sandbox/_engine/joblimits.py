"""The limits of one job, in a sandbox that was booted with others."""

import resource
from typing import Any

from .._model.errors import SandboxError
from .._model.limits import stack_within
from .._model.units import MIB
from .._plan.plan import BootSpec, JobSpec

# The resource, and its value for a limit. The worker counts as a process.
_RLIMITS = {
    "memory_mib": (resource.RLIMIT_AS, MIB, 0),
    "max_open_files": (resource.RLIMIT_NOFILE, 1, 0),
    "max_processes": (resource.RLIMIT_NPROC, 1, 1),
}


def applied(spec: JobSpec, own: dict[str, Any], boot: BootSpec) -> JobSpec:
    if own.get("tmp_mib", spec.limits.tmp_mib) != spec.limits.tmp_mib:
        raise SandboxError("tmp_mib is fixed when a sandbox boots; set it in the config")
    rlimits = dict(spec.rlimits)
    for name, (number, unit, extra) in _RLIMITS.items():
        ceiling = getattr(boot.process.limits, name)
        if (value := own.get(name, ceiling)) != ceiling:
            if ceiling and (value is None or value > ceiling):
                raise SandboxError(
                    f"a job can only lower {name}, from {ceiling}; raise the config's"
                )
            rlimits[number] = value * unit + (extra and extra + boot.process.lasting)
    if own.get("memory_mib") and not own.get("stack_mib"):
        own = own | {"stack_mib": stack_within(own["memory_mib"], spec.limits.stack_mib or 8)}
    is_metered = spec.is_metered or bool(own.get("cpu_time") or own.get("total_memory_mib"))
    return spec.with_choices(own).replace(rlimits=rlimits, is_metered=is_metered)
