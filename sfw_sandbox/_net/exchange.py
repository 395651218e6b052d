"""One connection to the proxy: its request is read, checked and passed on."""

import base64
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import h11

from .._wire import messages
from . import duplex, netrules
from .duplex import Duplex
from .request import MAX_HEADERS, Refusal, Target, end_to_end, for_server, target_of
from .routes import Routes

HEADER_SECONDS = 30.0


def serve(client: Duplex, routes: Routes) -> None:
    incoming = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEADERS)
    try:
        request = _next_event(incoming, client, time.monotonic() + HEADER_SECONDS)
        if isinstance(request, h11.Request):
            target = target_of(request)
            server, upstream = routes.open(target)
            with server:
                if target.path:
                    _forward(client, incoming, request, target, server, upstream)
                else:
                    _tunnel(client, incoming.trailing_data[0], target, server, upstream)
    except h11.ProtocolError as error:
        _refuse(client, error.error_status_hint, "the request is not valid HTTP, or is too large")
    except Refusal as refusal:
        _refuse(client, *refusal.args)
    except OSError:
        return


def serve_direct(client: Duplex, kind: bytes, routes: Routes) -> None:
    """For a client that knows of no proxy. If it is refused, its connection just closes."""
    with suppress(Refusal, OSError, ValueError):
        port = int.from_bytes(_exactly(client, 2), "big")
        name = _exactly(client, _exactly(client, 1)[0]).decode("ascii")
        if kind == messages.TO_PORT:
            server, upstream = routes.open_forwarded(port), None
        else:
            target = Target(netrules.normal_host(name), port, b"")
            server, upstream = routes.open(target)
        with server:
            if upstream:
                client.send(_tunnel_through(upstream, target, server))
            duplex.join(client, server, both_ways=True, may_idle=True)


def _exactly(client: Duplex, size: int) -> bytes:
    """The worker writes all of its greeting at once."""
    data = client.receive(HEADER_SECONDS, size) if size else b""
    if len(data) != size:
        raise ValueError
    return data


def _next_event(connection: h11.Connection, peer: Duplex, deadline: float | None = None) -> Any:
    while (event := connection.next_event()) is h11.NEED_DATA:
        timeout = duplex.IDLE_SECONDS if deadline is None else deadline - time.monotonic()
        if timeout <= 0:
            raise TimeoutError
        # Small reads, since h11 only bounds headers that are still incomplete.
        connection.receive_data(peer.receive(timeout, 4096 if deadline else 65536))
    return event


def _refuse(client: Duplex, status: int, reason: str) -> None:
    body = f"sfw-sandbox: {reason}\n".encode()
    # Clients show only the status line of a refused tunnel, so the reason goes there too.
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase} (sfw-sandbox: {reason})\r\n"
    head += f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    with suppress(OSError):
        client.send(head.encode() + body)
        client.finish_sending()
        # Closing on an unread upload would reset the connection before the answer is read.
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and client.receive(1):
            pass


def _credentials(upstream: str) -> list[tuple[bytes, bytes]]:
    parts = urlsplit(upstream)
    if parts.username is None:
        return []
    pair = unquote_to_bytes(parts.username) + b":" + unquote_to_bytes(parts.password or "")
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))]


def _response(outgoing: h11.Connection, server: Duplex) -> h11.Response:
    try:
        while isinstance(event := _next_event(outgoing, server), h11.InformationalResponse):
            pass
    except (h11.ProtocolError, OSError):
        event = None
    if not isinstance(event, h11.Response):
        raise Refusal(502, "the server gave no valid answer")
    return event


def _tunnel_through(upstream: str, target: Target, server: Duplex) -> bytes:
    """Returns what the target has said already."""
    outgoing = h11.Connection(h11.CLIENT)
    place = netrules.authority(target.host, target.port).encode()
    headers = [(b"Host", place), *_credentials(upstream)]
    for event in (h11.Request(method="CONNECT", target=place, headers=headers), h11.EndOfMessage()):
        server.send(outgoing.send(event) or b"")
    if (status := _response(outgoing, server).status_code) // 100 != 2:
        raise Refusal(502, f"your upstream proxy answered {status}")
    return outgoing.trailing_data[0]


def _tunnel(
    client: Duplex, early: bytes, target: Target, server: Duplex, upstream: str | None
) -> None:
    greeting = _tunnel_through(upstream, target, server) if upstream else b""
    client.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + greeting)
    server.send(early)
    duplex.join(client, server, both_ways=True)


def _forward(
    client: Duplex,
    incoming: h11.Connection,
    request: h11.Request,
    target: Target,
    server: Duplex,
    upstream: str | None,
) -> None:
    outgoing = h11.Connection(h11.CLIENT)
    if incoming.they_are_waiting_for_100_continue:
        client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
    event: Any = for_server(request, target, _credentials(upstream) if upstream else None)
    # A server may answer and close before it has read an upload; its answer still counts.
    with suppress(BrokenPipeError, ConnectionResetError):
        while not isinstance(event, h11.EndOfMessage):
            server.send(outgoing.send(event) or b"")
            event = _next_event(incoming, client)
        server.send(outgoing.send(h11.EndOfMessage()) or b"")
    response = _response(outgoing, server)
    if upstream and response.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        raise Refusal(502, "your upstream proxy answered 407")
    lines = [b"HTTP/1.1 %d %s" % (response.status_code, response.reason)]
    lines += [name + b": " + value for name, value in end_to_end(response.headers.raw_items())]
    client.send(b"\r\n".join([*lines, b"", outgoing.trailing_data[0]]))
    duplex.join(client, server, both_ways=False)
