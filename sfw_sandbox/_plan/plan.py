"""A `Plan` is a `Config` worked out against this host: all that boot and jobs need to know."""

from __future__ import annotations

import os

from .._model.limits import Limits
from .._model.value import Value
from . import guards
from .hostpath import Distrust
from .view import Bind, View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Plan(Value):
    # Fixed at boot.
    binds: list[Bind]
    links: dict[str, str]
    copied: list[str]
    generated: dict[str, str]
    python: str
    network: str
    cow: str | None
    # Symlinks that the worker covers with a read-only file, each with that file's text.
    covers: dict[str, str]
    # Paths whose replacement, arrival or removal would make this plan wrong, as they were.
    identities: dict[str, tuple[int, ...]]
    git_entries: dict[str, list[str]]
    limits: Limits
    # Defaults for each job.
    env: dict[str, str]
    workdir: str
    umask: int
    stop_signal: int
    kill_after: float
    # Every path that is hidden, or would be if it existed.
    guarded: list[str]
    asked: dict[str, list[str]]
    # The trees whose symlinks are not trusted.
    untrusted: list[str]
    # For the proxy.
    allow_net: list[str]
    upstream: dict[str, str]
    # For people.
    notices: list[str]
    secrets: list[str]
    repository: str | None

    def view(self) -> View:
        view = View()
        view.binds = {bind.destination: bind for bind in self.binds}
        view.links = self.links
        return view

    def can_see(self, path: str) -> bool:
        view = self.view()
        return view.host_path(view.resolve(path)) is not None

    def is_current(self) -> bool:
        unchanged = all(
            identity(path, by_content=path in self.copied) == was
            for path, was in self.identities.items()
        )
        return unchanged and self.git_entries == guards.git_entries(self.view().writable_trees())

    def distrust(self) -> Distrust:
        return Distrust(self.untrusted, self.guarded)

    def pack(self) -> dict[str, Any]:
        """The plan as plain data, for another process of this user."""
        return vars(self) | {"binds": [vars(b) for b in self.binds], "limits": vars(self.limits)}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Plan:
        # A supervisor of release 0.1.0 knows nothing of these.
        fields: dict[str, Any] = {"covers": {}, "git_entries": {}, "asked": {}, "untrusted": []}
        fields |= packed
        fields["binds"] = [Bind(**bind) for bind in packed["binds"]]
        fields["limits"] = Limits().replace(**packed["limits"])
        return cls(**fields)


def identity(path: str, *, by_content: bool = False) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return (status.st_dev, status.st_ino, status.st_ctime_ns if by_content else 0)


def descriptor_identity(fd: int) -> tuple[int, ...]:
    """The same for an open file, which this closes."""
    try:
        status = os.fstat(fd)
    finally:
        os.close(fd)
    return (status.st_dev, status.st_ino, 0)
