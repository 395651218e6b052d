"""Where a mount, a copy-on-write layer or a symlink may go."""

from __future__ import annotations

import os

from .._config.caller import KERNEL_DIRECTORIES
from .._config.errors import SandboxError
from .._sys import paths
from .._wire import layout
from . import git
from .mounts import NEEDED, Bind, MountSpec, Scratch
from .view import View


def is_reserved(destination: str) -> bool:
    if destination in ("/", "/tmp", "/dev/shm"):
        return True
    return is_provided(destination) and not paths.within(destination, "/dev/shm")


def is_provided(path: str) -> bool:
    """Whether it lies in one of the mounts that every sandbox has, whatever its root."""
    return paths.within_any(path, (*KERNEL_DIRECTORIES, layout.PRIVATE))


def checked_mount_point(view: View, mount: MountSpec) -> list[str]:
    """The host path that `mount` is mounted on, if it is on one."""
    place = mount.destination
    if not paths.is_utf8(place + (mount.source if isinstance(mount, Bind) else "")):
        raise SandboxError(f"gVisor cannot mount {place}, which is not UTF-8; rename it")
    outer = view.above(place)
    if not isinstance(outer, Bind):
        return []
    # runsc would create a missing mount point, on the host, and leave it there.
    point = paths.rebase(place, outer.destination, outer.source)
    if paths.trace(point)[0] != point or not os.path.exists(point):
        raise SandboxError(
            f"cannot mount at {place}: it is inside the mount of {outer.source}, where "
            f"{point} does not exist; create it, or choose a destination such as /data"
        )
    if os.path.isdir(point) != mount.is_directory:
        raise SandboxError(
            f"cannot mount at {place}: a file and a directory cannot replace each "
            "other; choose another destination"
        )
    return [point]


def checked_for_cow(view: View, top: str) -> str:
    bind = view.covering(top)
    if bind is None or not view.shows(top):
        raise SandboxError(f"--cow cannot use {top}; change to a project directory, or add --ro .")
    if bind.writable:
        raise SandboxError("--cow and --rw both cover the working directory; keep one")
    return top


def git_for_cow(view: View, top: str) -> str | None:
    """A worktree's git directory. Its changes go under `.git`, so the file there must stay."""
    pointer, directory = top + "/.git", git.outside_directory(top)
    outer = view.covering(directory) if directory else None
    if not directory or not outer or outer.writable or not view.shows(directory):
        return None
    # Within its git directory, the worktree's changes would count as that directory's.
    if os.path.islink(pointer) or pointer in view.mounts or paths.within(top, directory):
        return None
    view.add(Bind.of(pointer, "git directory", NEEDED))
    return directory


def _is_in_plain_scratch(view: View, path: str) -> bool:
    mount = view.covering(path)
    return isinstance(mount, Scratch) and not view.above(mount.destination)


def needed_links(view: View, taken: list[str]) -> dict[str, str]:
    """The links that no mount already shows, and that stand in nothing's way."""
    occupied = {above for path in (*taken, *view.links) for above in paths.ancestors(path)}
    return {
        path: target
        for path, target in view.links.items()
        if (view.is_free(path) or _is_in_plain_scratch(view, path))
        and not is_reserved(path)
        and path not in occupied
        and path not in taken
    }


def cache_installations(view: View, installed: list[Bind]) -> None:
    """Cache those of `installed` that are as they were, under no other mount, and not writable."""
    aliases = [bind.source for bind in view.writable_mounts() if bind.source != bind.destination]
    for bind in installed:
        if (
            bind.is_directory
            and view.mounts.get(bind.destination) == bind
            and not view.above(bind.destination)
            and not paths.within_any(bind.destination, ("/tmp", *KERNEL_DIRECTORIES))
            and not any(paths.overlap(bind.source, alias) for alias in aliases)
        ):
            view.add(bind.replace(is_cached=True))
