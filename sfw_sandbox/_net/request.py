"""Reading a proxy request from inside. Pure, so that it can be fuzzed."""

import base64
from urllib.parse import unquote_to_bytes, urlsplit

import h11

from .._config.value import Value
from . import netrules

Headers = list[tuple[bytes, bytes]]


class Refusal(Exception):
    """The arguments are an HTTP status and a line of explanation."""


class Target(Value):
    host: str
    port: int
    # Empty for a tunnel.
    path: bytes

    @property
    def place(self) -> str:
        return netrules.authority(self.host, self.port)

    @property
    def as_host_header(self) -> bytes:
        return self.place.removesuffix(":80").encode()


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


def value_of(headers: Headers, wanted: bytes) -> bytes:
    return b",".join(value for name, value in headers if name.lower() == wanted)


def without(headers: Headers, *dropped: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def proxy_login(upstream: str) -> Headers:
    parts = urlsplit(upstream)
    if parts.username is None:
        return []
    pair = unquote_to_bytes(parts.username) + b":" + unquote_to_bytes(parts.password or "")
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))]


def for_upstream(target: Target, headers: Headers, upstream: str | None) -> tuple[bytes, Headers]:
    """The path and the headers of a request in the clear, as any upstream proxy wants them."""
    if not upstream:
        return target.path, headers
    return b"http://" + target.as_host_header + target.path, headers + proxy_login(upstream)
