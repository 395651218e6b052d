"""Paths on the host that the user names. Every option and argument that takes one comes here.

The user chose the name, but untrusted code may have chosen what the symlinks along it lead to. So
the name is resolved and judged once, and then opened without following any symlink.
"""

from __future__ import annotations

import os

from .._config.caller import Caller
from .._config.config import Config, Mount, caller_for
from .._config.errors import SandboxError
from .._config.value import Value
from .._sys import paths
from . import guards, secretnames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from io import BufferedReader

_DIRECTORY = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


class Untrusted(Value):
    """What a sandbox's settings add to the project: more `trees` whose symlinks are not trusted,
    and more `guarded` paths that no such symlink may lead into.
    """

    trees: Sequence[str] = ()
    guarded: Sequence[str] = ()

    def trees_of(self, caller: Caller) -> list[str]:
        """All that are untrusted, the caller's project among them."""
        return list(filter(None, (caller.project, *self.trees)))


def untrusted_for(config: Config, caller: Caller) -> Untrusted:
    """A mount is as untrusted as the project if a command writes it, or it is a repository."""
    trees = []
    if config.project is not None:
        caller = caller_for(config)
        trees += [caller.project] if caller.project else []
    for mount in config.mounts:
        if isinstance(mount, Mount):
            real = paths.trace(caller.absolute(str(mount.source)))[0]
            if (mount.writable or os.path.lexists(real + "/.git")) and not caller.is_broad(real):
                trees.append(real)
    return Untrusted(trees, [paths.trace(caller.absolute(str(path)))[0] for path in config.hide])


class HostPath:
    """`label` is the option or argument, for messages. `writes` says that it will be written to."""

    def __init__(
        self,
        path: str,
        label: str,
        untrusted: Untrusted,
        caller: Caller | None = None,
        *,
        writes: bool = False,
    ) -> None:
        self._caller = caller or Caller()
        self._named = f"{label} {path}"
        self._writes = writes
        self._spelled = os.path.normpath(self._caller.absolute(path))
        self.real, self.links = paths.trace(self._caller.absolute(path))
        self.check(untrusted)

    def check(self, untrusted: Untrusted) -> None:
        """Refuse the path if an untrusted symlink redirects it."""
        trees = untrusted.trees_of(self._caller)
        for link in self.links:
            # The outermost tree decides: within the project, a mount's link may lead beside it.
            tree = min((tree for tree in trees if paths.within(link, tree)), key=len, default=None)
            if tree and (harm := self._harm(link, tree, untrusted.guarded)):
                raise SandboxError(
                    f"{self._named} follows the untrusted link {link} to {self.real}, {harm}; "
                    "if you mean that, name the target itself"
                )

    def _harm(self, link: str, tree: str, guarded: Sequence[str]) -> str | None:
        if not paths.within(self.real, tree):
            return f"outside {tree}"
        if self._writes and paths.within(link, self.real):
            return "which holds the link itself"
        guarded = [*guarded, *guards.protected_paths(self._caller, tree)]
        if guards.guard_of(self.real, guarded) and not guards.guard_of(self._spelled, guarded):
            return "which is protected"
        kind = secretnames.kind_of(self.real)
        if kind and kind != secretnames.kind_of(self._spelled):
            return "which may be a secret"
        return None

    @property
    def descriptor_link(self) -> str | None:
        """For a name such as /dev/stdin or /dev/fd/63, whose file may have no path at all."""
        last = next(reversed(self.links), "")
        is_descriptor = last.startswith("/proc/") and os.path.dirname(last).endswith("/fd")
        return last if is_descriptor and paths.trace(last)[0] == self.real else None

    def open(self, flags: int) -> int:
        if link := self.descriptor_link:
            return os.open(link, flags)
        return open_resolved(self.real, flags)

    def open_for_reading(self) -> BufferedReader:
        try:
            fd = self.open(os.O_RDONLY | os.O_NOCTTY)
            try:
                return open(fd, "rb")
            except OSError:
                os.close(fd)
                raise
        except OSError as error:
            reason = error.strerror
            raise SandboxError(f"cannot read {self._named}: {reason}; check the path") from None


def open_resolved(real: str, flags: int) -> int:
    """Open a resolved path. A symlink that has been put on it since is an error."""
    directory, name = os.path.split(real)
    parent = open_directory(directory)
    try:
        return os.open(name or ".", flags | os.O_NOFOLLOW, dir_fd=parent)
    finally:
        os.close(parent)


def open_directory(real: str, *, create: bool = False) -> int:
    """An O_PATH descriptor for a resolved path, reached without following any symlink."""
    fd = os.open("/", _DIRECTORY)
    for name in filter(None, real.split("/")):
        parent = fd
        try:
            if create and not os.access(name, os.F_OK, dir_fd=parent):
                try:
                    os.mkdir(name, dir_fd=parent)
                except FileExistsError:
                    pass
            fd = os.open(name, _DIRECTORY, dir_fd=parent)
        finally:
            os.close(parent)
    return fd


def open_input(path: str, config: Config) -> BufferedReader:
    """A file that feeds a run with this config, or with "-" stdin."""
    if path == "-":
        return open(os.dup(0), "rb")
    return HostPath(path, "the file", untrusted_for(config, Caller())).open_for_reading()
