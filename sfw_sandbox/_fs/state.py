"""The state directory. It may lie in the project, which must then gain nothing by filling it."""

from __future__ import annotations

import errno
import os
import stat

from .._config import xdg
from .._config.caller import Caller
from .._config.errors import SetupError, describe
from .._sys import paths

SPARE_PREFIX = "spare-"
VARIABLE = "SFW_SANDBOX_STATE_DIR"
_IN_HOME = "XDG_STATE_HOME", ".local/state"
_FIX = f"set {VARIABLE} to a directory that only you can use"


def path() -> str:
    chosen = os.environ.get(VARIABLE, "").strip()
    return os.path.abspath(chosen) if chosen else xdg.directory(*_IN_HOME)


def usual_path() -> str:
    """Where it is for a program that was given none of the user's variables but HOME."""
    return xdg.directory(*_IN_HOME, environ={})


def directory(part: str = "") -> str:
    """The resolved path of the private state directory, or of one inside it; made if need be."""
    return private_directory(path(), "the state directory", _FIX, part)


def private_directory(given: str, what: str, fix: str, part: str = "") -> str:
    """Make a directory that only this user can use, and return its resolved path or its part's."""
    real, links = paths.trace(given)
    if links and Caller().in_project(*links):
        raise SetupError(f"{what} is behind a link in the project", fix)
    try:
        os.makedirs(real, 0o700, exist_ok=True)
        status = os.stat(real)
        if status.st_uid != os.geteuid():
            raise SetupError(f"{what} {real} belongs to another user", fix)
        if status.st_mode & stat.S_ISVTX:
            raise SetupError(f"{what} {real} is shared with other users", fix)
        if status.st_mode & 0o077:
            os.chmod(real, 0o700)
        if part:
            real = os.path.join(real, part)
            make_directory(real)
    except OSError as error:
        raise SetupError(f"cannot use {what} ({describe(error)})", fix) from None
    return real


def make_directory(path: str) -> None:
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            raise NotADirectoryError(errno.ENOTDIR, "it is a link or a file", path) from None


def open_stored(path: str, flags: int = os.O_RDONLY) -> int:
    """Open one of our files, and never a symlink or a pipe in its place. An opener for `open`."""
    fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is not a regular file", path)
    return fd


def read_stored(path: str) -> bytes:
    with open(path, "rb", buffering=0, opener=open_stored) as file:
        return file.read()
