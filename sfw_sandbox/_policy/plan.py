"""A `Plan` is a `Config` worked out against this host: all that boot and jobs need to know."""

from __future__ import annotations

import os

from .limits import Limits
from .value import Value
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
    # Paths whose replacement, arrival or removal would make this plan wrong, as they were.
    witnesses: dict[str, tuple[int, ...]]
    limits: Limits
    # Defaults for each job.
    env: dict[str, str]
    workdir: str
    umask: int
    stop_signal: int
    kill_after: float
    # Every path that is hidden, or would be if it existed.
    guarded: list[str]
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
        return all(
            identity(path, by_content=path in self.copied) == was
            for path, was in self.witnesses.items()
        )

    def pack(self) -> dict[str, Any]:
        """The plan as plain data, for another process of this user."""
        return vars(self) | {"binds": [vars(b) for b in self.binds], "limits": vars(self.limits)}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Plan:
        fields = dict(packed)
        fields["binds"] = [Bind(**bind) for bind in packed["binds"]]
        fields["limits"] = Limits(**packed["limits"])
        return cls(**fields)


def identity(path: str, *, by_content: bool = False) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return (status.st_dev, status.st_ino, status.st_ctime_ns if by_content else 0)
