"""Messages between the host and the worker.

The *channel* is a packet socket that lasts as long as the sandbox. Its first packet sets the
worker up; each later one is a request with descriptors attached. A job's first descriptor is its
own *control* stream, which carries orders in and events out.

Orders are marshalled, since the worker trusts the host. Events are short lines of a word and
numbers, since the host trusts nothing from inside.
"""

import _socket
import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

READY = b"ready"
JOB = b"job"
ACCEPT = b"accept"
DIAL = b"dial"

MAX_SETUP = 128 * 1024
# Under the size at which malloc maps fresh memory, which in gVisor would slow each job by a sixth.
READ_SIZE = 32 * 1024
_MAX_DESCRIPTORS = 8
_MAX_EVENT = 64
# The numbers that each event carries.
_EVENTS = {
    "started": 0,
    "stopped": 0,
    "exited": 2,  # wait status; 1 if the watched directory holds something
    "no-program": 1,  # errno
    "no-folder": 1,  # errno
}


class ProtocolError(Exception):
    """The other side sent something that the protocol does not allow."""


def send_packet(sock: _socket.socket, data: bytes, descriptors: "Sequence[int]" = ()) -> None:
    packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in descriptors)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if packed else []
    sock.sendmsg([data], rights, _socket.MSG_NOSIGNAL)


def receive_packet(sock: _socket.socket, size: int = READ_SIZE) -> tuple[bytes, list[int]]:
    room = _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
    data, rights, _, _ = sock.recvmsg(size, room, _socket.MSG_CMSG_CLOEXEC)
    return data, [fd for _, _, packed in rights for fd in memoryview(packed).cast("i")]


def encode_order(order: "Any") -> bytes:
    body = marshal.dumps(order)
    return len(body).to_bytes(4, "big") + body


class OrderDecoder:
    """Splits a byte stream from a trusted sender into orders."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> "list[Any]":
        self._pending += data
        orders = []
        while len(self._pending) >= (end := 4 + int.from_bytes(self._pending[:4], "big")):
            orders.append(marshal.loads(self._pending[4:end]))
            del self._pending[:end]
        return orders


def encode_event(name: str, *numbers: int) -> bytes:
    return " ".join([name, *map(str, numbers)]).encode() + b"\n"


class EventDecoder:
    """Splits an untrusted byte stream into events, in bounded memory."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[tuple[str, list[int]]]:
        *lines, self._pending = (self._pending + data).split(b"\n")
        if len(self._pending) > _MAX_EVENT:
            raise ProtocolError("an overlong event")
        return [_decode_event(line) for line in lines]


def _decode_event(line: bytes) -> tuple[str, list[int]]:
    word, *fields = line.split(b" ")
    name = word.decode("ascii", "replace")
    well_formed = all(field.isdigit() and len(field) <= 5 for field in fields)
    if not well_formed or _EVENTS.get(name) != len(fields):
        raise ProtocolError("a malformed event")
    return name, [int(field) for field in fields]
