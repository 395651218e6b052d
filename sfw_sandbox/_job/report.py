"""Writing `--report`, where the command can neither forge nor move it."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Callable

from .._config.errors import SandboxError
from .._config.result import Result
from .._fs import guards, places
from .._fs.hostpath import HostPath, Untrusted, open_directory
from .._fs.mounts import GUARD, Bind
from .._runsc.plan import Plan
from .._sys import files, host, paths
from .._sys.host import identity
from .._wire.writing import write_all


class ReportFile:
    """Opened before the run, so that a bad path costs no result.

    `fd` is its directory; or, for a stream such as /dev/stderr, the stream itself.
    """

    def __init__(self, path: str, fd: int, named: HostPath | None = None) -> None:
        self.path = path
        self.fd = fd
        self._named = named
        self._mode = os.fstat(fd).st_mode
        self.is_stream = not stat.S_ISDIR(self._mode)
        self._is_refused = False
        self._exposed_in: str | None = None

    @classmethod
    def open(cls, path: str) -> ReportFile:
        try:
            if path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/"):
                named = HostPath(path, "--report", Untrusted(), writes=True)
                return cls(path, named.open(os.O_WRONLY | os.O_APPEND), named)
            directory, name = os.path.split(path)
            named = HostPath(
                directory or ".", "the directory of --report", Untrusted(), writes=True
            )
            real = os.path.join(named.real, name)
            if name in ("", ".", "..") or (os.path.isdir(real) and not os.path.islink(real)):
                raise IsADirectoryError(0, "not a file name")
            if os.path.isdir(named.real) and not os.access(named.real, os.W_OK | os.X_OK):
                raise PermissionError(0, "its directory is not writable")
            return cls(real, open_directory(named.real), named)
        except OSError as error:
            raise _failure(path, error) from None

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.fd)

    def is_written_through(self, fd: int) -> bool:
        return self.is_stream and os.path.sameopenfile(self.fd, fd)

    def check_against(self, plan: Plan) -> None:
        """Refuse a report behind a symlink that is untrusted, or that this sandbox can replace."""
        if not self._named:
            return
        self._is_refused = True
        self._named.check(plan.untrusted)
        view = plan.boot.view()
        for link in self._named.links:
            if view.writable_places(link):
                raise SandboxError(
                    f"--report is behind the link {link}, which the command can replace; "
                    "name a path without one"
                )
        self._is_refused = False

    def protect(self, plan: Plan) -> Plan:
        """The plan, with the report read-only wherever the command could write it."""
        self.check_against(plan)
        view = plan.boot.view()
        exposed = [] if self.is_stream else view.writable_places(self.path)
        if not exposed:
            return plan
        try:
            # Only a file that exists can be mounted.
            if os.path.islink(self._file) or not os.path.isfile(self._file):
                files.write_atomically(self._file, b"", 0o666)
        except OSError as error:
            raise _failure(self.path, error) from None
        for place in exposed:
            view.add(Bind.of(self.path, "--report", GUARD, place))
            places.checked_mount_point(view, view.mounts[place])
        guards.pin_ancestors(view)
        stamp = plan.boot.stamp
        stamp = stamp.replace(identities={**stamp.identities, self.path: identity(self.path)})
        return plan.replace(boot=plan.boot.replace(mounts=view.in_order(), stamp=stamp))

    def watch(self, plan: Plan) -> None:
        """For a sandbox whose mounts are fixed already: undo any tampering before the writing."""
        self.check_against(plan)
        trees = [
            tree for tree in plan.boot.view().writable_trees() if paths.within(self.path, tree)
        ]
        if trees and not self.is_stream:
            self._exposed_in = min(trees, key=len)

    @property
    def _file(self) -> str:
        return f"/proc/self/fd/{self.fd}/{os.path.basename(self.path)}"

    def write(self, result: Result) -> None:
        if self._is_refused:
            return
        data = json.dumps(result.to_dict(), indent=2).encode() + b"\n"
        try:
            if self.is_stream:
                write_all(self.fd, data)
                return
            if self._exposed_in:
                self._clear_the_way(self._exposed_in)
            if not os.access(f"/proc/self/fd/{self.fd}", os.W_OK | os.X_OK):
                os.chmod(f"/proc/self/fd/{self.fd}", stat.S_IMODE(self._mode))
            files.write_atomically(self._file, data, 0o666)
        except OSError as error:
            raise _failure(self.path, error) from None

    def _clear_the_way(self, tree: str) -> None:
        """Find the directory anew. What stands in its way, or in the file's, is moved aside."""
        below = [path for path in paths.ancestors(self.path) if not paths.within(tree, path)]
        for path in [*reversed(below), self.path]:
            parent = open_directory(os.path.dirname(path), create=True)
            entry = f"/proc/self/fd/{parent}/{os.path.basename(path)}"
            is_directory = os.path.isdir(entry) and not os.path.islink(entry)
            if os.path.lexists(entry) and is_directory == (path == self.path):
                os.rename(entry, f"{entry}.moved-{host.new_id()}")
            os.dup2(parent, self.fd, inheritable=False)
            os.close(parent)


def _failure(path: str, error: OSError) -> SandboxError:
    return SandboxError(f"cannot write --report {path}: {error.strerror}; name another file")
