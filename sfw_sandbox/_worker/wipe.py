"""Clearing a reused sandbox between two jobs. Nothing else runs then, so there is no fork.

What a job adds is removed. If anything else differs from a new sandbox, this one is retired.
"""

import errno
import posix

from .._wire import libc
from . import mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._wire.shapes import Setup
    from .home import Home
    from .standby import Standby
    from .upper import Upper

_CLONE_NEWIPC, _CLONE_NEWNS = 0x08000000, 0x20000
_IN_MODIFY, _IN_ATTRIB = 2, 4
_SHM_INFO, _MSG_INFO, _SEM_INFO = 14, 12, 19
# What a job can set without privileges, and a later one would find or inherit.
_SETTINGS = (
    *("self/comm", "self/oom_score_adj", "sys/fs/nr_open", "sys/kernel/yama/ptrace_scope"),
    *("sys/net/ipv4/ip_local_port_range", "sys/net/ipv4/tcp_recovery", "sys/net/ipv4/tcp_sack"),
    *("sys/net/ipv4/tcp_rmem", "sys/net/ipv4/tcp_wmem", "sys/net/ipv4/ip_forward"),
)


class Wiper:
    """Made before the first job, while scratch holds only the mount points."""

    def __init__(self, setup: "Setup", home: "Home", uppers: "list[Upper]") -> None:
        self._setup, self._home, self._uppers = setup, home, uppers
        own = setup["home"]
        self._mounts = {*setup["mounts"], *own["fixed"], *own["layered"]} - set(setup["scratch"])
        if own["kind"] != "scratch":
            self._mounts.add(own["path"])
        self._directories: dict[bytes, tuple[tuple[int, int], int]] = {}
        self._others: list[bytes] = []
        for top in (b"/dev", *setup["scratch"], *([] if uppers else [own["path"]])):
            self._note(top)
        self._queues = -1
        self._settings = _open_settings()
        self._kernel_events = libc.call("inotify_init1", posix.O_NONBLOCK | posix.O_CLOEXEC)
        _watch_kernel_files(self._kernel_events, b"/proc")
        self._new = self._fingerprint()

    def _note(self, path: bytes) -> None:
        status = posix.lstat(path)
        if path in self._directories:
            return  # One tmpfs lies within another.
        if path in self._mounts or status.st_mode >> 12 != mounts.DIRECTORY:
            self._others.append(path)
            return
        self._directories[path] = (status.st_dev, status.st_ino), status.st_mode & 0o7777
        for name in posix.listdir(path):
            self._note(path + b"/" + name)

    def _fingerprint(self) -> list[object]:
        found: list[object] = [posix.getpriority(posix.PRIO_PROCESS, 0), posix.sched_getaffinity(0)]
        found += [posix.pread(setting, 256, 0) for setting in self._settings]
        found.append(_has_events(self._kernel_events))
        for path in (*self._directories, *self._others):
            status = posix.lstat(path)
            found.append(status.st_dev)
            if path in self._mounts:
                continue
            found += [
                status.st_ino,
                status.st_mode,
                status.st_uid,
                status.st_gid,
                _attributes(path),
            ]
            if path not in self._directories:
                found.append(status.st_ctime_ns)
        return found

    def expect_standby(self) -> None:
        """Only a mount lists the message queues, and we may mount only in namespaces of our own."""
        libc.call("unshare", _CLONE_NEWIPC | _CLONE_NEWNS)
        libc.call("mount", b"mqueue", b"/dev/shm", b"mqueue", 0, None)
        if self._queues >= 0:
            posix.close(self._queues)
        self._queues = posix.open("/dev/shm", posix.O_RDONLY)
        mounts.detach(b"/dev/shm")

    def wipe(self, standby: "Standby | None") -> None:
        """Raises OSError unless the sandbox is as good as new."""
        if standby:
            standby.fork_ahead()  # That takes as long as all the rest, and needs none of it.
        for path in [path for upper in self._uppers for path in upper.additions()]:
            _remove(path, posix.stat(path.rpartition(b"/")[0] or b"/").st_dev, 0)
        kept = {*self._directories, *self._others}
        for directory, (identity, mode) in self._directories.items():
            status = posix.lstat(directory)
            # Checked before it is emptied: a mount of the host's may have been moved here.
            if (status.st_dev, status.st_ino) != identity:
                raise OSError(errno.ESTALE, "replaced")
            for name in posix.listdir(directory):
                if directory + b"/" + name not in kept:
                    _remove(directory + b"/" + name, status.st_dev, 0)
            if status.st_mode & 0o7777 != mode:
                posix.chmod(directory, mode)
            if directory != b"/dev/pts":
                posix.utime(directory)
        if self._fingerprint() != self._new or any(map(posix.listdir, self._home.uppers)):
            raise OSError(errno.ESTALE, "not as new")
        mounts.fill_scratch(self._setup)
        self._home.link_programs()
        if not standby:
            libc.call("unshare", _CLONE_NEWIPC)
        elif not standby.is_as_new() or _has_ipc_objects() or posix.listdir(self._queues):
            raise OSError(errno.ESTALE, "not as new")  # It cannot leave its IPC namespace.


def _has_ipc_objects() -> bool:
    """Each call fills a structure of ints, one of which counts the objects in use."""
    memory, queues, semaphores = bytearray(128), bytearray(128), bytearray(128)
    libc.call("shmctl", 0, _SHM_INFO, memory)
    libc.call("msgctl", 0, _MSG_INFO, queues)
    libc.call("semctl", 0, 0, _SEM_INFO, semaphores)
    return any(memory[:4] + queues[:4] + semaphores[28:32])


def _open_settings() -> list[int]:
    paths = ["/proc/" + name for name in _SETTINGS]
    return [posix.open(path, posix.O_RDONLY) for path in paths if posix.access(path, posix.R_OK)]


def _watch_kernel_files(events: int, directory: bytes) -> None:
    """Those that belong to no process. A job can change their modes and times."""
    libc.call("inotify_add_watch", events, directory, _IN_MODIFY | _IN_ATTRIB)
    with posix.scandir(directory) as listing:
        for entry in listing:
            if entry.is_dir(follow_symlinks=False) and not entry.name.isdigit():
                _watch_kernel_files(events, entry.path)


def _has_events(events: int) -> bool:
    try:
        return bool(posix.read(events, 4096))
    except BlockingIOError:
        return False


def _attributes(path: bytes) -> list[str]:
    """Access control lists are among them."""
    try:
        return posix.listxattr(path, follow_symlinks=False)
    except OSError:
        return []


def _remove(path: bytes, device: int, depth: int) -> None:
    status = posix.lstat(path)
    # A job can move a mount by renaming a directory above it. The host's files are not scratch.
    if status.st_mode >> 12 != mounts.DIRECTORY:
        posix.unlink(path)  # This fails for a mount.
        return
    if status.st_dev != device or depth > 200:
        raise OSError(errno.EXDEV, "not scratch")
    for name in posix.listdir(path):
        _remove(path + b"/" + name, device, depth + 1)
    posix.rmdir(path)
