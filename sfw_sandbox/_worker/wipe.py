"""Clearing a reused sandbox between two jobs. Nothing else runs then, so there is no fork."""

import errno
import posix

from .._wire import libc
from . import mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CLONE_NEWIPC = 0x08000000


def wipe(setup: "dict[str, Any]") -> None:
    """Raises OSError unless the sandbox is as good as new."""
    keep = [*setup["mounts"], *setup["devices"]]
    for path in keep:
        posix.lstat(path)
    for folder in (b"/tmp", b"/dev/shm", b"/dev"):
        _empty(folder, posix.stat(folder).st_dev, keep, 0)
        posix.chmod(folder, 0o755 if folder == b"/dev" else 0o1777)
    mounts.furnish_scratch(setup["links"])
    libc.call("unshare", _CLONE_NEWIPC)


def _empty(folder: bytes, device: int, keep: list[bytes], depth: int) -> None:
    for name in posix.listdir(folder):
        path = folder + b"/" + name
        if path in keep:
            continue
        status = posix.lstat(path)
        # A job can move a mount by renaming a folder above it. The host's files are not scratch.
        if status.st_dev != device or depth > 200:
            raise OSError(errno.EXDEV, "not scratch")
        if status.st_mode >> 12 != 0o04:
            posix.unlink(path)
            continue
        _empty(path, device, keep, depth + 1)
        if any(kept.startswith(path + b"/") for kept in keep):
            posix.chmod(path, 0o755)
        else:
            posix.rmdir(path)
