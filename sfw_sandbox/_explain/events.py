"""Decoding the packets of gVisor's remote sink: a header, then a protobuf. Pure, for fuzzing."""

import os
import socket
import struct
from typing import NamedTuple

from .._net import netrules

# Its own size, the type of message, and how many events gVisor has had to drop.
_HEADER = struct.Struct("=HHI")
_EXECVE, _OPEN, _CONNECT = 3, 7, 10
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# The numbers of the fields that we read, from gVisor's `points/*.proto`.
_CONTEXT, _EXIT, _BINARY, _DIRECTORY, _TARGET = 1, 2, 2, 5, 6
_PROCESS, _CWD, _ERRNO = 4, 8, 2


class Event(NamedTuple):
    """`kind` is "open", "execute" or "connect", and `subject` is a path or an address."""

    kind: str
    subject: str
    errno: int
    pid: int


def decode(packet: bytes) -> tuple[int, Event | None]:
    """gVisor's count of dropped events, and this one if it is of use. Raises only ValueError."""
    if len(packet) < _HEADER.size:
        raise ValueError("no header")
    size, kind, dropped = _HEADER.unpack_from(packet)
    if kind not in (_EXECVE, _OPEN, _CONNECT):
        return dropped, None
    # A program's arguments and variables follow its path. They may hold secrets, and go unread.
    message = _Message(packet[size:], _BINARY if kind == _EXECVE else _TARGET)
    context = _Message(message.data(_CONTEXT), _CWD)
    pid, cwd = context.number(_PROCESS), context.data(_CWD)
    if kind == _EXECVE:
        name, subject, errno = "execute", _path(cwd, message.data(_BINARY)), 0
    else:
        errno = _Message(message.data(_EXIT), _ERRNO).number(_ERRNO)
        if kind == _OPEN:
            name, subject = "open", _path(message.data(_DIRECTORY) or cwd, message.data(_TARGET))
        else:
            name, subject = "connect", _address(cwd, message.data(_TARGET))
    return dropped, Event(name, subject, errno, pid) if subject else None


class _Message:
    """The fields of a protobuf, up to the number `last`."""

    def __init__(self, data: bytes, last: int) -> None:
        self._numbers: dict[int, int] = {}
        self._data: dict[int, bytes] = {}
        position = 0
        while position < len(data):
            key, position = _varint(data, position)
            field, encoding = key >> 3, key & 7
            if field > last:
                return
            if encoding == _VARINT:
                self._numbers[field], position = _varint(data, position)
            elif encoding == _BYTES:
                size, start = _varint(data, position)
                self._data[field], position = data[start : start + size], start + size
            elif encoding in _FIXED_SIZES:
                position += _FIXED_SIZES[encoding]
            else:
                raise ValueError("an unknown encoding")
        if position > len(data):
            raise ValueError("cut short")

    def number(self, field: int) -> int:
        return self._numbers.get(field, 0)

    def data(self, field: int) -> bytes:
        return self._data.get(field, b"")


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise ValueError("a broken number")


def _path(directory: bytes, name: bytes) -> str:
    path = os.path.join(directory, name)
    if not name or not path.startswith(b"/") or b"\0" in path:
        return ""
    return os.fsdecode(os.path.normpath(b"/" + path.lstrip(b"/")))


def _address(cwd: bytes, raw: bytes) -> str:
    """A `struct sockaddr` as `host:port`, or as the path of a Unix socket."""
    family = struct.unpack_from("=H", raw)[0] if len(raw) > 2 else None
    if family == socket.AF_UNIX:
        name = raw[2:]
        if name.startswith(b"\0"):
            return "@" + os.fsdecode(name.strip(b"\0"))
        return _path(cwd, name.partition(b"\0")[0])
    if family in (socket.AF_INET, socket.AF_INET6):
        host = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
        return netrules.authority(host, int.from_bytes(raw[2:4], "big"))
    return ""
