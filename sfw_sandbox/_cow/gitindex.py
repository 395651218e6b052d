"""Telling an index that git has only refreshed from one in which something was staged."""

from collections.abc import Iterable

_HEADER, _ENTRY = 12, 62
_EXTENDED = 0x40


def stage_the_same(one: Iterable[bytes], other: Iterable[bytes]) -> bool:
    """False if in doubt."""
    staged = _staged(b"".join(one))
    return staged is not None and staged == _staged(b"".join(other))


def _staged(data: bytes) -> list[bytes] | None:
    """Each entry's mode, object, flags and name, without the file's times, inode and size."""
    version, count = (int.from_bytes(data[at : at + 4], "big") for at in (4, 8))
    if not data.startswith(b"DIRC") or version not in (2, 3, 4):
        return None
    entries, start = [], _HEADER
    for _ in range(count):
        if start + _ENTRY > len(data):
            return None
        name = start + _ENTRY + (2 if data[start + _ENTRY - 2] & _EXTENDED else 0)
        # A name has at least one byte. In version 4 the first is a length, which may be zero.
        end = data.find(b"\0", name + 1) + 1
        if not end:
            return None
        entries.append(data[start + 24 : start + 28] + data[start + 40 : end])
        start = end if version == 4 else end + (start - end) % 8
    # What follows is an extension's name, or the checksum. Not so in a split index, whose entries
    # are elsewhere, or with SHA-256, where the lengths above do not hold.
    is_plain = len(data) - start == 20 or data[start : start + 4].isupper()
    return entries if is_plain else None
