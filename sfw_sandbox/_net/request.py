"""Reading a proxy request from inside. Pure, so that it can be fuzzed."""

from collections.abc import Iterable

import h11

from .._config.value import Value
from . import netrules

MAX_HEADERS = 32 * 1024
_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"upgrade",
}


class Refusal(Exception):
    """The arguments are an HTTP status and a line of explanation."""


class Target(Value):
    host: str
    port: int
    # Empty for a tunnel.
    path: bytes


def target_of(request: h11.Request) -> Target:
    text = request.target.decode("ascii")
    try:
        if request.method == b"CONNECT":
            host, port = netrules.split_authority(text)
            return Target(netrules.normal_host(host), port or 443, b"")
        if text[:7].lower() != "http://":
            raise Refusal(400, "this is a proxy; ask for an http:// URL, or use CONNECT")
        if request.method == b"TRACE":
            # An upstream proxy would echo the caller's credentials back.
            raise Refusal(405, "TRACE is not passed on")
        rest = text[7:]
        end = min((index for mark in "/?#" if (index := rest.find(mark)) >= 0), default=len(rest))
        host, port = netrules.split_authority(rest[:end].rpartition("@")[2])
        path = rest[end:] if rest[end:].startswith("/") else "/" + rest[end:]
        return Target(netrules.normal_host(host), port or 80, path.encode())
    except ValueError:
        raise Refusal(400, "the host in this request is not a valid name or address") from None


def end_to_end(
    headers: Iterable[tuple[bytes, bytes]], *dropped: bytes
) -> list[tuple[bytes, bytes]]:
    """The headers to pass on. Each connection carries one request, so each is checked."""
    skipped = _HOP_BY_HOP.union(dropped)
    kept = [(name, value) for name, value in headers if name.lower() not in skipped]
    return [*kept, (b"Connection", b"close")]


def for_server(
    request: h11.Request, target: Target, proxy_headers: list[tuple[bytes, bytes]] | None
) -> h11.Request:
    """The request to send on. Host is rewritten, or it could pick another site on that server."""
    host = netrules.authority(target.host, target.port).removesuffix(":80").encode()
    chunked = any(name == b"transfer-encoding" for name, _ in request.headers)
    dropped = (b"host", b"expect", *([b"content-length"] if chunked else []))
    headers = [(b"Host", host), *end_to_end(request.headers.raw_items(), *dropped)]
    path = target.path if proxy_headers is None else b"http://" + host + target.path
    return h11.Request(method=request.method, target=path, headers=headers + (proxy_headers or []))
