"""What a run would expose, without running anything."""

from collections.abc import Sequence
from typing import Any

from .._config.config import Config, caller_for, checked_config
from .._config.options import TABLE
from .._explain import keptout
from .._fs import state
from .._fs.mounts import Bind
from .._job.sources import prepare
from .._runsc import spec
from .._runsc.command import RunscCommand
from .._wire import layout
from .shell import settled

_OF_IMAGE = ("name", "id", "entrypoint", "command", "healthcheck")


def dry_run(
    argv: Sequence[str] | None, config: Config | None = None, *, shell: bool = False
) -> dict[str, Any]:
    """The object that `--dry-run --json` prints.

    With None for `argv` it is that of a long-lived sandbox, and with `shell` that of a new shell.
    """
    if shell:
        argv, config = None, settled(checked_config(config), caller_for(checked_config(config)))
    plan = prepare(config, is_long_lived=argv is None, is_supervised=argv is None, is_dry_run=True)
    directory = f"{state.path()}/live/ID"
    command = RunscCommand(plan.boot)
    tops = plan.boot.workspace.tops().values() if plan.boot.workspace else ()
    mounts = [
        {
            "source": mount.source if isinstance(mount, Bind) else None,
            "destination": mount.destination,
            "mode": "cow" if mount.destination in tops else mount.mode,
            "origin": mount.origin,
            "reason": mount.reason,
        }
        for mount in (*plan.boot.mounts, *spec.first_mounts(plan.boot))
    ]
    image = plan.boot.image
    chosen = checked_config(config)._shown()
    return {
        "version": 1,
        "argv": plan.main_command(argv) if argv is not None else [],
        "image": image and {key: getattr(image, key) for key in _OF_IMAGE},
        "workdir": plan.job.workdir,
        "home": plan.boot.home.path,
        "user": (plan.job.user or "0") if image else "{}:{}".format(*plan.boot.process.user),
        "options": {
            option.key: list(value) if option.is_list else value
            for name, value in chosen.items()
            if (option := TABLE.get(name)) and value != option.default and value != []
        },
        "mounts": mounts,
        "files": sorted(image.generated if image else plan.boot.root.contents()),
        "links": plan.boot.root.links,
        "env": sorted([*plan.job.env, layout.ID_VARIABLE]),
        "pass_fds": list(plan.job.pass_fds),
        "show": list(plan.boot.guards.hiding.shown.paths),
        "guards_locks": plan.guards_locks,
        "clipboard": plan.job.clipboard,
        "trace": plan.boot.process.is_traced,
        "network": plan.boot.network.mode,
        "allow_net": plan.allow_net,
        "secrets": [{"name": swap.name, "hosts": list(swap.places)} for swap in plan.swaps],
        "forward": [{"port": p, "host": h, "host_port": n} for p, h, n in plan.forward],
        "publish": [{"port": p, "host_address": a, "host_port": n} for p, a, n in plan.publish],
        "cache": plan.kept_home,
        "from": plan.base,
        "asides": keptout.summary(plan, plan.boot.masks()),
        "notices": plan.advice.notices,
        "limits": plan.job.limits._asdict(),
        "on_max_output": plan.job.on_max_output,
        "runsc": command.words(directory, "ID"),
        "spec": spec.oci_spec(plan.boot, directory, "ID", command),
    }
