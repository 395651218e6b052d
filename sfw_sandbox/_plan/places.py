"""Where a mount may go."""

from __future__ import annotations

import os

from .._model.caller import KERNEL_DIRECTORIES
from .._model.errors import SandboxError
from .._sys import paths
from .._wire import layout
from .view import Bind, View


def is_reserved(destination: str) -> bool:
    if destination in ("/", "/tmp", "/dev/shm"):
        return True
    provided = (*KERNEL_DIRECTORIES, layout.PRIVATE, layout.UPPER_LAYER)
    return paths.within_any(destination, provided) and not paths.within(destination, "/dev/shm")


def checked_mount_point(view: View, bind: Bind) -> list[str]:
    """The host path that `bind` is mounted on, if it is on one."""
    try:
        os.fsencode(bind.source + bind.destination).decode()
    except UnicodeDecodeError:
        raise SandboxError(
            f"gVisor cannot mount {bind.destination}, which is not UTF-8; rename it"
        ) from None
    outer = view.above(bind.destination)
    if outer is None or not outer.source:
        return []
    # runsc would create a missing mount point, on the host, and leave it there.
    point = paths.rebase(bind.destination, outer.destination, outer.source)
    if paths.trace(point)[0] != point or not os.path.exists(point):
        raise SandboxError(
            f"cannot mount at {bind.destination}: it is inside the mount of {outer.source}, where "
            f"{point} does not exist; create it, or choose a destination such as /data"
        )
    if os.path.isdir(point) != bind.is_directory:
        raise SandboxError(
            f"cannot mount at {bind.destination}: a file and a directory cannot replace each "
            "other; choose another destination"
        )
    return [point]
