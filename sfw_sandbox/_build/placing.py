"""Writing a layer's tar, with each path resolved in the root that the layer will lie on."""

from __future__ import annotations

from .._image.tarstream import END_OF_TAR, WHITEOUT
import posixpath
import stat
import tarfile
import time
from collections.abc import Callable, Iterable

from .._config.errors import SandboxError
from .._image import bounds
from .._sys import paths
from .dockerfile import quoted
from .sources import Amount, Entry, checked_length, resolved

_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


class LayerWriter:
    """`below` looks a path up in that root. The paths given here are resolved, unless it says."""

    def __init__(
        self, write: Callable[[bytes], object], below: Callable[[str], Entry | None]
    ) -> None:
        self._write, self._below = write, below
        self._written: dict[str, Entry] = {}
        self._amount = Amount()

    def entry(self, path: str) -> Entry | None:
        return self._written.get(path) or self._below(path)

    def resolved(self, path: str) -> str:
        return resolved(self.entry, path)

    def make_directories(self, path: str, owner: tuple[int, int]) -> None:
        """As `mkdir -p`. Those that are there keep their owners."""
        if (known := self._written.get(path)) and known.is_directory:
            return
        for step in (*reversed(paths.ancestors(path)), path):
            if not (entry := self.entry(step)):
                self.put(step, Entry(stat.S_IFDIR | 0o755, *owner, mtime=int(time.time())))
            elif not entry.is_directory:
                raise SandboxError(
                    f"{quoted(step)} in the image is not a directory; choose another path"
                )

    def put(self, path: str, entry: Entry, content: Iterable[bytes] = ()) -> None:
        """Its directory must be there."""
        self._header(path, entry, _TYPES[stat.S_IFMT(entry.mode)], entry.target, entry.size)
        for chunk in content:
            self._write(chunk)
        self._write(bytes(-entry.size % tarfile.BLOCKSIZE))

    def link(self, path: str, to: str) -> None:
        """`to` is a file that was put earlier."""
        entry = self._written.get(to)
        if not entry or entry.is_directory:
            raise SandboxError(
                f"{quoted(path)} is a hard link to no earlier file; make the archive again"
            )
        if path != to:
            self._header(path, entry, tarfile.LNKTYPE, to[1:], 0)

    def _header(self, path: str, entry: Entry, kind: bytes, target: str, size: int) -> None:
        parent, name = posixpath.split(checked_length(path))
        if path.count("/") > bounds.DEEPEST:
            raise bounds.too_large(f"the depth of {quoted(path)}", bounds.DEEPEST)
        if name.startswith(WHITEOUT):
            raise SandboxError(
                f"a layer takes {quoted(name)} for a deletion; rename it, or list it in "
                ".dockerignore"
            )
        if not entry.is_directory and (before := self.entry(path)) and before.is_directory:
            raise SandboxError(
                f"a file cannot replace the directory {quoted(path)}; remove that in a RUN first"
            )
        # Without these, other programs would make them anew, and /tmp would lose its mode.
        for above in reversed(paths.ancestors(path)) if parent not in self._written else ():
            if above not in self._written and (directory := self._below(above)):
                self._emit(above, directory, tarfile.DIRTYPE, "", 0)
        self._emit(path, entry, kind, target, size)

    def _emit(self, path: str, entry: Entry, kind: bytes, target: str, size: int) -> None:
        self._amount.add(path, entry._replace(size=size))
        header = tarfile.TarInfo(path[1:])
        header.type, header.linkname, header.size = kind, target, size
        header.mode, header.mtime = stat.S_IMODE(entry.mode), entry.mtime
        header.uid, header.gid = entry.uid, entry.gid
        # Unlike pax, this form keeps the bytes of a name in any locale.
        self._write(header.tobuf(tarfile.GNU_FORMAT))
        self._written[path] = entry

    def finish(self) -> None:
        self._write(END_OF_TAR)
