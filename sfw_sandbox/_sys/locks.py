"""Finding the files that processes of the host have locked."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from . import host, paths

_KINDS = ("POSIX", "FLOCK", "OFDLCK")
_MOST_LOCKS = 10_000
_MOST_ENTRIES = 5000


def locked_files(tops: Sequence[str]) -> Iterator[str]:
    """Those at or below these resolved paths."""
    holders = _holders()
    for pid in set(holders.values()):
        for path, identity in _held_by(pid):
            holders.pop(identity, None)
            if paths.within_any(path, tops):
                yield path
    # The rest belong to another user, or to a descriptor and not to a process.
    for top in tops:
        with suppress(OSError):
            status = os.stat(top)
            inodes = {inode for device, inode in holders if device == status.st_dev}
            if status.st_ino in inodes:
                yield top
            elif inodes:
                yield from _search(top, status.st_dev, inodes)


def _parse(line: str) -> tuple[tuple[int, int], str] | None:
    """A lock's device and inode, and its pid: `1: POSIX ADVISORY WRITE 42 fd:01:77 0 EOF`."""
    with suppress(ValueError):
        _, kind, _, _, pid, file, *_ = line.split()
        major, minor, inode = file.split(":")
        if kind in _KINDS:
            return (os.makedev(int(major, 16), int(minor, 16)), int(inode)), pid
    return None


def _holders() -> dict[tuple[int, int], str]:
    with suppress(OSError), open("/proc/locks", encoding="ascii") as table:
        return dict(filter(None, map(_parse, table.readlines(_MOST_LOCKS * 64))))
    return {}


def _held_by(pid: str) -> Iterator[tuple[str, tuple[int, int]]]:
    for fd in host.list_directory(f"/proc/{pid}/fd")[:_MOST_ENTRIES]:
        path = paths.read_link(f"/proc/{pid}/fd/{fd}") or ""
        if path.startswith("/"):
            for line in host.read_text(f"/proc/{pid}/fdinfo/{fd}", 4096).splitlines():
                if line.startswith("lock:") and (lock := _parse(line.removeprefix("lock:"))):
                    yield path, lock[0]


def _search(top: str, device: int, inodes: set[int]) -> Iterator[str]:
    """Nearest to the top first. It is bounded, to keep start-up flat."""
    pending, left = deque([top]), _MOST_ENTRIES
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                if (left := left - 1) < 0:
                    return
                if entry.inode() in inodes and entry.stat(follow_symlinks=False).st_dev == device:
                    yield entry.path
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
