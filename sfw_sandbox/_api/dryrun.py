"""What a run would expose, without running anything."""

from __future__ import annotations

from typing import Any

from .._plan.plan import Plan
from .._runsc import spec
from .._runsc.command import Command
from .._runsc.runsc import Runsc
from .._sys import host
from .._wire import layout


def describe(runsc: Runsc, plan: Plan, argv: list[str], *, lasting: bool) -> dict[str, Any]:
    directory = f"{host.state_path()}/live/ID"
    command = Command(runsc, plan, lasting=lasting)
    mounts = []
    for bind in plan.binds:
        mode = "hidden" if not bind.source else "rw" if bind.writable else "ro"
        mounts.append(
            {
                "source": bind.source or None,
                "destination": bind.destination,
                "mode": "cow" if bind.destination == plan.cow else mode,
                "reason": bind.reason,
            }
        )
    mounts += [
        {"source": None, "destination": path, "mode": "tmpfs", "reason": "scratch"}
        for path in spec.SCRATCH
    ]
    return {
        "version": 1,
        "argv": argv,
        "workdir": plan.workdir,
        "mounts": mounts,
        "files": sorted([*plan.copied, *plan.generated]),
        "links": plan.links,
        "env": sorted([*plan.env, layout.ID_VARIABLE]),
        "network": plan.network,
        "allow_net": plan.allow_net,
        "limits": plan.limits._asdict(),
        "runsc": command.words(directory, "ID"),
        "spec": spec.oci_spec(plan, directory, "ID", command),
    }
