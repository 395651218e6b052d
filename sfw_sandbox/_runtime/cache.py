"""Small values that are costly to work out and the same for every run. Losing one is harmless."""

from __future__ import annotations

import marshal
import sys

from .._policy import files, host
from .._policy.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SLOTS = 32


def _path(kind: str, subject: str) -> str:
    """Subjects share a few slots, which bounds the folder without any clean-up."""
    slot = int.from_bytes(subject.encode(errors="replace"), "big") % 8191 % _SLOTS
    return f"{host.state_folder('cache')}/{kind}-{sys.implementation.cache_tag}-{slot}"


def load(kind: str, subject: str, stamp: object) -> Any:
    """The stored value, if it was stored under the same stamp, or else None."""
    try:
        with open(_path(kind, subject), "rb") as file:
            key, value = marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError, SandboxError):
        return None
    return value if key == (subject, stamp) else None


def store(kind: str, subject: str, stamp: object, value: Any) -> None:
    record: Any = ((subject, stamp), value)
    try:
        files.write_atomically(_path(kind, subject), marshal.dumps(record))
    except (OSError, SandboxError):
        return
