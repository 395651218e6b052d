"""Reading and writing the heads of HTTP messages, within bounds of size and time."""

import re
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import h11

from . import duplex
from .duplex import Stream
from .request import Headers, Refusal

Reply = h11.Response | h11.InformationalResponse

HEADER_SECONDS = 30.0
MAX_HEADERS, _MAX_REPLY_HEADERS = 32 << 10, 256 << 10
LAST_CHUNK = b"0\r\n\r\n"
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_CHUNK = 256 << 10


def read_request(client: Stream, early: bytes) -> tuple[h11.Connection, h11.Request] | None:
    """With the parser that has the rest of it. None if the client has closed."""
    incoming = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEADERS)
    deadline = time.monotonic() + HEADER_SECONDS
    while b"\n" not in early and len(early) <= MAX_HEADERS:
        if not (more := _receive(client, deadline)):
            break
        early += more
    # curl sends an address as it was typed, and servers take that, but h11 does not.
    line, newline, rest = early.partition(b"\n")
    line = _NOT_ASCII.sub(lambda found: b"%%%02X" % found[0][0], line)
    incoming.receive_data(line + newline + rest)
    try:
        request = next_event(incoming, client, deadline)
    except h11.ProtocolError as error:
        why = "the request is not valid HTTP, or is too large"
        raise Refusal(error.error_status_hint, why) from None
    return (incoming, request) if isinstance(request, h11.Request) else None


def _receive(peer: Stream, deadline: float) -> bytes:
    if (timeout := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return peer.receive(timeout, 4096)  # Little at a time: h11 bounds only incomplete headers.


def next_event(parser: h11.Connection, peer: Stream, deadline: float | None = None) -> Any:
    while (event := parser.next_event()) is h11.NEED_DATA:
        data = _receive(peer, deadline) if deadline else peer.receive(duplex.IDLE_SECONDS, _CHUNK)
        parser.receive_data(data)
    return event


def pass_upload(
    incoming: h11.Connection, client: Stream, server: Stream, *, is_chunked: bool
) -> None:
    while isinstance(event := next_event(incoming, client), h11.Data):
        server.send(framed(event.data, is_chunked))
    server.send(LAST_CHUNK * is_chunked)


def framed(data: bytes, is_chunked: bool) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data) if is_chunked and data else data


def reply_parser(method: bytes, *, is_upgrade: bool = False) -> h11.Connection:
    """h11 is told only what decides how the reply is framed, so no error of its can quote more."""
    parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_REPLY_HEADERS)
    headers = [("Host", "server"), *([("Upgrade", "asked")] if is_upgrade else [])]
    parser.send(h11.Request(method=method, target="/", headers=headers))
    parser.send(h11.EndOfMessage())
    return parser


def read_reply(parser: h11.Connection, server: Stream) -> Reply:
    with suppress(h11.ProtocolError, OSError):
        if isinstance(event := next_event(parser, server), Reply):
            return event
    raise Refusal(502, "the server gave no valid answer")


def encode(line: bytes, headers: Headers) -> bytes:
    return b"\r\n".join([line, *(name + b": " + value for name, value in headers), b"", b""])


def refuse(client: Stream, status: int, reason: str, *, drains: bool = True) -> None:
    body = f"sfw-sandbox: {reason}\n".encode()
    # Clients show only the status line of a refused tunnel, so the reason goes there too.
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase} (sfw-sandbox: {reason})\r\n"
    head += f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    with suppress(OSError):
        client.send(head.encode() + body)
        client.finish_sending()
        # Closing on an unread upload would reset the connection before the answer is read.
        deadline = time.monotonic() + 1
        while drains and time.monotonic() < deadline and client.receive(1):
            pass
