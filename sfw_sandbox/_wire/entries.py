"""Files as a stream: the format of transfers, artifacts and copy-on-write changes.

Each entry is a header, a name, and for files and links their content. Names are relative, and the
top of the tree has the empty name. The reader checks everything, since the writer may be hostile.
"""

from .messages import ProtocolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

FILE, DIRECTORY, LINK, SPECIAL = "f", "d", "l", "s"
UNREAD = "u"  # A file without its content.
REMOVED, REPLACED = "w", "o"  # In an upper layer: a deletion, and a directory made anew.
# A file as runs, each the lengths of a hole and of data, then that data. It is read as a FILE.
SPARSE = "p"
HARD_LINK = "h"  # The content is the name under which the same file was sent before.
OWNER = "U"  # Of the next entry: the size is the user's id, and the time the group's.
FAILURE = "e"  # The mode is an errno.
TOTAL = "t"  # Sent ahead: the size is that of all files, and the time is their number.
END = "z"
_KINDS = (FILE, DIRECTORY, LINK, SPECIAL, UNREAD, REMOVED, REPLACED, SPARSE, HARD_LINK, OWNER)
_MARKS = (FAILURE, TOTAL, END)

MAX_DEPTH = 200
_MAX_PATH, _MAX_NAME = 4095, 255
_UNSAFE_PARTS = frozenset((b"", b".", b".."))
_HEADER = 21
_CHUNK = 1 << 20


class TooLarge(Exception):
    """The argument is "bytes" or "files"."""


class Entry:
    def __init__(
        self, kind: str, name: bytes = b"", mode: int = 0, size: int = 0, time: int = 0
    ) -> None:
        self.kind = kind
        self.name = name
        self.mode = mode
        self.size = size
        self.time = time  # Of the last change, in nanoseconds.

    def encode(self) -> bytes:
        time = min(max(self.time, 0), (1 << 63) - 1)
        numbers = ((self.mode & 0o7777, 2), (self.size, 8), (time, 8), (len(self.name), 2))
        return b"".join(
            [self.kind.encode(), *(n.to_bytes(w, "big") for n, w in numbers), self.name]
        )


def encode_run(hole: int, data: bytes) -> bytes:
    return hole.to_bytes(8, "big") + len(data).to_bytes(4, "big") + data


def is_safe_name(name: bytes) -> bool:
    """Whether a non-empty name stays below the directory that it is joined to."""
    parts = name.split(b"/")
    fits = len(name) <= _MAX_PATH and len(parts) <= MAX_DEPTH and b"\0" not in name
    is_short = len(name) <= _MAX_NAME or max(map(len, parts)) <= _MAX_NAME
    return fits and is_short and _UNSAFE_PARTS.isdisjoint(parts)


class Reader:
    """Iterates over entries. Content that is not asked for before the next one is skipped."""

    def __init__(
        self,
        read: "Callable[[int], bytes]",
        max_bytes: int | None = None,
        max_entries: int | None = None,
        max_holes: int = 0,
    ) -> None:
        self._read = read
        self._max_bytes = max_bytes
        self._max_entries = max_entries
        self._buffer = memoryview(b"")
        self._holes_left = max_holes
        self._unread = 0
        # Of a sparse file: the bytes in runs still to come, and those left of this run's hole.
        self._in_runs = self._hole = 0
        self._entries = 0
        self.on_progress: Callable[[int, int | None], None] = lambda done, total: None
        self.total: int | None = None
        self.bytes = 0

    def __iter__(self) -> "Iterator[Entry]":
        while True:
            for _ in self.chunks():
                pass
            entry = self._next()
            if entry.kind == END:
                return
            if entry.kind == TOTAL and self.total is None:
                self._check(entry.size, entry.time)
                self.total = entry.size
                continue
            self._entries += 1
            self._unread = entry.size if entry.kind in (FILE, LINK, HARD_LINK) else 0
            if entry.kind == SPARSE:
                entry.kind, self._in_runs = FILE, entry.size
            self._check(self.bytes + self._unread, self._entries)
            yield entry

    def chunks(self) -> "Iterator[bytes | memoryview]":
        while self._hole or self._unread or self._in_runs:
            if self._hole:
                zeros = bytes(min(self._hole, _CHUNK))
                self._hole -= len(zeros)
                yield zeros
            elif self._unread:
                chunk = self._take(self._unread)
                self._unread -= len(chunk)
                self.bytes += len(chunk)
                self.on_progress(self.bytes, self.total)
                yield chunk
            else:
                self._next_run()

    def _next_run(self) -> None:
        header = self._exactly(12)
        hole, data = int.from_bytes(header[:8], "big"), int.from_bytes(header[8:], "big")
        if not 0 < hole + data <= self._in_runs:
            raise ProtocolError("a malformed sparse file")
        self._holes_left -= hole
        if self._holes_left < 0:
            raise TooLarge("bytes")
        self._check(self.bytes + data, self._entries)
        self._in_runs -= hole + data
        self._hole, self._unread = hole, data

    def content(self) -> bytes:
        return b"".join(self.chunks())

    def link_target(self) -> bytes:
        target = self.content()
        if not target or b"\0" in target:
            raise ProtocolError("a malformed link")
        return target

    def _check(self, size: int, entries: int) -> None:
        if self._max_bytes is not None and size > self._max_bytes:
            raise TooLarge("bytes")
        if self._max_entries is not None and entries > self._max_entries:
            raise TooLarge("files")

    def _next(self) -> Entry:
        header = self._exactly(_HEADER)
        fields = (header[1:3], header[3:11], header[11:19], header[19:])
        mode, size, time, length = (int.from_bytes(field, "big") for field in fields)
        entry = Entry(chr(header[0]), self._exactly(length), mode, size, time)
        if entry.kind not in _KINDS and entry.kind not in _MARKS:
            raise ProtocolError("an unknown kind of entry")
        if entry.name and not is_safe_name(entry.name):
            raise ProtocolError("an unsafe file name")
        if time >> 63 or (entry.kind in (LINK, HARD_LINK) and size > _MAX_PATH):
            raise ProtocolError("a malformed entry")
        return entry

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += self._take(size - len(data))
        return data

    def _take(self, most: int) -> memoryview:
        if not self._buffer:
            self._buffer = memoryview(self._read(_CHUNK))
            if not self._buffer:
                raise ProtocolError("an incomplete stream")
        chunk, self._buffer = self._buffer[:most], self._buffer[most:]
        return chunk
