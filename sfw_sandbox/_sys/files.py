"""Writing the launcher's own files."""

from __future__ import annotations

import os

from .._wire.writing import write_all


def write_new(path: str, data: bytes, mode: int = 0o600, *, durable: bool = False) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(fd, data)
        if durable:
            os.fsync(fd)
    finally:
        os.close(fd)


def write_atomically(path: str, data: bytes, mode: int = 0o600, *, durable: bool = False) -> None:
    """Readers see the old content or the new, and a failure keeps the old."""
    temporary = os.path.join(os.path.dirname(path), f".sfw-{os.urandom(6).hex()}.tmp")
    try:
        write_new(temporary, data, mode, durable=durable)
        os.rename(temporary, path)
    except BaseException:
        if os.path.lexists(temporary):
            os.unlink(temporary)
        raise
