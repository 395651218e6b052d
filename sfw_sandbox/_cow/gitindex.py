"""What git's index stages, without the times and inodes that each `git status` refreshes."""

import os
from collections.abc import Iterable
from contextlib import suppress

from .._plan import git, state

_HEADER, _ENTRY = 12, 62
_EXTENDED = 0x40


def stage_the_same(one: Iterable[bytes], other: Iterable[bytes]) -> bool:
    """False if in doubt."""
    staged = _staged(b"".join(one))
    return staged is not None and staged == _staged(b"".join(other))


def tracked(directory: str, prefix: str) -> set[str]:
    """The files that git tracks in a directory, whose place in its repository is `prefix`."""
    top = directory.removesuffix(prefix).rstrip("/")
    start = prefix and prefix + "/"
    for found in git.directories_of(top + "/.git")[0]:
        with suppress(OSError):
            entries = _staged(state.read_stored(found + "/index")) or ()
            names = (os.fsdecode(name) for name, _ in entries)
            return {name.removeprefix(start) for name in names if name.startswith(start)}
    return set()


def _staged(data: bytes) -> list[tuple[bytes, bytes]] | None:
    """Each entry's name, with its mode, object and flags."""
    version, count = (int.from_bytes(data[at : at + 4], "big") for at in (4, 8))
    if not data.startswith(b"DIRC") or version not in (2, 3, 4):
        return None
    entries, start, name = [], _HEADER, b""
    try:
        for _ in range(count):
            at = start + _ENTRY + (2 if data[start + _ENTRY - 2] & _EXTENDED else 0)
            facts, kept = data[start + 24 : start + 28] + data[start + 40 : at], b""
            if version == 4:  # A name starts with how much to drop from the end of the last one.
                width = 1 if data[at] < 0x80 else 2
                dropped = data[at] if width == 1 else (data[at] - 0x7F) * 128 + data[at + 1]
                kept, at = name[: len(name) - dropped], at + width
            end = data.index(0, at, at + 4096 - len(kept)) + 1
            name = kept + data[at : end - 1]
            entries.append((name, facts))
            start = end if version == 4 else end + (start - end) % 8
    except (IndexError, ValueError):
        return None
    # What follows is an extension's name, or the checksum. Not so in a split index, whose entries
    # are elsewhere, or with SHA-256, where the lengths above do not hold.
    is_plain = len(data) - start == 20 or data[start : start + 4].isupper()
    return entries if is_plain else None
