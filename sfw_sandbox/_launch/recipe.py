"""Telling whether a sandbox that was booted ahead is the very one that a run would boot."""

from __future__ import annotations

import os

from .._model.limits import Limits
from .._plan.plan import Plan, identity
from .._runsc import program
from .._runsc.runsc import Runsc
from .._sys import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Recipe = dict[str, Any]

_BOOT_LIMITS = ("memory_mib", "tmp_mib", "max_processes", "max_open_files")


def of(runsc: Runsc, plan: Plan) -> Recipe:
    """All that a boot depends on, as plain data. It holds nothing of a job's, and no secret."""
    limits = Limits(**{name: getattr(plan.limits, name) for name in _BOOT_LIMITS})
    neutral: Recipe = {"env": {}, "upstream": {}, "notices": [], "workdir": "/", "umask": 0}
    # The memory limit is the run's to enforce, so a boot need not refuse on its account.
    booted = plan.replace(
        limits=limits.replace(total_memory_mib=None), stop_signal=0, kill_after=0, **neutral
    )
    # A sandbox inherits these from whoever starts it.
    namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid", "user")]
    inherited = [os.getegid(), os.getgroups(), sorted(os.sched_getaffinity(0))]
    return {
        "runsc": runsc._asdict(),
        "plan": booted.pack(),
        "versions": versions(runsc.path),
        "surroundings": [*namespaces, *inherited, host.read_text("/proc/self/cgroup")],
    }


def versions(runsc: str) -> list[object]:
    return [program.stamp(), identity(runsc, by_content=True)]


def ingredients(recipe: Recipe) -> tuple[Runsc, Plan]:
    return Runsc(**recipe["runsc"]), Plan.unpack(recipe["plan"])
