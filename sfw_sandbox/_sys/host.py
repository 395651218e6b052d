"""Facts about the host and the calling user."""

from __future__ import annotations

import os
import pwd
import stat

from .._model.errors import SandboxError
from .._model.units import MIB

SPARE_PREFIX = "spare-"
STATE_VARIABLE = "SFW_SANDBOX_STATE_DIR"


def read_text(path: str, limit: int = 64 * 1024) -> str:
    """The start of a regular file, or nothing: a pipe planted there must not hang us."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (OSError, ValueError):
        return ""
    try:
        return os.fsdecode(os.read(fd, limit)) if stat.S_ISREG(os.fstat(fd).st_mode) else ""
    except OSError:
        return ""
    finally:
        os.close(fd)


def list_directory(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def memory_mib(root: str = "") -> int:
    """Physical memory, or the lowest limit among the caller's cgroup and its ancestors."""
    lowest = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for line in read_text(root + "/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if "memory" in controllers.split(","):
            pattern = "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"
        elif not controllers:
            pattern = "/sys/fs/cgroup{}/memory.max"
        else:
            continue
        parts = group.rstrip("/").split("/")
        for depth in range(1, len(parts) + 1):
            limit = read_text(root + pattern.format("/".join(parts[:depth]))).strip()
            if limit.isdigit():
                lowest = min(lowest, int(limit))
    return lowest // MIB


def umask() -> int:
    """Read from /proc, since `os.umask` can only read by writing."""
    _, found, rest = read_text("/proc/self/status", 512).partition("Umask:")
    return int(rest.split()[0], 8) if found else 0o022


def account() -> tuple[str, str]:
    """The user's name and home directory in the system's database, if it has them."""
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:
        return "user", ""
    return entry.pw_name, entry.pw_dir


def _xdg_directory(variable: str, default: str) -> str:
    base = os.environ.get(variable, "")
    if not os.path.isabs(base):
        home = os.environ.get("HOME", "")
        home = home if os.path.isabs(home) else account()[1]
        if not home:
            raise SandboxError(f"this user has no home directory; set HOME or {variable}")
        base = os.path.join(home, default)
    return os.path.join(base, "sfw-sandbox")


def data_directory() -> str:
    return _xdg_directory("XDG_DATA_HOME", ".local/share")


def state_path() -> str:
    chosen = os.environ.get(STATE_VARIABLE, "").strip()
    return os.path.abspath(chosen) if chosen else _xdg_directory("XDG_STATE_HOME", ".local/state")


def new_id() -> str:
    return os.urandom(6).hex()
