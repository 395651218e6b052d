"""Streams of chunks: decompressed by what their first bytes say, and read ahead in a thread."""

import importlib
import queue
import sys
import threading
from collections.abc import Generator, Iterator
from io import BufferedIOBase

from .._config.errors import require_extra
from .bounds import damaged, quoted

CHUNK = 1 << 20
_MAGIC = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "lzma",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
    # A frame for readers to skip, which pzstd and others put first.
    **{bytes([first]) + b"\x2a\x4d\x18": "zstd" for first in range(0x50, 0x60)},
}


def kind_of(start: bytes) -> str:
    """The name of the module that reads a stream which starts so, or "" for a plain one."""
    return next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), "")


def chunks_of(file: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")


def module_for(kind: str) -> str:
    """Raises if it is not installed."""
    if kind != "zstd":
        return kind
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    require_extra("images", module.partition(".")[0], module)
    return module


def decompressed(file: BufferedIOBase, kind: str, what: str) -> Iterator[bytes]:
    if not kind:
        yield from chunks_of(file)
        return
    with importlib.import_module(module_for(kind)).open(file, "rb") as plain:
        try:
            yield from chunks_of(plain)
        except Exception as error:  # Each of the modules has errors of its own.
            raise damaged(f"{what} cannot be decompressed ({quoted(error)})") from None


def ahead(chunks: Iterator[bytes]) -> Generator[bytes, None, None]:
    """The same chunks, made in a thread, so that inflating and hashing overlap with writing.

    The source must never wait for long, since closing this waits for it.
    """
    ready: queue.Queue[bytes | BaseException | None] = queue.Queue(4)
    is_abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if is_abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        is_abandoned.set()
        while not ready.empty():
            ready.get()
        thread.join()
