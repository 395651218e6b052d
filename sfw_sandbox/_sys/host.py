"""Facts about the host and the calling user."""

from __future__ import annotations

import os
import pwd
import stat

from . import paths


def read_text(path: str, limit: int = 64 * 1024) -> str:
    return os.fsdecode(read_bytes(path, limit))


def read_bytes(path: str, limit: int) -> bytes:
    """The start of a regular file, or nothing: a pipe planted there must not hang us."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (OSError, ValueError):
        return b""
    try:
        return os.read(fd, limit) if stat.S_ISREG(os.fstat(fd).st_mode) else b""
    except OSError:
        return b""
    finally:
        os.close(fd)


def status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_gone(real: str) -> bool:
    """Whether a path that was resolved leads nowhere now, or through a symlink.

    One in a directory that we may not enter can still be there.
    """
    try:
        os.lstat(real)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return paths.trace(parent := os.path.dirname(real))[0] != parent


def list_directory(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def matches(directory: str, pattern: str) -> list[str]:
    """The existing paths for a relative pattern, in which one `*` may end a name."""
    head, star, tail = pattern.partition("*")
    found = [f"{directory}/{head}".rstrip("/")]
    if star:
        parent, _, prefix = f"{directory}/{head}".rpartition("/")
        found = [f"{parent}/{n}{tail}" for n in list_directory(parent) if n.startswith(prefix)]
    return [path for path in found if os.access(path, os.F_OK)]


def is_setgid_directory(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return stat.S_ISDIR(mode) and bool(mode & stat.S_ISGID)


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
    return lowest >> 20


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


def new_id() -> str:
    return os.urandom(6).hex()


def inherited_by_children() -> list[object]:
    """What a sandbox takes from the process that starts it."""
    namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid", "user")]
    groups = [os.getegid(), os.getgroups()]
    return [*namespaces, *groups, sorted(os.sched_getaffinity(0)), read_text("/proc/self/cgroup")]


def identity(path: str | int, *, by_content: bool = False) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return (status.st_dev, status.st_ino, status.st_ctime_ns if by_content else 0)


def mounts_of(process: int | str) -> list[tuple[str, bool]]:
    """The place of each mount that a process has, and whether it is writable. Raises OSError."""
    with open(f"/proc/{process}/mountinfo", "rb") as table:
        rows = [line.split(b" ") for line in table]
    return [(_unescaped(row[4]), row[5].startswith(b"rw")) for row in rows]


def _unescaped(field: bytes) -> str:
    """In a table of mounts, each backslash starts a byte in octal."""
    first, *rest = field.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in rest))
