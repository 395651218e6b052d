"""Layers as blobs: writing one under its digest, and applying one with its diff id checked."""

import hashlib
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from .._config.errors import SandboxError
from .._config.types import Progress
from .._wire.writing import write_all
from . import bounds, compression, documents
from .flattening import Flattener
from .stored import Layer

_WORTH_A_THREAD = 512 << 10


def no_progress(what: str, done: int, total: int | None) -> None:
    pass


class _Writeback:
    """Sets the disk to work while a file is being written, so that its fsync finds little left."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._started = 0

    def start(self) -> None:
        end = os.lseek(self._fd, 0, os.SEEK_CUR)
        if end - self._started >= 8 << 20:
            # Pages that are dirty are only sent on their way. They stay in the cache.
            os.posix_fadvise(self._fd, self._started, end - self._started, os.POSIX_FADV_DONTNEED)
            self._started = end


class Sink(io.RawIOBase):
    """A new file that is hashed as it is written. For a layer, `layer` is set once it is stored."""

    layer: Layer

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = 0
        self._hash = hashlib.sha256()
        self._room = bounds.Room(os.path.dirname(path))
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._writeback = _Writeback(self._fd)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        self._room.take(len(data))
        if len(data) < _WORTH_A_THREAD:
            self._hash.update(data)
            write_all(self._fd, data)
        else:
            hashing = threading.Thread(target=self._hash.update, args=[data])
            hashing.start()
            try:
                write_all(self._fd, data)
            finally:
                hashing.join()
        self.size += len(data)
        self._writeback.start()
        return len(data)

    def close(self) -> None:
        if not self.closed and hasattr(self, "_fd"):
            os.close(self._fd)
        super().close()

    @property
    def digest(self) -> str:
        return "sha256:" + self._hash.hexdigest()


def describe(path: str, digest: str, diff_id: str) -> Layer:
    """A blob as a layer. Its type is taken from its content, which is what Docker trusts."""
    with open(path, "rb") as file:
        kind = "" if digest == diff_id else compression.kind_of(file.read(16))
        size = os.fstat(file.fileno()).st_size
    if kind not in ("", "gzip", "zstd"):
        raise SandboxError(
            f"the layer {digest[7:19]} is compressed with {kind}; use gzip, zstd or none"
        )
    return Layer(digest, size, documents.LAYER + (kind and "+" + kind), diff_id)


class Tree(Flattener):
    """A working root. `pin` keeps a blob from being collected, or raises if it has gone."""

    def __init__(self, path: str, base: str | None, pin: Callable[[str], str]) -> None:
        super().__init__(path, base)
        self._pin = pin
        self._unpacked = 0
        self._writeback = _Writeback(self._file.fileno())

    def apply(self, layer: Layer, progress: Progress = no_progress) -> None:
        what = f"layer {layer.digest[7:19]}"
        with open(self._pin(layer.digest), "rb") as file:

            def reported(chunks: Iterator[bytes]) -> Iterator[bytes]:
                for chunk in chunks:
                    progress(f"Unpacking {what}", os.lseek(file.fileno(), 0, 1), layer.size)
                    yield chunk
                    self._writeback.start()

            with closing(compression.ahead(self._checked(file, layer, "the " + what))) as chunks:
                self.apply_tar(reported(chunks), "the " + what)

    def _checked(self, file: io.BufferedReader, layer: Layer, what: str) -> Iterator[bytes]:
        found = hashlib.sha256()
        # A blob is checked against its digest as it is stored.
        is_checked = layer.digest == layer.diff_id
        for chunk in compression.decompressed(file, layer.media_type.partition("+")[2], what):
            self._unpacked += len(chunk)
            bounds.check_total(self._unpacked)
            if not is_checked:
                found.update(chunk)
            yield chunk
        if not is_checked and "sha256:" + found.hexdigest() != layer.diff_id:
            raise bounds.damaged(f"{what} does not match its diff id in the image's configuration")
