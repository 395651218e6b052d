"""The file system as a command will see it: mounts, by their destinations, and links."""

from __future__ import annotations

import os

from .._sys import paths
from .mounts import SYSTEM, USER, Bind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .mounts import MountSpec


class View:
    def __init__(self, mounts: Iterable[MountSpec] = ()) -> None:
        self.mounts = {mount.destination: mount for mount in mounts}
        self.links: dict[str, str] = {}
        self._targets: dict[str, str | None] = {}

    def trace(self, path: str) -> tuple[str, dict[str, str]]:
        """`paths.trace`, reading each link of the host only once."""
        return paths.trace(path, self._host_link)

    def _host_link(self, path: str) -> str | None:
        if path not in self._targets:
            self._targets[path] = paths.read_link(path)
        return self._targets[path]

    def add(self, mount: MountSpec) -> None:
        self.mounts[mount.destination] = mount

    def expose(self, path: str, reason: str, origin: str = SYSTEM) -> None:
        """Show a host path read-only at its own place, with the links that lead to it."""
        real, links = self.trace(path)
        if os.path.exists(real):
            self.links.update(links)
            if real not in self.mounts or origin != SYSTEM:
                self.add(Bind.of(real, reason, origin))

    def binds(self) -> list[Bind]:
        return [mount for mount in self.mounts.values() if isinstance(mount, Bind)]

    def in_order(self) -> list[MountSpec]:
        """Outer ones first, as they are mounted."""
        return sorted(self.mounts.values(), key=lambda mount: mount.destination.split("/"))

    def covering(self, inside: str) -> MountSpec | None:
        """The innermost mount at or above a path."""
        while inside:
            if inside in self.mounts:
                return self.mounts[inside]
            inside = inside.rpartition("/")[0]
        return None

    def bind_over(self, inside: str) -> Bind | None:
        """The same, if that shows the host."""
        mount = self.covering(inside)
        return mount if isinstance(mount, Bind) else None

    def above(self, inside: str) -> MountSpec | None:
        return self.covering(inside.rpartition("/")[0])

    def outermost(self) -> list[str]:
        """The places of the mounts that lie in no other."""
        return [place for place in self.mounts if not self.above(place)]

    def is_free(self, inside: str) -> bool:
        return self.covering(inside) is None

    def is_writable(self, inside: str) -> bool:
        return bool((mount := self.covering(inside)) and mount.writable)

    def writable_trees(self) -> list[str]:
        """The host directories that the user lets the command write in."""
        return [bind.source for bind in self.writable_mounts() if bind.is_directory]

    def writable_mounts(self) -> list[Bind]:
        return [bind for bind in self.binds() if bind.writable and bind.origin == USER]

    def host_path(self, inside: str) -> str | None:
        bind = self.bind_over(inside)
        return paths.rebase(inside, bind.destination, bind.source) if bind else None

    def shows(self, real: str) -> bool:
        """Whether a resolved host path is visible at its own place."""
        return self.host_path(real) == real

    def resolve(self, inside: str) -> str:
        """Follow the links on a path as the sandbox will."""
        return paths.trace(inside, self._link_inside)[0]

    def _link_inside(self, inside: str) -> str | None:
        if inside in self.mounts:
            return None
        outside = self.host_path(inside)
        return self._host_link(outside) if outside else self.links.get(inside)

    def places_of(self, real: str) -> list[str]:
        """Everywhere that a resolved host path is visible."""
        places = [
            paths.rebase(real, bind.source, bind.destination)
            for bind in self.binds()
            if paths.within(real, bind.source)
        ]
        return [place for place in dict.fromkeys(places) if self.host_path(place) == real]

    def writable_places(self, real: str) -> list[str]:
        return list(filter(self.is_writable, self.places_of(real)))
