"""Copies of a root: for a build to append to, and with the ids of two users exchanged."""

from __future__ import annotations

import errno
import os
import struct

from .._sys.forking import FileLock
from . import erofs, stored
from .bounds import Room
from .reader import Root

_OWNERS = struct.Struct("<II")
_CHUNK = 1 << 20
_CANNOT_COPY = (errno.EXDEV, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, errno.EPERM)


def with_ids_swapped(image: stored.Image, uid: int, gid: int) -> str:
    """The path of a root in which owners 0 and `uid` are exchanged, and groups 0 and `gid`."""
    if uid == gid == 0:
        return image.root
    path = f"{os.path.dirname(image.root)}/root-{uid}-{gid}.erofs"
    if os.path.exists(path):
        return path
    # One name for the unfinished copy, so that the next attempt takes over what a kill left.
    unfinished = path + ".part"
    with stored.hold(image.root), FileLock(unfinished, os.O_RDWR | os.O_CREAT) as copy:
        copy.acquire()
        try:
            if not os.path.exists(path):
                with Root(image.root) as root:
                    copy_start(root, copy.fd, os.fstat(root.fd).st_size, os.path.dirname(path))
                    _swap(root, copy.fd, {0: uid, uid: 0}, {0: gid, gid: 0})
                os.fsync(copy.fd)
                os.rename(unfinished, path)
        except BaseException:
            if not os.path.exists(path):
                os.ftruncate(copy.fd, 0)
            raise
    return path


def _swap(root: Root, copy: int, owners: dict[int, int], groups: dict[int, int]) -> None:
    first = root.table_at + erofs.TOP_NID * erofs.NID_BYTES
    end = first + root.inodes * erofs.INODE.size
    for start in range(first, end, _CHUNK):
        table = bytearray(os.pread(root.fd, min(_CHUNK, end - start), start))
        for at in range(erofs.OWNER_AT, len(table), erofs.INODE.size):
            uid, gid = _OWNERS.unpack_from(table, at)
            _OWNERS.pack_into(table, at, owners.get(uid, uid), groups.get(gid, gid))
        while table:
            written = os.pwrite(copy, table, start)
            table, start = table[written:], start + written


def copy_start(root: Root, copy: int, size: int, directory: str) -> None:
    """Copy the first `size` bytes. Holes stay holes, and a file system that can shares the rest."""
    os.ftruncate(copy, 0)
    Room(directory).take(min(size, os.fstat(root.fd).st_blocks * 512))
    at = 0
    # A root ends in its table, so data follows every hole.
    while at < size and (at := os.lseek(root.fd, at, os.SEEK_DATA)) < size:
        end = min(size, os.lseek(root.fd, at, os.SEEK_HOLE))
        while at < end:
            at += _copy_some(root.fd, copy, at, end - at)
    os.ftruncate(copy, size)


def _copy_some(source: int, copy: int, at: int, count: int) -> int:
    try:
        # Some builds of Python lack the call.
        if hasattr(os, "copy_file_range"):
            return os.copy_file_range(source, copy, count, at, at)  # noqa: TID251
    except OSError as error:
        if error.errno not in _CANNOT_COPY:
            raise
    return os.pwrite(copy, os.pread(source, min(count, _CHUNK), at), at)
