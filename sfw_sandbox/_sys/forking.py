"""Descriptors that a forked child of the caller does not get.

Sandboxes, jobs and locks all end when a descriptor closes, so a copy in a child would keep them
alive. Close-on-exec is no help against `os.fork`, `multiprocessing` or a pre-forking server.
"""

from __future__ import annotations

import fcntl
import os

from .cpython import RLock, abandon_imports, sockets

# Held from the making of a descriptor until it is listed, so that no fork falls in between.
lock = RLock()
# A number may have been closed and reused since, so the pipe or socket that it named is listed with
# it. A file on disk is unlisted as it closes, since its inode number can come back at once.
_private: dict[int, tuple[int, int]] = {}


def _identity(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def keep_private(fd: int) -> int:
    _private[fd] = _identity(fd)
    return fd


def close_private(fd: int) -> None:
    """For anything but a pipe or a socket, whose identity another file may come to share."""
    with lock:
        _private.pop(fd, None)
        os.close(fd)


class FileLock:
    """An open file or directory to take an flock on, which ends with `close` or a `with` block."""

    def __init__(self, path: str, flags: int = os.O_RDONLY | os.O_DIRECTORY) -> None:
        with lock:
            self.fd = keep_private(os.open(path, flags | os.O_NOFOLLOW, 0o600))

    def acquire(self, *, shared: bool = False, wait: bool = True) -> bool:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self.fd, kind if wait else kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        with lock:
            if self.fd >= 0:
                close_private(self.fd)
                self.fd = -1

    def __enter__(self) -> FileLock:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def lock_directory(path: str, *, wait: bool, shared: bool = False) -> FileLock | None:
    """None if another holds it, or it was removed before we had it."""
    try:
        held = FileLock(path)
    except FileNotFoundError:
        return None
    try:
        is_ours = held.acquire(shared=shared, wait=wait)
        if is_ours and os.path.samestat(os.fstat(held.fd), os.lstat(path)):
            return held
    except FileNotFoundError:
        pass
    except BaseException:
        held.close()
        raise
    held.close()
    return None


def private_pipe(flags: int = 0) -> tuple[int, int]:
    with lock:
        reader, writer = os.pipe2(os.O_CLOEXEC | flags)
        return keep_private(reader), keep_private(writer)


def private_socket() -> sockets.socket:
    with lock:
        sock = sockets.socket(sockets.AF_UNIX)
        keep_private(sock.fileno())
    return sock


def private_socket_pair(kind: int) -> tuple[sockets.socket, sockets.socket]:
    with lock:
        pair = sockets.socketpair(sockets.AF_UNIX, kind)
        for end in pair:
            keep_private(end.fileno())
            end.setblocking(True)  # Whatever default timeout the caller has set.
    return pair


def _let_go_in_child() -> None:
    """The numbers stay taken, because the child's copies of our objects will still close them."""
    lock.release()
    null = os.open(os.devnull, os.O_RDWR)
    for fd, identity in _private.items():
        try:
            if _identity(fd) == identity:
                os.dup2(null, fd, inheritable=False)
        except OSError:
            continue  # Closed already.
    os.close(null)
    _private.clear()


os.register_at_fork(
    before=lock.acquire, after_in_parent=lock.release, after_in_child=_let_go_in_child
)
os.register_at_fork(after_in_child=abandon_imports)
