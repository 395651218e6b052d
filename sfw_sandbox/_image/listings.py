"""Dividing a directory's names into blocks that every supported runsc can read.

Before May 2026, runsc counts a block's padding as part of its last name, and cannot read the
directory if the two pass 255 bytes. That takes a name of more than 121 bytes. Such a block is
filled up with whiteouts, which the overlay above every root hides. They must be in order like
any name, so they may not fit among names that agree in more than their first 220 bytes.
"""

import itertools
from collections.abc import Iterator

from . import erofs
from .bounds import LONGEST_NAME

_DIRENT = erofs.DIRENT.size


def blocks_of(names: list[bytes]) -> Iterator[list[bytes]]:
    """The sorted names, block by block. A name that was not among them is a filler."""
    start = 0
    while start < len(names):
        end, used = start, 0
        while end < len(names) and (used := used + _DIRENT + len(names[end])) <= erofs.BLOCK:
            end += 1
        if end == len(names):  # The last block has no padding.
            yield names[start:]
            return
        fillers: list[bytes] = []
        for shorter in range(end, start + 1, -1):
            if (found := _fillers(names[start:shorter])) is not None:
                end, fillers = shorter, found
                break
        yield sorted(names[start:end] + fillers)
        start = end


def _fillers(names: list[bytes]) -> list[bytes] | None:
    """Names between these that leave little enough padding, or None if there are none."""
    padding = erofs.BLOCK - sum(map(len, names)) - _DIRENT * len(names)
    excess = padding + len(names[-1]) - LONGEST_NAME
    if excess <= 0:
        return []
    count = -(-excess // (_DIRENT + LONGEST_NAME))
    between = filter(None, itertools.starmap(_shortest_between, itertools.pairwise(names)))
    chosen = sorted(between, key=len)[:count]
    size = sum(map(len, chosen)) + _DIRENT * count
    if len(chosen) < count or size > padding:
        return None
    lacking = max(0, excess - size)
    for index, name in enumerate(chosen):
        more = min(lacking, LONGEST_NAME - len(name))
        chosen[index], lacking = name + b"\1" * more, lacking - more
    return chosen


def _shortest_between(low: bytes, high: bytes) -> bytes | None:
    """A name that stays between the two, whatever is appended to it."""
    if high.startswith(low):
        name = low + b"\1"
    else:
        differing = next(at for at, byte in enumerate(low) if byte != high[at])
        rest = low[differing + 1 :].lstrip(b"\xff")
        name = low[: len(low) - len(rest)] + b"\xff"
    is_between = low < name < high and not high.startswith(name)
    return name if is_between and len(name) <= LONGEST_NAME else None
