"""Taking a secret's value out of what a server sends back. Pure, so that it can be fuzzed.

Each byte of it becomes a star, so all lengths stay as the server gave them.
"""

import base64
import html
import json
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from urllib.parse import quote, quote_plus

from .._runsc.plan import SHORTEST_SECRET

_PIECE, _MOST_HELD = 1 << 20, 8 << 20
_GZIP_OR_ZLIB = 47


class EchoError(Exception):
    """A reply may hold a value that cannot be taken out."""


def spellings(values: Iterable[str]) -> list[bytes]:
    """The forms in which a server is likely to repeat each, the longest first."""
    found: set[bytes] = set()
    for value in values:
        data, quoted = os.fsencode(value), json.dumps(value)[1:-1]
        texts = (quote(data), quote(data, ""), quote_plus(data), html.escape(value), quoted)
        found |= {data, *map(os.fsencode, (*texts, quoted.replace("/", "\\/")))}
        others = (
            re.sub(r"%..", lambda escape: escape[0].lower(), quote(data, "")),
            re.sub(r"[+<>&']", lambda sign: f"\\u{ord(sign[0]):04X}", quoted),  # .NET
            re.sub(r"[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", quoted),  # Go
            html.escape(value).replace("+", "&#43;"),
        )
        found.update(map(os.fsencode, others))
        for shift in range(3):
            # Only the letters that do not depend on what comes before and after it.
            start, end = -(-shift * 4 // 3), (shift + len(data)) * 4 // 3
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                found.add(encode(bytes(shift) + data)[start:end])
    return sorted((each for each in found if len(each) >= SHORTEST_SECRET), key=len, reverse=True)


class Scrubber:
    """For one stream. It holds back only an end that could be the start of a value."""

    def __init__(self, needles: Sequence[bytes]) -> None:
        self._needles = needles
        self.held = b""
        self.has_found = False

    def whole(self, data: bytes) -> bytes:
        for needle in self._needles:
            if needle in data:
                data, self.has_found = data.replace(needle, b"*" * len(needle)), True
        return data

    def feed(self, data: bytes) -> bytes:
        data = self.whole(self.held + data)
        cut = min((_start_of_part(data, needle) for needle in self._needles), default=len(data))
        self.held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        rest, self.held = self.held, b""
        return rest


def _start_of_part(data: bytes, needle: bytes) -> int:
    at = data.find(needle[0], max(0, len(data) - len(needle) + 1))
    while at >= 0 and not needle.startswith(data[at:]):
        at = data.find(needle[0], at + 1)
    return len(data) if at < 0 else at


class Inflater:
    """For a body that is compressed against our wish. It passes as it is, or not at all."""

    def __init__(self, needles: Sequence[bytes]) -> None:
        self._scrubber = Scrubber(needles)
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        self._held += data
        has_more = True
        while data or has_more:
            try:
                plain = self._stream.decompress(data, _PIECE)
            except zlib.error:
                raise EchoError from None
            self._scrubber.feed(plain)
            if self._scrubber.has_found or len(self._held) > _MOST_HELD:
                raise EchoError
            data, has_more = self._stream.unconsumed_tail, len(plain) == _PIECE
            if self._stream.eof:
                data, self._stream = self._stream.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
        return b"" if self._scrubber.held else self.finish()

    def finish(self) -> bytes:
        rest, self._held = self._held, b""
        return rest


class Frames:
    """For a WebSocket's frames from the server. None waits for the next one."""

    def __init__(self, needles: Sequence[bytes]) -> None:
        self._scrubber = Scrubber(needles)
        self._header = b""
        self._left = 0

    def feed(self, data: bytes) -> bytes:
        passed, at = [], 0
        while at < len(data):
            if self._left:
                payload = data[at : at + self._left]
                at, self._left = at + len(payload), self._left - len(payload)
                passed += [self._scrubber.feed(payload), b"" if self._left else self.finish()]
            else:
                self._header += data[at : (at := at + 1)]
                passed.append(self._finished_header())
        return b"".join(passed)

    def _finished_header(self) -> bytes:
        header = self._header
        if len(header) < 2 or len(header) < 2 + {126: 2, 127: 8}.get(header[1], 0):
            return b""
        if header[0] & 0x70 or header[1] & 0x80:  # It is compressed, or masked.
            raise EchoError
        self._header, self._left = b"", int.from_bytes(header[2:] or header[1:], "big")
        return header

    def finish(self) -> bytes:
        return self._scrubber.finish()
