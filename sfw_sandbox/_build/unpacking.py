"""The tar archives that ADD unpacks. They are read as layers are, and within the same bounds."""

from __future__ import annotations

from .._sys.chunks import as_file
import io
import os
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._config.errors import SandboxError
from .._image import compression, tarstream
from .._wire.accounts import LARGEST_ID
from .dockerfile import quoted
from .evaluation import rooted
from .sources import Amount, Entry

_LATEST = 1 << 33
_KINDS = {
    tarstream.FILE: stat.S_IFREG,
    tarstream.HARD_LINK: stat.S_IFREG,
    tarstream.DIRECTORY: stat.S_IFDIR,
    tarstream.SYMLINK: stat.S_IFLNK,
    tarstream.FIFO: stat.S_IFIFO,
}


class Member(NamedTuple):
    """`linked` is the path of the earlier member, for a hard link."""

    path: str
    entry: Entry
    linked: str
    content: Iterator[bytes]


def _opened(name: str, content: Iterator[bytes]) -> tarstream.TarStream:
    file = as_file(content)
    kind, what = compression.kind_of(file.peek(16)), f"the archive {quoted(name)}"
    return tarstream.TarStream(compression.decompressed(file, kind, what), what)


def is_archive(content: Iterator[bytes]) -> bool:
    """As in Docker, its content decides and not its name: it must start with a tar's header."""
    file = as_file(content)
    # It is no reason to take a file for plain that the package to read it is missing.
    compression.module_for(compression.kind_of(file.peek(16)))
    try:
        return next(iter(_opened("", compression.chunks_of(file))), None) is not None
    except SandboxError:
        return False


def members(name: str, content: Iterator[bytes]) -> Iterator[Member]:
    """Without devices, which no image holds."""
    tar, amount = _opened(name, content), Amount()
    for member in tar:
        is_file = member.kind == tarstream.FILE
        amount.add("", Entry(0, size=member.size * is_file))
        if member.kind not in _KINDS:
            continue
        if not all(0 <= number <= LARGEST_ID for number in (member.uid, member.gid)):
            raise SandboxError(f"{quoted(name)} has an impossible owner; make the archive again")
        link = os.fsdecode(member.link)
        entry = Entry(
            _KINDS[member.kind] | member.mode,
            member.uid,
            member.gid,
            member.size * is_file,
            min(max(0, member.mtime_ns // 10**9), _LATEST),
            link * (member.kind == tarstream.SYMLINK),
        )
        linked = rooted(link) if member.kind == tarstream.HARD_LINK else ""
        data = tar.content(member) if is_file else iter(())
        yield Member(rooted(os.fsdecode(member.name)), entry, linked, data)
    # A decompressor may stop early, and only at its end is the content checked against the key.
    for _ in content:
        pass
