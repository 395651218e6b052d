"""The content of a change set's files, by SHA-256.

Each is a file of its own, except that many small ones from one save share a pack, which takes one
write and one sync. A pack has the number of its blobs, each one's hash and size, and their bytes.
"""

import hashlib
import itertools
import os
import shutil
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from .._config.errors import SandboxError
from .._fs import state
from .._sys import files, host
from .._wire.sparse import write_sparsely

Chunks = Iterable[bytes | memoryview]

_CHUNK = 1 << 20
_PACK = "pack-"
_COUNT, _ENTRY = struct.Struct(">I"), struct.Struct(">32sI")
_MOST_LOOSE, _LARGEST_PACKED, _LARGEST_PACK = 32, 256 << 10, 32 << 20


class Blobs:
    """added_bytes: how much has been stored since the last sweep.
    kept: those that a sweep spares though no listing names them.
    """

    def __init__(self, record_directory: str) -> None:
        self.directory = record_directory + "/blobs"
        self.added_bytes = 0
        self.kept: set[str] = set()
        self._unsynced: list[str] = []
        self._unpacked: dict[str, bytes] = {}
        self._unpacked_bytes = 0
        self._index: dict[str, tuple[str, int, int]] | None = None

    @property
    def _packed(self) -> dict[str, tuple[str, int, int]]:
        """Each blob's pack, offset and size."""
        if self._index is None:
            self._index = {}
            for pack in host.list_directory(self.directory):
                with suppress(OSError, struct.error):  # Its blobs are then missed as damaged.
                    self._index |= self._read_index(pack) if pack.startswith(_PACK) else {}
        return self._index

    def _read_index(self, pack: str) -> dict[str, tuple[str, int, int]]:
        with open(f"{self.directory}/{pack}", "rb", opener=state.open_stored) as file:
            (count,) = _COUNT.unpack(file.read(_COUNT.size))
            table = file.read(min(count * _ENTRY.size, 2 * _LARGEST_PACK))
        found, offset = {}, _COUNT.size + len(table)
        for digest, size in _ENTRY.iter_unpack(table):
            found[digest.hex()] = pack, offset, size
            offset += size
        return found

    def has(self, name: str) -> bool:
        is_small = name in self._unpacked or name in self._packed
        return is_small or os.path.exists(f"{self.directory}/{name}")

    def add(self, chunks: Chunks) -> str:
        """Content that is here already succeeds even on a full disk."""
        held, size, remaining = list[bytes | memoryview](), 0, iter(chunks)
        while size <= _LARGEST_PACKED and (chunk := next(remaining, None)) is not None:
            held.append(chunk)
            size += len(chunk)
        if size > _LARGEST_PACKED or len(self._unsynced) < _MOST_LOOSE:
            return self._write(itertools.chain(held, remaining))
        name = hashlib.sha256(content := b"".join(held)).hexdigest()
        if not self.has(name):
            self._hold_for_pack(name, content)
        return name

    def _hold_for_pack(self, name: str, content: bytes) -> None:
        if self._unpacked_bytes > _LARGEST_PACK:
            self._write_pack()
        self._unpacked[name] = content
        self._unpacked_bytes += _ENTRY.size + len(content)
        self.added_bytes += len(content)

    def _write(self, remaining: Iterator[bytes | memoryview]) -> str:
        digest, temporary = hashlib.sha256(), f"{self.directory}/.{host.new_id()}"

        def hashed() -> Iterator[bytes | memoryview]:
            for chunk in remaining:
                digest.update(chunk)
                yield chunk

        try:
            state.make_directory(self.directory)
            with open(temporary, "xb", 0) as file:
                write_sparsely(file.fileno(), hashed())
            if not self.has(name := digest.hexdigest()):
                os.rename(temporary, f"{self.directory}/{name}")
                self._unsynced.append(name)
                self.added_bytes += self.disk_usage(name)
        except OSError:
            for chunk in remaining:
                digest.update(chunk)
            if not self.has(name := digest.hexdigest()):
                raise
        finally:
            files.remove(temporary)
        return name

    def _write_pack(self) -> None:
        blobs, pack = self._unpacked, _PACK + host.new_id()
        table = [_ENTRY.pack(bytes.fromhex(name), len(blobs[name])) for name in blobs]
        data = b"".join([_COUNT.pack(len(blobs)), *table, *blobs.values()])
        files.write_atomically(f"{self.directory}/{pack}", data)
        self._packed.update(self._read_index(pack))
        self._unsynced.append(pack)
        self._unpacked, self._unpacked_bytes = {}, 0

    def sync(self) -> None:
        """When this returns, all that was added would outlast a power cut."""
        if self._unpacked:
            self._write_pack()
        if self._unsynced:
            for name in (*self._unsynced, "."):
                files.sync(f"{self.directory}/{name}")
            self._unsynced.clear()

    def inherit(self, earlier: "Blobs") -> None:
        """Take all of another set's, so that this one is whole even if that is removed."""
        state.make_directory(self.directory)
        for name in host.list_directory(earlier.directory):
            source, copy = f"{earlier.directory}/{name}", f"{self.directory}/{name}"
            with suppress(FileNotFoundError):  # A live sandbox's temporary file has gone.
                if name.startswith(".") or os.path.islink(source):
                    continue
                try:
                    os.link(source, copy)
                except OSError:  # Not every file system has hard links.
                    shutil.copyfile(source, copy)
                    self._unsynced.append(name)
        self._unsynced.append(".")
        self._index = None

    def chunks(self, name: str) -> Iterator[bytes]:
        """Damage is reported before the end, so no file is ever finished from a bad blob."""
        digest = hashlib.sha256()
        try:
            for chunk in self._read(name):
                digest.update(chunk)
                yield chunk
        except FileNotFoundError:
            digest.update(b"missing")
        if digest.hexdigest() != name:
            raise SandboxError("the change set's content is damaged; discard it with `rm`")

    def _read(self, name: str) -> Iterator[bytes]:
        if name in self._unpacked:
            yield self._unpacked[name]
            return
        file, offset, size = self._packed.get(name, (name, 0, -1))
        fd = state.open_stored(f"{self.directory}/{file}")
        try:
            if size >= 0:
                yield os.pread(fd, min(size, _LARGEST_PACKED), offset)
            else:
                yield from iter(lambda: os.read(fd, _CHUNK), b"")
        finally:
            os.close(fd)

    def content(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def hold(self, content: bytes) -> str:
        """Keep something in memory, where it stays unless `sync` is called."""
        self._unpacked[name := hashlib.sha256(content).hexdigest()] = content
        return name

    def sweep(self, needed: set[str]) -> None:
        """Remove all others. A pack that is mostly waste is written anew."""
        self.sync()
        needed = needed | self.kept
        kept, waste = set(needed), dict[str, int]()
        for name, (pack, _, size) in self._packed.items():
            waste[pack] = waste.get(pack, 0) + (size + 1) * (-1 if name in needed else 1)
        kept |= {pack for pack in waste if waste[pack] <= 0}
        try:
            for name in needed & self._packed.keys():
                if self._packed[name][0] not in kept:
                    self._hold_for_pack(name, self.content(name))
            self.sync()
        except OSError:
            self._unpacked, self._unpacked_bytes = {}, 0
            kept |= waste.keys()
        for name in host.list_directory(self.directory):
            if name not in kept and (name in waste or not name.startswith(_PACK)):
                files.remove(f"{self.directory}/{name}")
        self._index, self.added_bytes = None, 0

    def disk_usage(self, name: str) -> int:
        if name in self._unpacked or name in self._packed:
            size = len(self._unpacked[name]) if name in self._unpacked else self._packed[name][2]
            return -(-size // 4096) * 4096
        return os.lstat(f"{self.directory}/{name}").st_blocks * 512

    def free_bytes(self) -> int:
        space = os.statvfs(os.path.dirname(self.directory))
        return space.f_bavail * space.f_frsize
