"""A change set as a patch in git's format."""

from __future__ import annotations

import base64
import difflib
import hashlib
import os
import zlib
from collections.abc import Callable, Iterator

from .changeset import Change, Node

# A side's content, given its path.
Content = Callable[[str, Node], bytes]

_CONTEXT = 3
# difflib is quadratic at worst, and the text is hostile. Beyond this a change is one plain hunk.
_MOST_COMPARED_PAIRS = 25_000_000


def lines(change: Change, prefix: str, content: Content, *, binary: bool) -> Iterator[bytes]:
    """Folders, and modes beyond the executable bit, have no place in the format."""
    old, new = (node if node and node.type in ("file", "link") else None for node in change[1:3])
    steps = [(old, None), (None, new)] if old and new and old.type != new.type else [(old, new)]
    for before, after in steps:
        texts = [content(change.path, node) if node else b"" for node in (before, after)]
        modes = [_git_mode(node) for node in (before, after)]
        if texts[0] != texts[1] or modes[0] != modes[1]:
            yield from _file_patch(
                os.fsencode(os.path.join(prefix, change.path)), modes, texts, binary
            )


def _git_mode(node: Node | None) -> bytes:
    if node is None:
        return b""
    return b"120000" if node.type == "link" else b"100755" if node.mode & 0o100 else b"100644"


def _file_patch(
    path: bytes, modes: list[bytes], texts: list[bytes], binary: bool
) -> Iterator[bytes]:
    names = [_quoted(b"a/" + path), _quoted(b"b/" + path)]
    yield b"diff --git %s %s\n" % tuple(names)
    if not all(modes):
        yield b"%s file mode %s\n" % ((b"new", modes[1]) if modes[1] else (b"deleted", modes[0]))
    elif modes[0] != modes[1]:
        yield b"old mode %s\n" % modes[0]
        yield b"new mode %s\n" % modes[1]
    if texts[0] == texts[1]:
        return
    ids = [_git_id(text) if mode else b"0" * 40 for mode, text in zip(modes, texts, strict=True)]
    yield b"index %s..%s%s\n" % (*ids, b" " + modes[0] if modes[0] == modes[1] else b"")
    if any(b"\0" in text for text in texts):
        yield from _binary(texts[1]) if binary else [b"Binary file, %d bytes\n" % len(texts[1])]
        return
    for mark, name, mode in zip((b"---", b"+++"), names, modes, strict=True):
        yield b"%s %s\n" % (mark, name if mode else b"/dev/null")
    yield from _hunks(_split(texts[0]), _split(texts[1]))


def _git_id(text: bytes) -> bytes:
    return (
        hashlib.sha1(b"blob %d\0%s" % (len(text), text), usedforsecurity=False).hexdigest().encode()
    )


def _quoted(name: bytes) -> bytes:
    if all(32 < byte < 127 and byte not in b'"\\' for byte in name):
        return name
    plain = (32 <= byte < 127 and byte not in b'"\\' for byte in name)
    pairs = zip(name, plain, strict=True)
    return b'"%s"' % b"".join(bytes([byte]) if ok else b"\\%03o" % byte for byte, ok in pairs)


def _binary(text: bytes) -> Iterator[bytes]:
    yield b"GIT binary patch\n"
    yield b"literal %d\n" % len(text)
    packed = zlib.compress(text)
    for start in range(0, len(packed), 52):
        piece = packed[start : start + 52]
        length = len(piece) + (ord("A") - 1 if len(piece) <= 26 else ord("a") - 27)
        yield bytes([length]) + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"


def _split(text: bytes) -> list[bytes]:
    *whole, rest = text.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def _common(old: list[bytes], new: list[bytes]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = [("replace", 0, old_end - head, 0, new_end - head)]
    if (old_end - head) * (new_end - head) <= _MOST_COMPARED_PAIRS:
        middle = list(
            difflib.SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
        )
    edits = [[place + head for place in step[1:]] for step in middle if step[0] != "equal"]
    groups: list[list[list[int]]] = []
    for edit in edits:
        if groups and edit[0] - groups[-1][-1][1] <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        yield from _hunk(old, new, group)


def _hunk(old: list[bytes], new: list[bytes], edits: list[list[int]]) -> Iterator[bytes]:
    """Each edit is the start and end of old lines, then those of the lines that replace them."""
    before, after = min(_CONTEXT, edits[0][0]), min(_CONTEXT, len(old) - edits[-1][1])
    spans = [(edits[0][side] - before, edits[-1][side + 1] + after) for side in (0, 2)]
    ranges = [b"%d,%d" % (start + (end > start), end - start) for start, end in spans]
    yield b"@@ -%s +%s @@\n" % tuple(ranges)
    position, body = spans[0][0], []
    for start, end, new_start, new_end in edits:
        body += [
            (b" ", old[position:start]),
            (b"-", old[start:end]),
            (b"+", new[new_start:new_end]),
        ]
        position = end
    for mark, block in [*body, (b" ", old[position : spans[0][1]])]:
        for line in block:
            yield mark + line.removesuffix(b"\n") + b"\n"
            if not line.endswith(b"\n"):
                yield b"\\ No newline at end of file\n"
