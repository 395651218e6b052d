"""Finding the files that processes of the host have locked."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from . import host, paths, system

_KINDS = ("POSIX", "FLOCK", "OFDLCK")
_MOST_LOCKS = 10_000
_MOST_ENTRIES = 20_000

# A device and an inode, as the kernel's table of locks gives them.
Identity = tuple[int, int]


class Lock(NamedTuple):
    """A `length` of 0 reaches past the end of the file. `is_flock` tells it from a record lock."""

    is_exclusive: bool
    start: int = 0
    length: int = 0
    is_flock: bool = False


class Held(NamedTuple):
    identity: Identity
    pid: str
    lock: Lock


def table() -> list[Held]:
    """All locks but those on a descriptor that we inherited, as from `flock FILE COMMAND`.

    Whoever took those took them for the command.
    """
    held: list[Held] = []
    with suppress(OSError), open("/proc/locks", encoding="ascii") as lines:
        held += filter(None, map(_parse, lines.readlines(_MOST_LOCKS * 64)))
    for fd in system.inherited_descriptors() if held else ():
        for ours in _locks_on("self", str(fd)):
            if ours in held and ours.lock.is_flock:
                held.remove(ours)
    return held


def locked_files(held: list[Held], tops: Sequence[str]) -> dict[str, Identity]:
    """Those at or below these resolved paths."""
    found, unplaced = {}, {entry.identity for entry in held}
    for pid in {entry.pid for entry in held}:
        for path, identity in _held_by(pid):
            if identity in unplaced and paths.within_any(path, tops) and os.path.exists(path):
                found[path] = identity
            unplaced.discard(identity)
    # The rest belong to another user, or to a descriptor and not to a process.
    for top in tops:
        with suppress(OSError):
            status = os.stat(top)
            inodes = {inode for device, inode in unplaced if device == status.st_dev}
            if status.st_ino in inodes:
                found[top] = status.st_dev, status.st_ino
            if inodes:
                found |= _search(top, status.st_dev, inodes)
    return found


def _parse(line: str) -> Held | None:
    """Such as `1: POSIX ADVISORY WRITE 42 fd:01:77 0 EOF`."""
    with suppress(ValueError):
        _, kind, _, access, pid, file, first, last = line.split()
        major, minor, inode = file.split(":")
        length = 0 if last == "EOF" else int(last) - int(first) + 1
        if kind in _KINDS:
            identity = os.makedev(int(major, 16), int(minor, 16)), int(inode)
            return Held(identity, pid, Lock(access == "WRITE", int(first), length, kind == "FLOCK"))
    return None


def _locks_on(pid: str, fd: str) -> Iterator[Held]:
    for line in host.read_text(f"/proc/{pid}/fdinfo/{fd}", 4096).splitlines():
        if line.startswith("lock:") and (held := _parse(line.removeprefix("lock:"))):
            yield held


def _held_by(pid: str) -> Iterator[tuple[str, Identity]]:
    for fd in host.list_directory(f"/proc/{pid}/fd")[:_MOST_ENTRIES]:
        path = paths.read_link(f"/proc/{pid}/fd/{fd}") or ""
        if path.startswith("/"):
            yield from ((path, held.identity) for held in _locks_on(pid, fd))


def _search(top: str, device: int, inodes: set[int]) -> Iterator[tuple[str, Identity]]:
    """Nearest to the top first. It is bounded, to keep start-up flat."""
    pending, left = deque([top]), _MOST_ENTRIES
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                if (left := left - 1) < 0:
                    return
                if entry.inode() in inodes and entry.stat(follow_symlinks=False).st_dev == device:
                    yield entry.path, (device, entry.inode())
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
