"""The file system as a command will see it: binds of host paths, masks and links."""

from __future__ import annotations

import os

from .._model.value import Value
from .._sys import paths

# What a mask shows: nothing, or the file without its credentials.
EMPTY, REDACTED = "empty", "redacted"
# Or one of git's own files, which then tells git of the hidden ones. See hiddengit.py.
INDEX, EXCLUDE = "index", "exclude"


class Bind(Value):
    """`source` is a resolved host path. Without one, this is a mask, or if writable a tmpfs."""

    source: str
    destination: str
    reason: str
    writable: bool = False
    is_directory: bool = True
    # Asked for by name, or needed by the worker: no guard removes it.
    named: bool = False
    # Of a mask: the host path below it, what it shows, and whether `--show` would lift it.
    hides: str = ""
    form: str = EMPTY
    is_found: bool = False
    # The path that makes it a secret, if that is a symlink to it or where it was before.
    known_as: str = ""
    # The hidden names that git tracks from this path on, or that this file of git's must tell of.
    names: tuple[str, ...] = ()

    @classmethod
    def mask(cls, real: str, reason: str) -> Bind:
        return cls("", real, reason, is_directory=os.path.isdir(real), hides=real)

    @property
    def is_mask(self) -> bool:
        return not self.source and not self.writable

    @property
    def is_tmpfs(self) -> bool:
        return not self.source and self.writable

    @property
    def is_asked_for(self) -> bool:
        return self.reason in ("--ro", "--rw", "SFW_TYPE_CACHE")


class View:
    def __init__(self) -> None:
        self.binds: dict[str, Bind] = {}
        self.links: dict[str, str] = {}
        self._targets: dict[str, str | None] = {}

    def trace(self, path: str) -> tuple[str, dict[str, str]]:
        """`paths.trace`, reading each link of the host only once."""
        return paths.trace(path, self._host_link)

    def _host_link(self, path: str) -> str | None:
        if path not in self._targets:
            self._targets[path] = paths.read_link(path)
        return self._targets[path]

    def add(self, bind: Bind) -> None:
        self.binds[bind.destination] = bind

    def expose(self, path: str, reason: str, *, named: bool = False) -> None:
        """Show a host path read-only at its own place, with the links that lead to it."""
        real, links = self.trace(path)
        if os.path.exists(real):
            self.links.update(links)
            if real not in self.binds or named:
                self.add(Bind(real, real, reason, is_directory=os.path.isdir(real), named=named))

    def covering(self, inside: str) -> Bind | None:
        """The innermost bind at or above a path."""
        while inside:
            if inside in self.binds:
                return self.binds[inside]
            inside = inside.rpartition("/")[0]
        return None

    def is_free(self, inside: str) -> bool:
        return self.covering(inside) is None

    def sorted_binds(self) -> list[Bind]:
        """In the order of mounting: outer ones first."""
        return sorted(self.binds.values(), key=lambda bind: bind.destination.split("/"))

    def writable_trees(self) -> list[str]:
        """The host directories that the user lets the command write in."""
        return [bind.source for bind in self.writable_mounts() if bind.is_directory]

    def writable_mounts(self) -> list[Bind]:
        return [bind for bind in self.binds.values() if bind.writable and bind.is_asked_for]

    def above(self, inside: str) -> Bind | None:
        return self.covering(inside.rpartition("/")[0])

    def host_path(self, inside: str) -> str | None:
        bind = self.covering(inside)
        return paths.rebase(inside, bind.destination, bind.source) if bind and bind.source else None

    def shows(self, real: str) -> bool:
        """Whether a resolved host path is visible at its own place."""
        return self.host_path(real) == real

    def resolve(self, inside: str) -> str:
        """Follow the links on a path as the sandbox will."""
        return paths.trace(inside, self._link_inside)[0]

    def _link_inside(self, inside: str) -> str | None:
        if inside in self.binds:
            return None
        outside = self.host_path(inside)
        return self._host_link(outside) if outside else self.links.get(inside)

    def places_of(self, real: str) -> list[str]:
        """Everywhere that a resolved host path is visible."""
        places = [
            paths.rebase(real, bind.source, bind.destination)
            for bind in self.binds.values()
            if bind.source and paths.within(real, bind.source)
        ]
        return [place for place in dict.fromkeys(places) if self.host_path(place) == real]

    def writable_places(self, real: str) -> list[str]:
        return [p for p in self.places_of(real) if (bind := self.covering(p)) and bind.writable]
