"""Reading a hostile tar in one pass: ustar, pax and GNU, with their sparse files.

`tarfile` keeps every member, allocates whatever a header claims, and takes longer to parse a small
file's header than tar(1) takes to unpack the file.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from .._config.errors import SandboxError
from . import bounds
from .bounds import damaged, quoted
from .compression import CHUNK

FILE, HARD_LINK, SYMLINK, DEVICE, DIRECTORY, FIFO = b"0", b"1", b"2", b"3", b"5", b"6"
# In a layer, the start of a name that removes a file, and the name that empties its directory.
WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
END_OF_TAR = bytes(1024)
_KINDS = {kind: kind for kind in (FILE, HARD_LINK, SYMLINK, DEVICE, DIRECTORY, FIFO)}
_KINDS |= {b"\0": FILE, b"7": FILE, b"S": FILE, b"4": DEVICE}
_LONG = {b"L": b"path", b"K": b"linkpath"}
_RECORD = 512
_EMPTY = bytes(_RECORD)
# Name, mode, owner, group, size, time, checksum, kind, link, magic, and the name's prefix.
_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s6s82x155s12x")
_MOST_EXTENSIONS = 8
_MOST_PADDING = 16 << 20
_TIME = re.compile(rb"(-?[0-9]{1,30})(?:\.([0-9]*))?")


class Member(NamedTuple):
    """A sparse file's `extents` are the offset and length of each piece of its data."""

    name: bytes
    kind: bytes
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    size: int
    link: bytes
    extents: list[tuple[int, int]] | None


class TarStream:
    """Iterate for the members. `pieces` gives the latest one's data, which may be left unread."""

    def __init__(self, chunks: Iterator[bytes], what: str) -> None:
        self._chunks = chunks
        self._what = what
        self._buffer = b""
        self._at = 0
        self._unread = 0
        self._padding = 0

    def __iter__(self) -> Iterator[Member]:
        try:
            while member := self._next():
                yield member
        except ValueError:
            raise self._damaged("has a damaged header, or is not a tar") from None
        # To the end, where whoever gives the chunks checks their digest.
        rest = 0
        for chunk in self._chunks:
            if (rest := rest + len(chunk)) > _MOST_PADDING:
                raise self._damaged("goes on far past its end")

    def pieces(self, count: int) -> Iterator[bytes]:
        while count:
            if self._at == len(self._buffer) and not self._refill():
                raise self._damaged("is cut short")
            piece = self._buffer[self._at : self._at + count]
            self._at += len(piece)
            self._unread -= len(piece)
            count -= len(piece)
            yield piece

    def content(self, member: Member) -> Iterator[bytes]:
        """The whole of the latest member, which is a file, with zeros for its holes."""
        extents = [(0, member.size)] if member.extents is None else member.extents
        at = 0
        for offset, length in (*extents, (member.size, 0)):
            for start in range(at, offset, CHUNK):
                yield bytes(min(CHUNK, offset - start))
            yield from self.pieces(length)
            at = offset + length

    def _damaged(self, how: str) -> SandboxError:
        return damaged(f"{self._what} {how}")

    def _refill(self) -> bool:
        self._buffer, self._at = next(self._chunks, b""), 0
        return bool(self._buffer)

    def _read(self, count: int) -> bytes:
        self._check_header_size(count)
        return b"".join(self.pieces(count))

    def _check_header_size(self, size: int) -> None:
        if size > bounds.LARGEST_HEADER:
            what = f"a header in {self._what}"
            raise bounds.too_large(what, bounds.in_units(bounds.LARGEST_HEADER))

    def _next_header(self) -> bytes:
        at = self._at + self._unread + self._padding
        if at + _RECORD <= len(self._buffer):
            self._at = at + _RECORD
            return self._buffer[at : self._at]
        for _ in self.pieces(self._unread):
            pass
        # Some tools end a layer right after its last file's data.
        for count in (self._padding, _RECORD):
            if self._at == len(self._buffer) and not self._refill():
                return _EMPTY
            header = self._read(count)
        return header

    def _next(self) -> Member | None:
        extended: dict[bytes, bytes] = {}
        for _ in range(_MOST_EXTENSIONS):
            header = self._next_header()
            if header == _EMPTY:
                return None
            name, mode, uid, gid, length, time, checksum, flag, link, magic, prefix = (
                _HEADER.unpack(header)
            )
            _check_sum(header, checksum)
            size = _number(length)
            if size < 0:
                raise ValueError
            if flag in _KINDS:
                break
            if flag not in b"xgLKV":
                raise self._damaged(f"has a member of the unknown type '{quoted(flag)}'")
            self._expect(size)
            data = self._read(size)
            if flag == b"x":
                extended |= _pax_records(data)
            elif flag in _LONG:
                extended[_LONG[flag]] = data.partition(b"\0")[0]
        else:
            raise ValueError
        name = name.partition(b"\0")[0]
        if prefix[0] and magic == b"ustar\0":
            name = prefix.partition(b"\0")[0] + b"/" + name
        member = Member(
            name,
            _KINDS[flag],
            _number(mode) & 0o7777,
            _number(uid),
            _number(gid),
            _number(time) * 10**9,
            size,
            link.partition(b"\0")[0],
            None,
        )
        if extended:
            member = _extend(member, extended)
        if member.kind != FILE or (flag == b"\0" and member.name.endswith(b"/")):
            self._expect(0)
            return member._replace(kind=DIRECTORY) if member.kind == FILE else member
        if flag == b"S":
            return self._old_sparse(member, header)
        self._expect(member.size)
        if b"GNU.sparse.size" in extended or b"GNU.sparse.realsize" in extended:
            return self._pax_sparse(member, extended)
        return member

    def _expect(self, size: int) -> None:
        self._unread, self._padding = size, -size % _RECORD

    def _old_sparse(self, member: Member, header: bytes) -> Member:
        fields, has_more = bytearray(header[386:482]), header[482]
        while has_more:
            record = self._read(_RECORD)
            fields += record[:504]
            has_more = record[504]
            self._check_header_size(len(fields))
        self._expect(member.size)
        numbers = [_number(fields[at : at + 12]) for at in range(0, len(fields), 12) if fields[at]]
        return self._sparse(member, _number(header[483:495]), numbers)

    def _pax_sparse(self, member: Member, extended: dict[bytes, bytes]) -> Member:
        if extended.get(b"GNU.sparse.major") == b"1":
            # The map comes before the data: a count of pairs, and then a number on each line.
            text = bytearray(self._read(_RECORD))
            wanted, lines = 1 + 2 * _decimal(text.partition(b"\n")[0]), text.count(b"\n")
            while lines < wanted:
                text += (record := self._read(_RECORD))
                lines += record.count(b"\n")
                self._check_header_size(len(text))
            words = bytes(text).split(b"\n")[1:wanted]
        else:
            words = extended.get(b"GNU.sparse.map", b"").replace(b",", b" ").split()
        size = extended.get(b"GNU.sparse.realsize") or extended.get(b"GNU.sparse.size", b"")
        return self._sparse(member, _decimal(size), list(map(_decimal, words)))

    def _sparse(self, member: Member, size: int, numbers: list[int]) -> Member:
        extents = list(zip(numbers[::2], numbers[1::2], strict=True))
        end = 0
        for offset, length in extents:
            if offset < end or length < 0:
                raise ValueError
            end = offset + length
        if end > size or sum(numbers[1::2]) != self._unread:
            raise ValueError
        return member._replace(size=size, extents=extents)


def _check_sum(header: bytes, field: bytes) -> None:
    stated = _number(field)
    # Adler-32's low half is 1 more than the bytes' sum, modulo 65521, and far quicker than `sum`.
    if ((zlib.adler32(header) & 0xFFFF) - 1 - sum(field) + 256 - stated) % 65521:
        signed = sum(struct.unpack("148b8x356b", header)) + 256
        if stated != signed:
            raise ValueError


def _number(field: bytes | bytearray) -> int:
    if field[0] < 0x80:
        return int(field.strip(b"\0 ") or b"0", 8)
    # GNU's form for what octal cannot hold.
    if field[0] == 0xFF:
        return int.from_bytes(field, "big", signed=True)
    return int.from_bytes(field[1:], "big")


def _decimal(text: bytes | bytearray) -> int:
    if not text.isdigit() or len(text) > 30:
        raise ValueError
    return int(text)


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    records, sparse, at = {}, [], 0
    while at < len(data):
        space = data.index(b" ", at)
        end = at + _decimal(data[at:space])
        key, equals, value = data[space + 1 : end].partition(b"=")
        if not (equals and value.endswith(b"\n")) or end > len(data):
            raise ValueError
        if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):  # The oldest form repeats them.
            sparse.append(value[:-1])
        elif value != b"\n":
            records[key] = value[:-1]
        at = end
    return records | {b"GNU.sparse.map": b",".join(sparse)} if sparse else records


def _extend(member: Member, extended: dict[bytes, bytes]) -> Member:
    name, kind, mode, uid, gid, mtime_ns, size, link, _ = member
    name = extended.get(b"GNU.sparse.name") or extended.get(b"path", name)
    link = extended.get(b"linkpath", link)
    if 0 in name or 0 in link:
        raise ValueError
    if b"uid" in extended:
        uid = _decimal(extended[b"uid"])
    if b"gid" in extended:
        gid = _decimal(extended[b"gid"])
    if b"size" in extended:
        size = _decimal(extended[b"size"])
    if b"mtime" in extended:
        if not (time := _TIME.fullmatch(extended[b"mtime"])):
            raise ValueError
        mtime_ns = int(time[1] + (time[2] or b"")[:9].ljust(9, b"0"))
    return Member(name, kind, mode, uid, gid, mtime_ns, size, link, None)
