"""Small values that are costly to work out and the same for every run. Losing one is harmless.

What is cached gets executed, so an entry counts only in the very file that we wrote it to. Its
header seals the content to that file's inode and change time, which no copy or checkout can set.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

from .._config.errors import SandboxError
from .._wire.writing import write_all
from . import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_VERSION = 1
_SLOTS = 32
_LONGEST_WRITE_SECONDS = 2


def checksum(data: bytes) -> int:
    """A remainder by a large prime: importing a hash function would cost more than it is worth."""
    return int.from_bytes(data, "big") % 1_073_741_789


def _path(kind: str, subject: str) -> str:
    """Subjects share a few slots, which bounds the directory without any clean-up."""
    slot = checksum(subject.encode(errors="replace")) % _SLOTS
    return f"{state.directory('cache')}/{kind}-{sys.implementation.cache_tag}-{slot}"


def _seal(body: bytes, status: os.stat_result) -> bytes:
    return b"%d %d %d" % (_VERSION, status.st_ino, checksum(body))


def load(kind: str, subject: str, stamp: object) -> Any:
    """The stored value, if it was stored under the same stamp, or else None."""
    try:
        with open(_path(kind, subject), "rb", 0, opener=state.open_stored) as file:
            status = os.fstat(file.fileno())
            seal, written_at, body = file.read().split(b"\n", 2)
        age = abs(status.st_ctime - int(written_at))
    except (OSError, ValueError, OverflowError, SandboxError):
        return None
    if seal != _seal(body, status) or age > _LONGEST_WRITE_SECONDS:
        return None
    key, value = marshal.loads(body)
    return value if key == (subject, stamp) else None


def store(kind: str, subject: str, stamp: object, value: Any) -> None:
    record: Any = ((subject, stamp), value)
    body = marshal.dumps(record)
    try:
        path = _path(kind, subject)
        if os.path.lexists(path):
            os.unlink(path)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # A reader that finds half of this sees a broken seal.
            write_all(fd, b"%s\n%d\n%s" % (_seal(body, os.fstat(fd)), time.time(), body))
        finally:
            os.close(fd)
    except (OSError, SandboxError):
        return
