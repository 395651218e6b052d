"""A change set as a patch in git's format. Content is streamed, so files may be of any size."""

import base64
import hashlib
import io
import itertools
import os
import zlib
from collections.abc import Callable, Iterator

from .._sys.chunks import as_file
from . import linediff
from .changeset import Change, Node
from .linediff import Edit

# A side's content in chunks, given its path. Each call reads it from the start.
Content = Callable[[str, Node], Iterator[bytes]]

_CONTEXT = 3
# Lines and a hunk's edits are held in memory. A file with a much longer line counts as binary.
_LONGEST_LINE = 16 << 20
_MOST_EDITS_A_HUNK = 50_000
_BINARY_LINE = 52


class _Side:
    """A file before or after a change. Where there is none, it has no mode and is empty."""

    def __init__(self, path: str, node: Node | None, content: Content) -> None:
        self.mode = _git_mode(node)
        self.size = 0
        self.chunks: Callable[[], Iterator[bytes]] = lambda: iter(())
        if node:
            self.chunks = lambda: content(path, node)
            self.size = node.size if node.type == "file" else len(os.fsencode(node.content))
        self._scan()

    def _scan(self) -> None:
        git_id = hashlib.sha1(b"blob %d\0" % self.size, usedforsecurity=False)
        digest = hashlib.sha256()  # A SHA-1 collision must not hide a change.
        self.is_binary = False
        newlines = unfinished = 0
        for chunk in self.chunks():
            git_id.update(chunk)
            digest.update(chunk)
            if not self.is_binary:
                newlines += chunk.count(b"\n")
                if b"\n" in chunk:
                    unfinished = 0
                unfinished += len(chunk) - chunk.rfind(b"\n") - 1
                self.is_binary = b"\0" in chunk or unfinished > _LONGEST_LINE
        self.line_count = newlines + bool(unfinished)
        self.digest = digest.digest()
        self.git_id = git_id.hexdigest().encode() if self.mode else b"0" * 40

    def open(self) -> io.BufferedReader:
        return as_file(self.chunks())


def lines(change: Change, prefix: str, content: Content, *, binary: bool) -> Iterator[bytes]:
    """Directories, and modes beyond the executable bit, have no place in the format."""
    old, new = (
        node if node and node.type in ("file", "link") else None
        for node in (change.old, change.new)
    )
    path = os.fsencode(os.path.join(prefix, change.path))
    steps = [(old, None), (None, new)] if old and new and old.type != new.type else [(old, new)]
    for before, after in steps:
        sides = _Side(change.path, before, content), _Side(change.path, after, content)
        # Both are read before any output: a heading alone is a patch that makes an empty file.
        is_same = sides[0].digest == sides[1].digest
        if not is_same or sides[0].mode != sides[1].mode:
            yield from _heading(path, *sides)
        if not is_same:
            yield from _body(path, *sides, binary)


def _git_mode(node: Node | None) -> bytes:
    if node is None:
        return b""
    return b"120000" if node.type == "link" else b"100755" if node.mode & 0o100 else b"100644"


def _heading(path: bytes, old: _Side, new: _Side) -> Iterator[bytes]:
    yield b"diff --git %s %s\n" % (_quoted(b"a/" + path), _quoted(b"b/" + path))
    if not old.mode:
        yield b"new file mode %s\n" % new.mode
    elif not new.mode:
        yield b"deleted file mode %s\n" % old.mode
    elif old.mode != new.mode:
        yield b"old mode %s\n" % old.mode
        yield b"new mode %s\n" % new.mode


def _body(path: bytes, old: _Side, new: _Side, binary: bool) -> Iterator[bytes]:
    mode = b" " + old.mode if old.mode == new.mode else b""
    yield b"index %s..%s%s\n" % (old.git_id, new.git_id, mode)
    if not old.is_binary and not new.is_binary:
        yield b"--- %s\n" % (_quoted(b"a/" + path) if old.mode else b"/dev/null")
        yield b"+++ %s\n" % (_quoted(b"b/" + path) if new.mode else b"/dev/null")
        yield from _hunks(old, new)
    elif binary:
        yield from _binary(new)
    else:
        yield b"Binary file, %d bytes\n" % new.size


def _quoted(name: bytes) -> bytes:
    if all(32 < byte < 127 and byte not in b'"\\' for byte in name):
        return name
    plain = (32 <= byte < 127 and byte not in b'"\\' for byte in name)
    pairs = zip(name, plain, strict=True)
    return b'"%s"' % b"".join(bytes([byte]) if ok else b"\\%03o" % byte for byte, ok in pairs)


def _binary(side: _Side) -> Iterator[bytes]:
    yield b"GIT binary patch\n"
    yield b"literal %d\n" % side.size
    packed = as_file(_compressed(side.chunks()))
    while piece := packed.read(_BINARY_LINE):
        length = len(piece) + (ord("A") - 1 if len(piece) <= 26 else ord("a") - 27)
        yield bytes([length]) + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"


def _compressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _hunks(old: _Side, new: _Side) -> Iterator[bytes]:
    old_file, new_file = old.open(), new.open()
    old_line = new_line = 0
    for edits in _grouped(linediff.edits(old.open(), new.open())):
        first, last = edits[0], edits[-1]
        before = min(_CONTEXT, first.old_start)
        after = min(_CONTEXT, old.line_count - last.old_end)
        yield b"@@ -%s +%s @@\n" % (
            _range(first.old_start - before, last.old_end + after),
            _range(first.new_start - before, last.new_end + after),
        )
        _skip(old_file, first.old_start - before - old_line)
        old_line = first.old_start - before
        for edit in edits:
            yield from _marked(b" ", old_file, edit.old_start - old_line)
            yield from _marked(b"-", old_file, edit.old_end - edit.old_start)
            _skip(new_file, edit.new_start - new_line)
            yield from _marked(b"+", new_file, edit.new_end - edit.new_start)
            old_line, new_line = edit.old_end, edit.new_end
        yield from _marked(b" ", old_file, after)
        old_line += after


def _grouped(edits: Iterator[Edit]) -> Iterator[list[Edit]]:
    """Edits whose context would touch share a hunk."""
    group: list[Edit] = []
    for edit in edits:
        if group and edit.old_start - group[-1].old_end > 2 * _CONTEXT:
            yield group
            group = []
        if len(group) < _MOST_EDITS_A_HUNK:
            group.append(edit)
        else:
            group[-1] = group[-1]._replace(old_end=edit.old_end, new_end=edit.new_end)
    if group:
        yield group


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _skip(file: io.BufferedReader, count: int) -> None:
    next(itertools.islice(file, count, count), None)


def _marked(mark: bytes, file: io.BufferedReader, count: int) -> Iterator[bytes]:
    for line in itertools.islice(file, count):
        if line.endswith(b"\n"):
            yield mark + line
        else:
            yield b"%s%s\n" % (mark, line)
            yield b"\\ No newline at end of file\n"
