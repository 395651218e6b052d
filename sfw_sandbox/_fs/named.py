"""The mounts that the user names: `--ro`, `--rw`, `--tmpfs` and `SFW_TYPE_CACHE`."""

from __future__ import annotations

import os

from .._config.caller import Caller
from .._config.config import Config, Mount
from .._config.errors import SandboxError, describe
from .._sys import paths
from .._sys.host import identity
from . import git, guards
from .home import Home
from .hostpath import HostPath, Untrusted, open_directory, open_resolved
from .mounts import USER, Bind, MountSpec, Scratch
from .places import is_reserved
from .view import View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_CACHE_VARIABLE = "SFW_TYPE_CACHE"


class NamedMounts:
    """sources: the identity of each host path as it was checked. env: variables to pass.
    missing: the directories that `--rw` would make, in a plan that makes nothing.
    """

    def __init__(self, view: View, caller: Caller, untrusted: Untrusted, *, makes: bool) -> None:
        self._view = view
        self._caller = caller
        self._untrusted = untrusted
        self._makes = makes
        self.sources: dict[str, tuple[int, ...]] = {}
        self.env: dict[str, str] = {}
        self.missing: list[str] = []

    def add_paths(
        self, config: Config, place_home: Callable[..., tuple[Home, str]]
    ) -> tuple[Home, str]:
        """Where the home goes depends on these mounts, and some of them go into it."""
        mounts = [mount for mount in config.mounts if isinstance(mount, Mount)]
        in_home = [mount for mount in mounts if paths.within(str(mount.destination), "~")]
        self._mount_all([mount for mount in mounts if mount not in in_home])
        if value := self._caller.environ.get(_CACHE_VARIABLE, "").strip():
            self._mount_cache(value)
        is_named = any(os.path.normpath(str(mount.destination)) == "~" for mount in in_home)
        home, variable = place_home(is_named=is_named)
        self._mount_all([m.replace(destination=home.expanded(str(m.destination))) for m in in_home])
        return home, variable

    def _mount_all(self, mounts: list[Mount]) -> None:
        # Outer destinations first, since an inner one is resolved through them.
        for mount in sorted(mounts, key=lambda mount: len(str(mount.destination or ""))):
            self._mount(mount, "--rw" if mount.writable else "--ro")

    def _mount_cache(self, value: str) -> None:
        mode, _, directory = value.partition(":")
        if mode not in ("ro", "rw") or not directory:
            raise SandboxError(f"invalid {_CACHE_VARIABLE} {value!r}: write rw:DIR or ro:DIR")
        real = HostPath(
            directory, _CACHE_VARIABLE, self._untrusted, self._caller, writes=mode == "rw"
        ).real
        if mode == "rw":
            _make_directory(real, _CACHE_VARIABLE)
        if not os.path.isdir(real):
            raise SandboxError(
                f"{_CACHE_VARIABLE} {directory} is not a directory; create it or use rw:"
            )
        self._mount(Mount(directory, None, mode == "rw"), _CACHE_VARIABLE)
        self.env[_CACHE_VARIABLE] = f"{mode}:{real}"

    def _mount(self, mount: Mount, flag: str) -> None:
        named = HostPath(
            str(mount.source), flag, self._untrusted, self._caller, writes=mount.writable
        )
        source, what = named.real, f"{flag} {mount.source}"
        if mount.writable and self._is_new_directory(source, what):
            if self._makes:
                _make_directory(source, what)
            else:
                self.missing.append(source)
        if source not in self.missing:
            self._check_source(source, what)
        if mount.destination is None:
            destination = source
            self._view.links.update(named.links)
        elif os.path.isabs(mount.destination):
            destination = self._view.resolve(str(mount.destination))
        else:
            raise SandboxError(
                f"{what}: the destination {mount.destination} must start with / or ~/"
            )
        if is_reserved(destination) or (paths.within_any(source, ("/proc", "/sys"))):
            raise SandboxError(
                f"{what} would replace or expose {destination}, which the sandbox provides; "
                f"mount something narrower, or elsewhere: {flag} SRC:/data"
            )
        self._add(Bind.of(source, flag, USER, destination, writable=mount.writable))
        worktree, name = os.path.split(source)
        if mount.writable and name == ".git" and (outside := git.outside_directory(worktree)):
            # In a worktree, `.git` only points to what the user means.
            self._check_source(outside, what)
            self._add(Bind.of(outside, flag, USER, writable=True))

    def _is_new_directory(self, source: str, what: str) -> bool:
        parent, name = os.path.split(source)
        if os.path.lexists(source) or not self._caller.in_project(parent):
            return False
        if name == ".git" and self._caller.repository:
            real = os.path.relpath(self._caller.repository + "/.git", self._caller.cwd)
            raise SandboxError(f"{what} does not exist; this repository's is --rw {real}")
        return os.path.isdir(parent) and not guards.guard_of(parent, ())

    def _check_source(self, source: str, what: str) -> None:
        try:
            fd = open_resolved(source, os.O_PATH)
        except OSError as error:
            raise SandboxError(f"{what}: {error.strerror}; check the path") from None
        self.sources[source] = identity(fd)
        os.close(fd)
        if not os.path.isdir(source) and not os.path.isfile(source):
            raise SandboxError(f"{what} is not a file or a directory; only those can be mounted")

    def add_scratch(self, config: Config, home: Home, provided: Sequence[str]) -> None:
        view = self._view
        for path in map(str, config.tmpfs):
            inside = view.resolve(self._caller.absolute(home.expanded(path)))
            if inside in provided:
                continue
            if (is_reserved(inside) and inside != "/tmp") or inside == "/etc":
                raise SandboxError(
                    f"--tmpfs {path} would replace {inside}, which the sandbox provides; "
                    "choose another path"
                )
            self._add(Scratch(inside, "--tmpfs", USER, is_for_all=bool(config.image)))

    def _add(self, mount: MountSpec) -> None:
        earlier = self._view.mounts.get(mount.destination)
        if earlier and earlier.origin == USER and earlier.replace(reason=mount.reason) != mount:
            raise SandboxError(f"two different mounts are given for {mount.destination}; keep one")
        self._view.add(mount)


def _make_directory(real: str, what: str) -> None:
    try:
        os.close(open_directory(real, create=True))
    except OSError as error:
        raise SandboxError(
            f"cannot create {what} ({describe(error)}); name another directory"
        ) from None
