"""The homes that `--cache` keeps. Untrusted code filled them, so no symlink in one is followed.

Each key has a directory with `cache.json` and `home`. Whoever locks that directory holds the cache.
"""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .._config import errors, xdg
from .._config.caller import Caller
from .._config.checks import is_valid_id
from .._config.errors import SandboxError
from .._fs import state
from .._fs.home import Home
from .._fs.hostpath import open_directory
from .._runsc.plan import BootSpec
from .._sys import files, host, paths
from .._sys.files import remove
from .._sys.forking import FileLock, lock_directory
from .._wire import layout

VERSION = 2
_NOTE = "/cache.json"
# `cache list` holds the lock for a moment, and so does a run that is just ending.
_PATIENCE = 0.2
_DEEPEST_MEASURED = 200
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class HomeLock:
    """While it is held, the note lists what was made in the home for this run's mounts."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._directory = os.path.dirname(home)
        self._lock: FileLock | None = None
        self._note: dict[str, Any] = {}

    def take(self, project: str, boot: BootSpec) -> bool:
        """Make the home fit to be mounted. False if another run has it."""
        try:
            self._lock = self._acquire()
            if self._lock:
                self._prepare(project, boot)
        except OSError as error:
            raise SandboxError(
                f"cannot use the cache ({errors.describe(error)}); remove it with "
                "`sfw-sandbox cache rm`, or check XDG_CACHE_HOME"
            ) from None
        return self._lock is not None

    def _acquire(self) -> FileLock | None:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            _make_root(os.path.dirname(self._directory))
            state.make_directory(self._directory)
            if lock := lock_directory(self._directory, wait=False):
                return lock
            time.sleep(0.01)
        return None

    def _prepare(self, project: str, boot: BootSpec) -> None:
        """The last run may have closed the home, or left something where a mount now goes."""
        note = _read_note(self._directory)
        if isinstance(note.get("version"), int) and note["version"] > VERSION:
            raise SandboxError("the cache was stored by a newer sfw-sandbox; upgrade")
        state.make_directory(self._home)
        os.chmod(self._home, 0o700)
        self._note = note
        self._clear()  # Its last run may have been killed.
        points = _mount_points(boot)
        links = [_name_in(boot.home, path) for path in boot.root.links]
        made = [name for name in (*points, *filter(None, links)) if self._is_free(name)]
        self._note = {"version": VERSION, "project": project, "made": made}
        self._note["programs"] = [_name_in(boot.home, path) for path in boot.home.programs]
        self._note["linked"] = [layout.BELOW_HOME, *boot.home.unlinked.values()]
        self._note["is_from_tmp"] = _is_from_tmp(note)
        self._write_note()
        for name, is_directory in points.items():
            _make_mount_point(f"{self._home}/{name}", is_directory=is_directory)

    def _is_free(self, name: str) -> bool:
        return not os.path.lexists(f"{self._home}/{name}")

    def _write_note(self) -> None:
        files.write_atomically(self._directory + _NOTE, json.dumps(self._note).encode())

    def _clear(self) -> None:
        """Remove the links to the host's programs, and the mount points that are still empty."""
        for name in _names(self._note, "programs"):
            with suppress(OSError), _opened(f"{self._home}/{name}") as directory:
                for entry in os.scandir(directory):
                    if entry.is_symlink():
                        target = os.readlink(entry.name, dir_fd=directory)
                        if paths.within_any(target, _names(self._note, "linked")):
                            os.unlink(entry.name, dir_fd=directory)
        for name in sorted(_names(self._note, "made"), reverse=True):
            parent, leaf = os.path.split(f"{self._home}/{name}")
            with suppress(OSError), _opened(parent) as directory:
                status = os.lstat(leaf, dir_fd=directory)
                if stat.S_ISDIR(status.st_mode):
                    os.rmdir(leaf, dir_fd=directory)
                elif stat.S_ISLNK(status.st_mode) or not status.st_size:
                    os.unlink(leaf, dir_fd=directory)

    def close(self) -> None:
        if self._lock:
            if self._note:
                self._clear()
                self._note |= {"made": [], "programs": []}
                with suppress(OSError):
                    self._write_note()
            self._lock.close()


def _name_in(home: Home, path: str) -> str:
    """Empty for a path that is not below the home."""
    return path[len(home.path) + 1 :] if paths.within(path, home.path) else ""


def _mount_points(boot: BootSpec) -> dict[str, bool]:
    """The names that the worker needs, outermost first, and whether each is a directory."""
    home, mounts = boot.home, boot.view().mounts
    found: dict[str, bool] = {}
    for place in (*home.carried, *home.layered, *home.programs):
        found |= {_name_in(home, above): True for above in reversed(paths.ancestors(place))}
        mount = mounts.get(home.real(place))
        found[_name_in(home, place)] = not mount or mount.is_directory
    return {name: is_directory for name, is_directory in found.items() if name}


def _names(note: dict[str, Any], key: str) -> list[str]:
    listed = note[key] if isinstance(note.get(key), list) else []
    return [name for name in listed if isinstance(name, str) and ".." not in name.split("/")]


@contextmanager
def _opened(real: str) -> Iterator[int]:
    with ExitStack() as stack:
        stack.callback(os.close, located := open_directory(real))
        stack.callback(os.close, fd := os.open(".", _DIRECTORY, dir_fd=located))
        yield fd


def _is_from_tmp(note: dict[str, Any]) -> bool:
    return note.get("version") == 1 or bool(note.get("is_from_tmp"))


def was_filled_in_tmp(home: str) -> bool:
    """Version 1 was mounted at /tmp/home, which its scripts and environments still name."""
    return _is_from_tmp(_read_note(os.path.dirname(home)))


def _make_root(root: str) -> None:
    os.makedirs(root, 0o700, exist_ok=True)
    status = os.stat(root)
    if status.st_uid != os.geteuid():
        raise SandboxError(f"{root} belongs to another user; set XDG_CACHE_HOME to your own")
    if status.st_mode & 0o077:
        os.chmod(root, 0o700)


def _make_mount_point(path: str, *, is_directory: bool) -> None:
    with suppress(FileNotFoundError):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode) if is_directory else stat.S_ISREG(mode):
            os.chmod(path, stat.S_IMODE(mode) | (0o700 if is_directory else 0o600))
            return
        os.rename(path, f"{path}.moved-{host.new_id()}")
    if is_directory:
        os.mkdir(path, 0o700)
    else:
        files.write_new(path, b"")


def _read_note(directory: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(note := json.loads(state.read_stored(directory + _NOTE)), dict):
            return note
    return {}


def _directory(key: str) -> str:
    return f"{root(Caller())}/{key}"


def all_keys() -> list[str]:
    top = root(Caller())
    names = filter(is_valid_id, host.list_directory(top))
    return [n for n in names if os.path.isdir(f"{top}/{n}") and not os.path.islink(f"{top}/{n}")]


def last_use(key: str) -> float:
    try:
        return os.lstat(_directory(key) + _NOTE).st_mtime
    except OSError:
        return 0.0


def describe(key: str) -> dict[str, Any]:
    directory, size = _directory(key), 0
    if lock := lock_directory(directory, wait=False):
        lock.close()
    with suppress(OSError):
        parent = open_directory(directory)
        try:
            size = _disk_usage(parent, "home", set(), 0)
        finally:
            os.close(parent)
    project = _read_note(directory).get("project")
    return {
        "key": key,
        "project": project if isinstance(project, str) else None,
        "size_bytes": size,
        "last_used_at": last_use(key),
        "in_use": lock is None,
    }


def _disk_usage(parent: int, name: str, linked: set[int], depth: int) -> int:
    """What cannot be read, or lies too deep, goes uncounted."""
    total = 0
    with suppress(OSError):
        status = os.lstat(name, dir_fd=parent)
        if status.st_ino in linked:
            return 0
        if status.st_nlink > 1:
            linked.add(status.st_ino)
        total = status.st_blocks * 512
        if stat.S_ISDIR(status.st_mode) and depth < _DEEPEST_MEASURED:
            fd = os.open(name, _DIRECTORY, dir_fd=parent)
            try:
                for child in os.listdir(fd):
                    total += _disk_usage(fd, child, linked, depth + 1)
            finally:
                os.close(fd)
    return total


def remove_unless_in_use(key: str) -> bool:
    directory = _directory(key)
    lock = lock_directory(directory, wait=False)
    if lock is None:
        return False
    with lock:
        # Moved first, so that no run finds half of a home.
        with suppress(FileNotFoundError):
            os.rename(directory + "/home", f"{directory}/gone-{host.new_id()}")
        remove(directory)
    if os.path.lexists(directory):
        raise SandboxError(f"cannot remove all of {directory}; remove it by hand")
    return True


def key_for(caller: Caller) -> str:
    project = caller.repository or caller.cwd
    name = "-".join(re.findall(r"[A-Za-z0-9]+", os.path.basename(project)))[:40] or "project"
    return f"{name}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:20]}"


def root(caller: Caller) -> str:
    real, links = paths.trace(xdg.caches())
    if caller.in_project(*links):
        raise SandboxError(
            f"{xdg.caches()} is behind a link in the project; set XDG_CACHE_HOME to a directory"
        )
    return real


def home_for(caller: Caller, key: str | None) -> str:
    return f"{root(caller)}/{key or key_for(caller)}/home"
