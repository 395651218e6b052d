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
# The worker asks for this before it is ready, and the host answers with the same.
MOUNT_IMAGE = b"mount-image"
JOB = b"job"
ACCEPT = b"accept"
DIAL = b"dial"
RULES = b"rules"
LOOKUPS = b"lookups"
PIN = b"pin"
LOCK = b"lock"
WORKSPACE = b"workspace"
END_JOBS = b"end-jobs"
# The first byte on a connection's pipes. The last two are followed by a port in two bytes, a length
# byte, and that much of a name.
JOINED, TO_NAME, TO_PORT = b"+", b"n", b"p"

MAX_SETUP = 128 * 1024
# Under the size at which malloc maps fresh memory, which in gVisor would slow each job by a sixth.
READ_SIZE = 32 * 1024
# A job's further descriptors. Each takes up to two on the way, and the worker may open only 1,024.
MOST_PASSED, HIGHEST_PASSED = 32, 1023
_MAX_DESCRIPTORS = 8 + 2 * MOST_PASSED
_MAX_EVENT = 64
# The most digits of each number that an event carries.
_EVENTS = {
    "started": (),
    "stopped": (),
    "evicted": (),  # It took the sandbox over its memory limit.
    "uses": (12, 12),  # MiB; milliseconds of CPU time
    "read-to": (4, 19),  # descriptor; offset
    "exited": (5, 5),  # wait status; 1 if the watched directory holds something
    "no-program": (5,),  # errno
    "no-directory": (5,),  # errno
    "no-user": (5,),  # errno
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
    digits = _EVENTS.get(name)
    well_formed = digits is not None and len(digits) == len(fields)
    if not well_formed or not all(map(_is_number, fields, digits or ())):
        raise ProtocolError("a malformed event")
    return name, [int(field) for field in fields]


def _is_number(field: bytes, most_digits: int) -> bool:
    return field.isdigit() and len(field) <= most_digits
