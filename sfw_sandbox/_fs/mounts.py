"""The kinds of mount. Each knows how runsc is told of it, and what it needs in the bundle.

`Mask` is one more, in masks.py.
"""

from __future__ import annotations

import os

from .._config.value import Value
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Where a mount comes from. The user named it; the sandbox cannot do without it; it is the project;
# it is the system or a toolchain; or it protects something.
USER, NEEDED, PROJECT, SYSTEM, GUARD = "user", "needed", "project", "system", "guard"


class MountSpec(Value):
    """`reason` is for people, and nothing depends on it."""

    destination: str
    reason: str
    origin: str
    writable = False
    is_directory = True

    @property
    def is_fixed(self) -> bool:
        """Whether it stays where a guard would remove another."""
        return self.origin in (USER, NEEDED)

    @property
    def mode(self) -> str:
        """As a dry run shows it."""
        return "rw" if self.writable else "ro"

    def make(self, own_path: str) -> None:
        """Put whatever this mount shows at its own path in the bundle."""

    def oci(self, own_path: str, scratch_bytes: int) -> dict[str, Any]:
        # runsc ignores maskedPaths and readonlyPaths, so those are binds too.
        options = ["rbind", "rw" if self.writable else "ro", "nosuid", "nodev"]
        return {"type": "bind", "source": own_path, "options": options}


class Bind(MountSpec):
    """A file or directory of the host, by its resolved path.

    gVisor asks the host about each access, unless it `is_cached`, which may miss the host's edits.
    """

    source: str
    writable: bool = False
    is_directory: bool = True
    is_cached: bool = False

    @classmethod
    def of(
        cls, source: str, reason: str, origin: str, at: str = "", *, writable: bool = False
    ) -> Bind:
        """At its own path, unless `at` is given."""
        return cls(at or source, reason, origin, source, writable, not os.path.isfile(source))

    def oci(self, own_path: str, scratch_bytes: int) -> dict[str, Any]:
        return super().oci(self.source, scratch_bytes)


class Generated(MountSpec):
    """A file of our own making, in place of one in another mount."""

    content: bytes
    is_directory = False

    def make(self, own_path: str) -> None:
        with open(own_path, "xb") as file:
            file.write(self.content)


class Scratch(MountSpec):
    """A private, empty directory in memory."""

    # Whether every user can write there, as in `/tmp`.
    is_for_all: bool = False
    writable = True

    @property
    def mode(self) -> str:
        return "tmpfs"

    def oci(self, own_path: str, scratch_bytes: int) -> dict[str, Any]:
        # Programs such as PostgreSQL and ssh distrust a directory of their own that all can write.
        mode = "1777" if self.is_for_all or self.destination in layout.SHARED_SCRATCH else "700"
        options = ["nosuid", "nodev", f"mode={mode}", f"size={scratch_bytes}"]
        return {"type": "tmpfs", "source": "tmpfs", "options": options}


# Every sandbox has these below all others, so they are in no view.
FIRST_MOUNTS = [Scratch(path, "scratch", NEEDED) for path in ("/tmp", "/dev/shm")]
