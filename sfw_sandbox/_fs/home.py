"""The home inside. It has the caller's own path, since tools write that path into projects.

The worker covers that path with an empty directory, and mounts again whatever lay below it. A
mount by runsc would do the same, but then toolchains in the home could not be cached.
"""

from __future__ import annotations

import os

from .._config.caller import Caller
from .._config.value import Value
from .._sys import paths
from .._wire import layout
from . import ecosystems, places
from .mounts import SYSTEM, USER, Bind
from .view import View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

# Besides the hidden directories directly in the home, these must stay writable for tools.
_OPEN = ("go", ".local/share", ".local/state", ".local/lib")


class Home(Value):
    """The paths in its lists are absolute, and lie below `path`."""

    path: str = layout.SPARE_HOME
    # Whether the user has mounted it, so that the worker has nothing to make.
    is_named: bool = False
    # What is mounted again as it was.
    carried: Sequence[str] = ()
    # The same, under a writable layer that goes with the sandbox.
    layered: Sequence[str] = ()
    # Directories of the host's programs. Each gets links to them, so that more can be installed.
    programs: Sequence[str] = ()

    def expanded(self, path: str) -> str:
        return self.path + path[1:] if paths.within(path, "~") else path

    def is_open(self, directory: str) -> bool:
        """Whether it is the home, or a directory there in which any tool may need to write."""
        name = directory.removeprefix(self.path + "/")
        return directory == self.path or name in _OPEN or (name[:1] == "." and "/" not in name)


def place_home(view: View, caller: Caller, *, is_named: bool) -> tuple[Home, str]:
    """The home for the mounts so far, and the value of `HOME`, which may lead there by links."""
    real, links = view.trace(caller.home)
    is_taken = view.bind_over(real) or places.is_reserved(real) or paths.within(real, "/etc")
    # No mount point can be made in a directory of the user's.
    is_crowded = is_named and any(paths.within(path, real) for path in (*view.mounts, *view.links))
    if is_taken or is_crowded or real == layout.VAR_TMP or not paths.is_utf8(real):
        is_named = is_named or bool(view.bind_over(layout.SPARE_HOME))
        return Home(is_named=is_named), layout.SPARE_HOME
    if caller.in_project(*links):
        return Home(real, is_named), real
    view.links.update(links)
    return Home(real, is_named), os.path.normpath(caller.home)


def with_mounts(
    home: Home, view: View, removable: Iterable[str], written_stores: Iterable[str]
) -> Home:
    """`removable` are the trees whose files a command can delete.

    The directories that lead to one stay read-only, or a file that was moved up would be lost.
    """
    if home.is_named:
        return home
    below = {place for place in view.mounts if paths.within(place, home.path)} - {home.path}
    for top in below.intersection(removable):
        ways = [way for way in paths.ancestors(top) if paths.within(way, home.path)]
        below.update(way for way in ways if not home.is_open(way))
    outermost = sorted(place for place in below if below.isdisjoint(paths.ancestors(place)))

    def installed(among: Iterable[str]) -> list[str]:
        mounts = map(view.mounts.get, sorted(set(among).intersection(outermost)))
        return [
            mount.destination
            for mount in mounts
            if isinstance(mount, Bind) and mount.origin == SYSTEM and mount.is_directory
            if not any(
                inner.origin == USER and paths.within(inner.destination, mount.destination)
                for inner in view.mounts.values()
            )
        ]

    layered = installed(written_stores)
    programs = installed(f"{home.path}/{name}" for name in ecosystems.HOME_PROGRAMS)
    carried = [place for place in outermost if place not in (*layered, *programs)]
    return home.replace(carried=carried, layered=layered, programs=programs)
