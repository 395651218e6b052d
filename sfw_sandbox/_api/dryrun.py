"""What a run would expose, without running anything."""

from collections.abc import Sequence
from typing import Any

from .._engine.sources import prepare
from .._model.config import Config
from .._plan import keptout, state
from .._plan.view import EMPTY
from .._runsc import spec
from .._runsc.command import Command
from .._wire import layout


def dry_run(argv: Sequence[str] | None, config: Config | None = None) -> dict[str, Any]:
    """The object that `--dry-run --json` prints. With None for `argv`, of a long-lived sandbox."""
    plan = prepare(config, lasting=argv is None, is_dry_run=True)
    directory = f"{state.path()}/live/ID"
    command = Command(plan.boot)
    mounts = []
    for bind in plan.boot.binds:
        mode = "rw" if bind.writable else "ro"
        if not bind.source:
            mode = "tmpfs" if bind.is_tmpfs else "hidden" if bind.form == EMPTY else "filtered"
        mounts.append(
            {
                "source": bind.source or None,
                "destination": bind.destination,
                "mode": "cow" if bind.destination in (plan.boot.cow, plan.boot.cow_git) else mode,
                "reason": bind.reason,
            }
        )
    mounts += [
        {"source": None, "destination": path, "mode": "tmpfs", "reason": "scratch"}
        for path in spec.SCRATCH
    ]
    return {
        "version": 1,
        "argv": list(argv or ()),
        "workdir": plan.job.workdir,
        "user": "{}:{}".format(*plan.boot.user),
        "mounts": mounts,
        "files": sorted([*plan.boot.copied, *plan.boot.generated]),
        "links": plan.boot.links,
        "env": sorted([*plan.job.env, layout.ID_VARIABLE]),
        "pass_fds": list(plan.job.pass_fds),
        "show": list(plan.boot.hiding.shown.paths),
        "guards_locks": plan.guards_locks,
        "clipboard": plan.job.clipboard,
        "trace": plan.boot.trace,
        "network": plan.boot.network,
        "allow_net": plan.allow_net,
        "forward": [{"port": p, "host": h, "host_port": n} for p, h, n in plan.forward],
        "publish": [{"port": p, "host_address": a, "host_port": n} for p, a, n in plan.publish],
        "cache": plan.home,
        "from": plan.base,
        "asides": keptout.summary(plan, plan.boot.binds),
        "notices": plan.advice.notices,
        "limits": plan.job.limits._asdict(),
        "on_max_output": plan.job.on_max_output,
        "runsc": command.words(directory, "ID"),
        "spec": spec.oci_spec(plan.boot, directory, "ID", command),
    }
