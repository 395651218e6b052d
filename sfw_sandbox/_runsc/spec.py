"""A plan as runsc and the worker need to hear it. Pure: nothing here touches the disk."""

from __future__ import annotations

import os
import resource

from .._config import limits as limit_rules
from .._config.units import MIB
from .._fs.mounts import FIRST_MOUNTS, Bind, Scratch
from .._sys import paths
from .._wire import layout
from . import program, seccomp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .._wire.shapes import HomeSetup, ImageSetup, Setup
    from .command import RunscCommand
    from .plan import BootSpec

# In the bundle: the directory of the file that holds the upper layer.
LAYER = "layer"
# runsc needs a descriptor for each bind, and does not boot once it holds about 250.
_MOST_MOUNTS = 200
_CAPABILITIES = {"KILL": 5, "SETUID": 7, "SETPCAP": 8}
# For writing the id maps of the jobs' user namespace, after which the worker drops them.
_MAPPING_CAPABILITIES = ("SETGID", "SETFCAP")
# For the rule in redirect.py and for low ports. The worker drops these too.
_NAMING_CAPABILITIES = ("NET_ADMIN", "NET_RAW", "NET_BIND_SERVICE")
# For overlayfs, for telling several jobs apart, and for clearing up after one. runsc gives the
# sentry the same capabilities in its own user namespace, so a plain run goes without.
_MORE_CAPABILITIES = {"CHOWN": 0, "DAC_OVERRIDE": 1, "FOWNER": 3, "SYS_PTRACE": 19}
_MORE_CAPABILITIES |= {"SYS_ADMIN": 21, "MKNOD": 27}
_MOUNTING_CAPABILITIES = {"SYS_ADMIN": _MORE_CAPABILITIES["SYS_ADMIN"]}
# Root in an image has Docker's, less NET_RAW, MKNOD and SETFCAP, which could reach the host.
_ROOTS_CAPABILITIES = {"CHOWN": 0, "DAC_OVERRIDE": 1, "FOWNER": 3, "FSETID": 4, "KILL": 5}
_ROOTS_CAPABILITIES |= {"SETGID": 6, "SETUID": 7, "SETPCAP": 8, "NET_BIND_SERVICE": 10}
_ROOTS_CAPABILITIES |= {"SYS_CHROOT": 18, "AUDIT_WRITE": 29}
# For unlinking the worker's process from the host's Python. The worker drops this as well.
_LEAVING_CAPABILITIES = ("SYS_RESOURCE",)
# The first build that was seen to send SIGWINCH itself. A second one does less harm than none.
_SIGNALS_RESIZE_FROM = 20260817


def _capabilities(boot: BootSpec) -> dict[str, int]:
    if boot.image:
        return _ROOTS_CAPABILITIES | _MORE_CAPABILITIES
    return _CAPABILITIES | (
        _MORE_CAPABILITIES
        if boot.process.is_long_lived or boot.workspace or boot.guards.covers
        else {}
    )


def _pinning_capabilities(boot: BootSpec) -> dict[str, int]:
    """For pinning a new mask in a writable mount. The jobs' own user namespace can grant it."""
    return _MOUNTING_CAPABILITIES if boot.view().writable_mounts() else {}


def _floors(boot: BootSpec) -> dict[str, int]:
    """The worker itself needs this much. Tighter limits are put on each job as it starts."""
    return {"AS": 128 * MIB, "NOFILE": 4096 if boot.network.publishes else 1024}


def _rlimits(boot: BootSpec) -> dict[str, int]:
    limits = boot.process.limits
    values = {
        "AS": limits.memory_mib and limits.memory_mib * MIB,
        # A layer has a limit of its own, but this is the only one that a writable mount has.
        "FSIZE": limits.tmp_mib * MIB * bool(not boot.has_layer or boot.view().writable_mounts()),
        "NOFILE": limits.max_open_files or min(limit_rules.host_open_files(), 1 << 20),
        "NPROC": limits.max_processes and limits.max_processes + boot.own_tasks,
    }
    return {"CORE": 0} | {name: value for name, value in values.items() if value}


def first_mounts(boot: BootSpec) -> list[Scratch]:
    """An image has its own `/tmp`, since its builds and commits keep files there."""
    return [mount for mount in FIRST_MOUNTS if not (boot.image and mount.destination == "/tmp")]


def scratch(boot: BootSpec) -> list[str]:
    """Every tmpfs."""
    return [m.destination for m in (*first_mounts(boot), *boot.mounts) if isinstance(m, Scratch)]


def _closed_directories(boot: BootSpec) -> list[str]:
    """Those in scratch that only lead to files which the command can remove.

    A file that was moved up into one would be lost with the sandbox.
    """
    view, tops = boot.view(), layout.SHARED_SCRATCH
    return sorted(
        {
            directory
            for path in (() if boot.image else boot.removable_trees())
            for directory in paths.ancestors(path)
            if paths.within_any(directory, tops) and not boot.home.is_open(directory)
            if view.covering(directory) in (None, view.mounts.get(layout.VAR_TMP))
            if not view.host_path(directory)
            # pytest inside needs the directory in which pytest outside may have made the project.
            if directory not in tops and not os.path.basename(directory).startswith("pytest-of-")
        }
    )


def own_paths(boot: BootSpec) -> dict[str, str]:
    """For each destination, a path in the sandbox's root, from where the gofer can mount again."""
    return {mount.destination: layout.MASK % number for number, mount in enumerate(boot.mounts)}


def _late_masks(boot: BootSpec) -> set[str]:
    """The places of the hidden files that runsc has no room for. `MaskWatcher` covers them."""
    excess = len(boot.mounts) - _MOST_MOUNTS
    if excess <= 0:
        return set()
    view = boot.view()
    fitting = [
        mask.destination
        for mask in (boot.masks() if boot.guards.hiding.is_watched else ())
        if mask.keeps_out and not mask.is_directory
        if isinstance(outer := view.above(mask.destination), Bind) and not outer.is_cached
    ]
    return set(fitting[-excess:])


def oci_spec(
    boot: BootSpec, directory: str, sandbox_id: str, command: RunscCommand
) -> dict[str, Any]:
    own, size = own_paths(boot), boot.process.limits.tmp_mib * MIB
    unstaged = (*first_mounts(boot), *(boot.image.workers_mounts if boot.image else ()))
    left_out = {*command.in_root, *(boot.stage + place for place in _late_masks(boot))}
    mounts = [
        {"destination": place, **mount.oci(f"{directory}/root{own.get(mount.destination)}", size)}
        for stage, listed in (("", unstaged), (boot.stage, boot.mounts))
        for mount in listed
        if (place := stage + mount.destination) not in left_out
    ]
    if boot.image:
        erofs = {"type": "erofs", "source": boot.image.path, "options": ["ro"]}
        mounts.append({"destination": layout.IMAGE, **erofs})
    hints = {}
    if boot.has_layer:
        # With these hints, a bind becomes a tmpfs whose pages lie in a file in its source.
        source = f"{directory}/{LAYER}"
        place = boot.stage + layout.UPPER_LAYER
        mounts.append({"destination": place, "type": "bind", "source": source})
        hints = {"source": source, "type": "tmpfs", "share": "container"}
    mapping = _MORE_CAPABILITIES if boot.process.user == (0, 0) else _MAPPING_CAPABILITIES
    naming = _NAMING_CAPABILITIES if boot.network.has_proxy else ()
    leaving = _LEAVING_CAPABILITIES if boot.image else ()
    names = dict.fromkeys((*_capabilities(boot), *mapping, *naming, *leaving))
    capabilities = [f"CAP_{name}" for name in names]
    rlimits = {name: max(n, _floors(boot).get(name, 0)) for name, n in _rlimits(boot).items()}
    # No user namespace: runsc makes its own, whereas one named here would need `newuidmap`.
    namespaces = [
        "pid",
        "mount",
        "ipc",
        "uts",
        *(["network"] if boot.network.mode == "none" else []),
    ]
    # The worker needs neither a locale nor a time zone, and loading them costs boot time.
    variables = [f"{layout.ID_VARIABLE}={sandbox_id}", "LC_ALL=C", "TZ=UTC0"]
    if "LD_LIBRARY_PATH" in os.environ:
        variables.append(
            f"LD_LIBRARY_PATH={os.path.dirname(os.path.dirname(boot.process.python))}/lib"
        )
    # Under that name, root's `pkill python` misses the worker.
    python = layout.INIT if boot.image else boot.process.python
    return {
        "ociVersion": "1.0.2",
        "hostname": "sandbox",
        "annotations": {f"dev.gvisor.spec.mount.layer.{key}": hints[key] for key in hints},
        "root": {"path": f"{directory}/root", "readonly": True},
        "mounts": mounts,
        "process": {
            "args": [python, "-ISB", "-X", "utf8", "-c", program.START],
            "env": variables,
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": not boot.allows_suid,
            # The worker's alone: it empties the bounding set before it starts a job.
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "rlimits": [{"type": f"RLIMIT_{k}", "soft": n, "hard": n} for k, n in rlimits.items()],
        },
        "linux": {"namespaces": [{"type": name} for name in namespaces]},
    }


def worker_setup(boot: BootSpec, *, allows_setgid: bool) -> Setup:
    rlimits, tmpfs, filled_anew = _rlimits(boot), scratch(boot), _filled_anew(boot)
    cow = boot.workspace.tops() if boot.workspace else {}
    in_cow = [mount for mount in boot.mounts if boot.is_in_workspace(mount.destination)]
    # Masks need no keeping: the host's side of the lower layer shows them too.
    keep = [b.destination for b in in_cow if b.is_fixed and b.destination not in cow.values()]
    keep = [b.destination for b in in_cow if paths.within_any(b.destination, keep)]
    return {
        "user": boot.process.user,
        "capabilities": list((_capabilities(boot) | _pinning_capabilities(boot)).values()),
        "image": _image(boot),
        "home": _home(boot),
        "filter": seccomp.program_for_image(boot.runsc.date)
        if boot.image
        else seccomp.program(boot.runsc.date, allows_setgid=allows_setgid, has_overlay=bool(cow)),
        "rlimits": {
            getattr(resource, f"RLIMIT_{name}"): rlimits[name]
            for name, floor in _floors(boot).items()
            if rlimits.get(name, floor) < floor
        },
        "links": {
            os.fsencode(path): os.fsencode(target)
            for path, target in boot.root.links.items()
            if paths.within_any(path, filled_anew) and path not in boot.home.unlinked
        },
        "copies": {os.fsencode(to): os.fsencode(of) for to, of in boot.root.scratch_copies.items()},
        "home_files": {
            os.fsencode(path): os.fsencode(text)
            for path, text in boot.root.home_files.items()
            if paths.within_any(path, filled_anew)
        },
        "mounts": [os.fsencode(m.destination) for m in boot.mounts if not isinstance(m, Scratch)],
        "scratch": [os.fsencode(path) for path in tmpfs],
        "closed": [os.fsencode(path) for path in _closed_directories(boot)],
        "is_long_lived": boot.process.is_long_lived,
        "cow": {os.fsencode(name): os.fsencode(path) for name, path in cow.items()},
        "keep": [os.fsencode(path) for path in keep],
        "covers": [os.fsencode(path) for path in boot.guards.covers],
        "proxy": boot.network.has_proxy,
        "forwards": list(boot.network.forwards),
        "names": [name.encode() for name in boot.network.names],
        "nat_table": _nat_table(boot) if boot.network.has_proxy else b"",
        "loopback": list(boot.network.loopback),
        "signals_resize": (boot.runsc.date or 0) >= _SIGNALS_RESIZE_FROM,
        "probe": not boot.runsc.is_supported,
    }


def _has_kept_home(boot: BootSpec) -> bool:
    return any(mount.destination == layout.KEPT_HOME for mount in boot.mounts)


def _filled_anew(boot: BootSpec) -> list[str]:
    """Where the worker puts our links and files, anew after each wipe."""
    return [*scratch(boot), *([boot.home.path] if not boot.image or _has_kept_home(boot) else ())]


def _image(boot: BootSpec) -> ImageSetup | None:
    if not (image := boot.image):
        return None
    places, filled_anew = boot.view().outermost(), _filled_anew(boot)
    places += [layout.UPPER_LAYER] if boot.workspace else []
    return {
        "places": list(map(os.fsencode, places)),
        "files": list(map(os.fsencode, image.staged_files())),
        "links": {
            os.fsencode(path): os.fsencode(target)
            for path, target in image.links.items()
            if not paths.within_any(path, filled_anew)
        },
        "ways": list(map(os.fsencode, image.ways)),
        "workdirs": list(map(os.fsencode, image.workdirs)),
        "tmp_size": boot.process.limits.tmp_mib * MIB * image.limits_tmp,
        "capabilities": list(_ROOTS_CAPABILITIES.values()),
        "allows_suid": boot.allows_suid,
    }


def _home(boot: BootSpec) -> HomeSetup:
    home, view = boot.home, boot.view()

    def with_sources(places: Sequence[str]) -> dict[bytes, bytes]:
        return {os.fsencode(place): os.fsencode(home.real(place)) for place in places}

    is_kept = _has_kept_home(boot)
    # What leads to a mount can be written only where it lies in scratch.
    fixed = [path for path in home.carried if home.real(path) in view.mounts]
    fixed += [path for path in home.carried if not paths.within_any(path, scratch(boot))]
    return {
        "path": os.fsencode(home.path),
        "kind": "kept" if is_kept else "named" if home.is_named or boot.image else "scratch",
        "size": boot.process.limits.tmp_mib * MIB,
        "carried": with_sources(home.carried),
        "fixed": list(map(os.fsencode, fixed)),
        "copied": list(map(os.fsencode, home.copied)),
        "layered": with_sources(home.layered),
        "programs": with_sources(home.programs),
    }


def _nat_table(boot: BootSpec) -> bytes:
    from .redirect import nat_table

    return nat_table(boot.network.loopback)
