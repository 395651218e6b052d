"""Which lines differ between two texts, in linear time and bounded memory.

Myers's search finds the shortest diff when there are few edits. When there are many, the texts are
cut at lines that occur once in each, as in patience diff, and the gaps are searched. All searching
draws on one budget. What is left when that is spent counts as changed: coarser, but still right.

Positions are byte offsets of line starts, since an object for each line would cost 30 times the
size of a text of short lines.
"""

from __future__ import annotations

import bisect
import io
import itertools
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_WINDOW = 12 << 20
# How many added and removed lines a search looks ahead: in a whole window, and in a gap.
_WHOLE_DEPTH = 400
_GAP_DEPTH = 64
_MOST_ANCHORS = 50_000
# Scanning this many bytes takes about as long as one step of a search.
_BYTES_A_STEP = 4096

# The offset of some equal lines in the old text and in the new, and their size.
_Match = tuple[int, int, int]


class Edit(NamedTuple):
    """A range of old lines and the new lines that replace them, counted from 0."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


class _Path(NamedTuple):
    """How far a search has come in each text, and how many bytes it matched on the way."""

    old: int
    new: int
    matched: int
    previous: _Path | None


def edits(old_file: io.BufferedIOBase, new_file: io.BufferedIOBase) -> Iterator[Edit]:
    """The edits in order; two may touch. Neither text may hold a NUL."""
    old = new = b""
    old_line = new_line = 0
    while True:
        old, new = _fill(old, old_file), _fill(new, new_file)
        if not old and not new:
            return
        is_last = max(len(old), len(new)) < _WINDOW
        i = j = 0
        for old_start, new_start, size in _Comparison(old, new).matches():
            old_end = old_line + old.count(b"\n", i, old_start)
            new_end = new_line + new.count(b"\n", j, new_start)
            if (old_end, new_end) != (old_line, new_line):
                yield Edit(old_line, old_end, new_line, new_end)
            i, j = old_start + size, new_start + size
            equal = old.count(b"\n", old_start, i)
            old_line, new_line = old_end + equal, new_end + equal
            # The windows end at unrelated lines, so their ends are compared again with more text.
            if not is_last and max(i, j) > _WINDOW // 2:
                break
        old, new = old[i:], new[j:]


def _fill(window: bytes, file: io.BufferedIOBase) -> bytes:
    if len(window) < _WINDOW:
        window += file.read(_WINDOW - len(window))
    if window and not window.endswith(b"\n"):
        window += file.readline()
    if window and not window.endswith(b"\n"):
        window += b"\0\n"  # An unfinished last line equals only another such line.
    return window


class _Comparison:
    def __init__(self, old: bytes, new: bytes) -> None:
        self._old = old
        self._new = new
        size = len(old) + len(new)
        self._budget = 1000 + min(size, 200_000 + size // 32)

    def matches(self) -> Iterator[_Match]:
        """In order. Some are empty, and the last reaches the end of both texts."""
        head, tail = self._trim(0, 0, len(self._old), len(self._new))
        yield head
        i = j = head[2]
        old_end, new_end, _ = tail
        if i < old_end and j < new_end:
            depth = min(_WHOLE_DEPTH, math.isqrt(max(self._budget, 0) // 6))
            path = self._search(i, j, old_end, new_end, depth)
            if (path.old, path.new) == (old_end, new_end):
                yield from _matches_on(path)
            else:
                anchors = _anchors(self._old[i:old_end], self._new[j:new_end])
                starts = [(i + old_start, j + new_start) for old_start, new_start in anchors]
                for start, end in itertools.pairwise([(i, j), *starts, (old_end, new_end)]):
                    yield from self._gap(*start, *end)
        yield tail

    def _gap(self, i: int, j: int, old_end: int, new_end: int) -> Iterator[_Match]:
        head, tail = self._trim(i, j, old_end, new_end)
        yield head
        i, j = i + head[2], j + head[2]
        old_end, new_end, _ = tail
        while i < old_end and j < new_end and self._budget > 0:
            path = self._search(i, j, old_end, new_end, _GAP_DEPTH)
            yield from _matches_on(path)
            i, j = path.old, path.new
        yield tail

    def _trim(self, i: int, j: int, old_end: int, new_end: int) -> tuple[_Match, _Match]:
        """The equal lines at the start of a region, and those at its end."""
        old, new = self._old, self._new
        head = self._equal_run(i, j, old_end, new_end)
        tail, most = 0, min(old_end - i, new_end - j) - head
        while tail < most:
            size = (tail + most + 1) // 2
            if old.endswith(new[new_end - size : new_end - tail], 0, old_end - tail):
                tail = size
            else:
                most = size - 1
        if not (_starts_line(old, old_end - tail) and _starts_line(new, new_end - tail)):
            tail = old_end - old.index(b"\n", old_end - tail) - 1
        return (i, j, head), (old_end - tail, new_end - tail, tail)

    def _search(self, i: int, j: int, old_end: int, new_end: int, depth: int) -> _Path:
        """The shortest path to the end, or else the best one of `depth` edits."""
        # The furthest path for each count of removed lines minus added lines.
        paths = {0: _Path(i, j, 0, None)}
        for _ in range(depth):
            moves: dict[int, tuple[int, int, _Path]] = {}
            for diagonal, path in paths.items():
                rival = moves.get(diagonal - 1)
                if path.new < new_end and (rival is None or rival[0] < path.old):
                    moves[diagonal - 1] = path.old, self._line_end(self._new, path.new), path
                if path.old < old_end:
                    moves[diagonal + 1] = self._line_end(self._old, path.old), path.new, path
            paths = {}
            for diagonal, (i, j, path) in moves.items():
                size = self._equal_run(i, j, old_end, new_end)
                paths[diagonal] = _Path(i + size, j + size, path.matched + size, path)
                if (i + size, j + size) == (old_end, new_end):
                    return paths[diagonal]
            if self._budget <= 0:
                break
        return paths[max(paths, key=lambda diagonal: (paths[diagonal].matched, -abs(diagonal)))]

    def _equal_run(self, i: int, j: int, old_end: int, new_end: int) -> int:
        """The size of the equal lines from here on, found in growing strides."""
        size = stride = 0
        while i + size < old_end:
            end = self._line_end(self._old, min(i + size + stride, old_end - 1))
            self._budget -= stride // _BYTES_A_STEP
            if self._new.startswith(self._old[i + size : end], j + size, new_end):
                size = end - i
                stride = min(size, 1 << 18)
            elif stride:
                stride //= 16
            else:
                break
        return size

    def _line_end(self, text: bytes, position: int) -> int:
        end = text.index(b"\n", position) + 1
        self._budget -= 1 + (end - position) // _BYTES_A_STEP
        return end


def _starts_line(text: bytes, position: int) -> bool:
    return position == 0 or text[position - 1] == ord("\n")


def _matches_on(path: _Path) -> list[_Match]:
    found = []
    while path.previous:
        if size := path.matched - path.previous.matched:
            found.append((path.old - size, path.new - size, size))
        path = path.previous
    return found[::-1]


def _anchors(old: bytes, new: bytes) -> list[tuple[int, int]]:
    """The offsets of the longest series of unique lines that both texts have in the same order."""
    sampling = 1 + max(old.count(b"\n"), new.count(b"\n")) // _MOST_ANCHORS
    in_old, in_new = _unique_lines(old, sampling), _unique_lines(new, sampling)
    # For each length, the series of that length that ends earliest in the new text.
    series = [_Path(-1, -1, 0, None)]
    for line, i in in_old.items():
        if line in in_new:
            length = bisect.bisect(series, in_new[line], key=lambda path: path.new)
            series[length : length + 1] = [_Path(i, in_new[line], 0, series[length - 1])]
    path, found = series[-1], []
    while path.previous:
        found.append((path.old, path.new))
        path = path.previous
    return found[::-1]


def _unique_lines(text: bytes, sampling: int) -> dict[bytes, int]:
    """One line in `sampling`, chosen by content so that both texts choose the same ones."""
    offsets: dict[bytes, int] = {}
    offset = 0
    for line in io.BytesIO(text):
        if line in offsets:
            offsets[line] = -1
        elif zlib.crc32(line) % sampling == 0 and len(offsets) < 2 * _MOST_ANCHORS:
            offsets[line] = offset
        offset += len(line)
    return {line: offset for line, offset in offsets.items() if offset >= 0}
