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
from .mounts import SYSTEM, USER
from .view import View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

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
    # An image's files and links, of which a kept home gets a copy if it has none.
    copied: Sequence[str] = ()
    # Directories of the host's programs. Each gets links to them, so that more can be installed.
    programs: Sequence[str] = ()
    # Where the host has a link such as `~/.cache`, the home has a directory that can be written.
    # These are such links, each with the resolved path that it leads to.
    unlinked: Mapping[str, str] = {}

    def real(self, place: str) -> str:
        """The path of the mount that one of its lists names."""
        link = next((link for link in self.unlinked if paths.within(place, link)), None)
        return paths.rebase(place, link, self.unlinked[link]) if link else place

    def expanded(self, path: str) -> str:
        return paths.rebase(path, "~", self.path) if paths.within(path, "~") else path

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
    targets = {link: view.resolve(link) for link in view.links if home.is_open(link)}
    unlinked = {link: real for link, real in targets.items() if not view.covering(real)}
    home = home.replace(unlinked=unlinked)
    below = {place for place in view.mounts if paths.within(place, home.path)} - {home.path}
    for link, real in unlinked.items():
        below |= {paths.rebase(p, real, link) for p in view.mounts if paths.within(p, real)}
    for top in below.intersection(removable):
        ways = [way for way in paths.ancestors(top) if paths.within(way, home.path)]
        below.update(way for way in ways if not home.is_open(way))
    outermost = sorted(place for place in below if below.isdisjoint(paths.ancestors(place)))

    def is_installed(place: str) -> bool:
        mount, real = view.mounts.get(home.real(place)), home.real(place)
        is_named = any(m.origin == USER for p, m in view.mounts.items() if paths.within(p, real))
        return bool(mount and mount.origin == SYSTEM and mount.is_directory and not is_named)

    stores = set(written_stores)
    usual = [f"{home.path}/{name}" for name in ecosystems.HOME_PROGRAMS]
    layered = [place for place in outermost if home.real(place) in stores and is_installed(place)]
    programs = [place for place in outermost if place in usual and is_installed(place)]
    carried = [place for place in outermost if place not in (*layered, *programs)]
    return home.replace(carried=carried, layered=layered, programs=programs)
