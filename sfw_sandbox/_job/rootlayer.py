"""Reading what jobs have changed in an image, as a layer. What the worker sends is untrusted."""

import os
import tarfile
from collections.abc import Sequence
from typing import Protocol

from .._config.errors import SandboxError, printable
from .._image import bounds, stored
from .._image.tarstream import END_OF_TAR, OPAQUE, WHITEOUT
from .._net.scrubbing import Scrubber
from .._runsc.answers import Caps, file_error
from .._runsc.lease import Lease
from .._sys import paths
from .._tools.logins import STAND_IN
from .._wire import entries, layout
from .._wire.accounts import LARGEST_ID
from .._wire.messages import ProtocolError
from . import tasks

# The writer counts against the bounds of an image instead.
_NO_CAPS = Caps(None, None)
_TYPES = {
    entries.FILE: tarfile.REGTYPE,
    entries.DIRECTORY: tarfile.DIRTYPE,
    entries.REPLACED: tarfile.DIRTYPE,
    entries.LINK: tarfile.SYMTYPE,
    entries.HARD_LINK: tarfile.LNKTYPE,
    entries.SPECIAL: tarfile.FIFOTYPE,
}


class Sink(Protocol):
    def write(self, data: bytes, /) -> object: ...


def write_layer(lease: Lease, sink: Sink) -> None:
    """As an uncompressed tar. Wherever a job has copied a text of ours, the layer has stars."""
    plan = lease.plan
    assert plan.boot.image
    ours = [*plan.placeholders.values(), plan.boot.image.authority]
    ours += [STAND_IN] if any(swap.is_login for swap in plan.swaps) else []
    writer = _Writer(sink, [text.encode() for text in ours if text])
    tasks.run_task(lease, ("layer",), writer.write_all, _NO_CAPS, user="")


class _Writer:
    def __init__(self, sink: Sink, ours: Sequence[bytes]) -> None:
        self._sink = sink
        self._ours = ours
        self._owner = 0, 0
        # The sink counts only what it has been given, and a huge sparse file would fill the disk.
        self._room = bounds.Room(stored.directory())

    def write_all(self, reader: entries.Reader) -> None:
        for count, entry in enumerate(reader):
            if count > 2 * bounds.MOST_ENTRIES:
                raise bounds.too_large("the number of changed files", bounds.MOST_ENTRIES)
            if entry.kind == entries.FAILURE:
                raise file_error(entry.mode, "/", entry.name)
            if entry.kind == entries.OWNER and max(entry.size, entry.time) <= LARGEST_ID:
                self._owner = entry.size, entry.time
            else:
                self._write(entry, reader)
        self._sink.write(END_OF_TAR)

    def _write(self, entry: entries.Entry, reader: entries.Reader) -> None:
        name = self._text(entry.name)
        directory, leaf = os.path.split(name)
        if not name or entry.kind not in (*_TYPES, entries.REMOVED):
            raise ProtocolError("an unexpected entry")
        if leaf.startswith(WHITEOUT):
            raise SandboxError(
                f"no image can hold /{printable(name)}, since in a layer such a name means a "
                "removal; rename it"
            )
        if entry.kind == entries.REMOVED:
            self._put(tarfile.TarInfo(os.path.join(directory, WHITEOUT + leaf)))
            return
        member = tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = _TYPES[entry.kind], entry.mode, entry.time // 10**9
        member.uid, member.gid = self._owner
        if entry.kind in (entries.LINK, entries.HARD_LINK):
            member.linkname = self._text(reader.link_target())
            if paths.within(member.linkname, layout.SETTINGS):
                return
        member.size = entry.size if entry.kind == entries.FILE else 0
        self._room.take(member.size + 2 * tarfile.BLOCKSIZE)
        self._put(member)
        if entry.kind == entries.FILE:
            self._put_content(reader, entry.size)
        elif entry.kind == entries.REPLACED:
            self._put(tarfile.TarInfo(f"{name}/{OPAQUE}"))

    def _text(self, name: bytes) -> str:
        return Scrubber(self._ours).whole(name).decode(errors="surrogateescape")

    def _put(self, member: tarfile.TarInfo) -> None:
        self._sink.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))

    def _put_content(self, reader: entries.Reader, size: int) -> None:
        scrubber = Scrubber(self._ours)
        for chunk in reader.chunks():
            self._sink.write(scrubber.feed(bytes(chunk)))
        self._sink.write(scrubber.finish() + bytes(-size % tarfile.BLOCKSIZE))
