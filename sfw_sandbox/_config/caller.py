"""The surroundings that a sandbox is planned from, fixed at one moment."""

from __future__ import annotations

import os

from .._sys import host, paths
from .errors import SetupError

KERNEL_DIRECTORIES = ("/proc", "/sys", "/dev")
_SHARED_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")
_GENERAL_IN_HOME = (".local", ".local/share", ".config", ".cache")


class Caller:
    def __init__(self, cwd: str | None = None) -> None:
        try:
            self.cwd = os.path.realpath(cwd) if cwd else os.getcwd()
        except OSError:
            raise SetupError("the working directory is gone", "change to one that exists") from None
        self.environ = dict(os.environ)
        self.umask = host.umask()
        self.user, account_home = host.account()
        named = [self.environ.get("HOME", ""), account_home]
        self.homes = list(dict.fromkeys(os.path.realpath(h) for h in named if os.path.isabs(h)))
        self.home = next((home for home in named if os.path.isabs(home)), "/nonexistent")
        self._broad = {"/", "/home", "/etc", "/run"}
        for directory in (*self.homes, *_SHARED_DIRECTORIES):
            self._broad |= {directory, *paths.ancestors(directory)}
        general = [f"{home}/{name}" for home in self.homes for name in _GENERAL_IN_HOME]
        # Any of them may be a link to another disk.
        self._broad |= {*general, *map(os.path.realpath, general)}
        self._find_project()

    def _find_project(self) -> None:
        self.repository = self._find_repository()
        # The tree whose links and files are not trusted.
        self.project = self.repository or (None if self.is_broad(self.cwd) else self.cwd)

    def refreshed(self) -> Caller:
        """The same caller, in the repository that is there now."""
        again = Caller.__new__(Caller)
        vars(again).update(vars(self))
        again._find_project()
        return again

    def is_broad(self, path: str) -> bool:
        """Whether a directory holds too much to be mounted unasked."""
        in_kernel = paths.within_any(path, KERNEL_DIRECTORIES) and not paths.within(
            path, "/dev/shm"
        )
        return in_kernel or path in self._broad

    def in_project(self, *steps: str) -> bool:
        """Whether any of these is: a path's symlinks count as much as where it ends."""
        project = self.project
        return project is not None and any(paths.within(step, project) for step in steps)

    def passes_through_project(self, path: str) -> bool:
        """Whether the project holds what a path leads to, or any symlink on the way."""
        real, links = paths.trace(path)
        return self.in_project(real, *links)

    @property
    def config_home(self) -> str:
        return self.environ.get("XDG_CONFIG_HOME") or self.home + "/.config"

    def absolute(self, path: str) -> str:
        """A path that the user named. `~` is expanded, since a shell leaves it in `--ro=~/x`."""
        if paths.within(path, "~") and not os.path.lexists(os.path.join(self.cwd, "~")):
            return self.home + path[1:]
        return os.path.join(self.cwd, path)

    def _find_repository(self) -> str | None:
        for directory in (self.cwd, *paths.ancestors(self.cwd)):
            if self.is_broad(directory):
                return None
            if os.path.lexists(directory + "/.git"):
                return directory
        return None
