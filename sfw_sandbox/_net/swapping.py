"""Putting secrets and logins into the head of a request. Pure, so that it can be fuzzed."""

import base64
import binascii
import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from .._runsc.plan import Swap
from . import netrules, scrubbing
from .netrules import Rule
from .request import Headers, Refusal, Target, value_of
from .usage import Usage

# A server may repeat or store any other header, and so also these, whatever their names suggest.
_AUTHENTICATING = re.compile(rb"auth|token|key|secret|credential|passw|jfrog-art-api")
_REFLECTED = re.compile(rb"sec-websocket|idempotency|[cx]srf|-meta-|access-control|proxy-")
# With these, a server could take the request for another method, path or site.
_REDIRECTING = re.compile(
    rb"x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]|(x-)?forwarded(-host)?|x-host"
)
_DOT_SEGMENT = re.compile(r"[/\\]\.\.(?:[/\\;]|$)")
_READING = (b"GET", b"HEAD")


class Swapper:
    """`values` has, for each swap's placeholder, what to send and then any secret parts of it."""

    def __init__(self, swaps: Sequence[Swap], values: Mapping[str, Sequence[str]]) -> None:
        self._swaps = [(swap, list(map(netrules.parse_rule, swap.places))) for swap in swaps]
        self._values = values
        self._needles = {
            name: scrubbing.spellings(found[1:] or found) for name, found in values.items()
        }
        self.usage = Usage([swap.name for swap in swaps])

    def swaps_for(self, target: Target, rules: Sequence[Rule]) -> list[Swap]:
        """`rules` is the allow-list. A netrc has logins of all kinds, so `*` brings none."""
        host, port = target.host, target.port
        is_named = netrules.allows([r for r in rules if r.host != netrules.ANY_PUBLIC], host, port)
        return [
            swap
            for swap, places in self._swaps
            if netrules.allows(places, host, swap.port_for(port))
            if is_named or not swap.is_for_any_port
        ]

    def needles(self, swaps: Sequence[Swap]) -> list[bytes]:
        found = {needle for swap in swaps for needle in self._needles[swap.placeholder]}
        return sorted(found, key=len, reverse=True)

    def rewritten(
        self, method: bytes, target: Target, headers: Headers, swaps: Sequence[Swap], is_safe: bool
    ) -> Headers:
        """`is_safe` says that nobody can listen in on the way to the server."""
        used: set[str] = set()
        passed = list(headers)
        for swap in (swap for swap in swaps if not swap.is_login):
            old, new = swap.placeholder.encode(), os.fsencode(self._values[swap.placeholder][0])
            before, passed = passed, [(n, _swapped(n.lower(), v, old, new)) for n, v in passed]
            used |= {swap.name} if passed != before else set()
        if used and not is_safe:
            raise Refusal(403, f"{min(used)} is not sent to {target.host} in the clear; use https")
        login = None if used else self._login_for(method, target, headers, swaps)
        if login and not is_safe:
            self.usage.in_the_clear.add(target.place)
        elif login:
            passed = [header for header in passed if header[0].lower() != b"authorization"]
            passed.append((b"Authorization", os.fsencode(self._values[login.placeholder][0])))
            used.add(login.name)
        for name in used:
            self.usage.count(name, target.place)
        self.note_strays(target, passed)
        return [h for h in passed if not (used and _REDIRECTING.fullmatch(h[0].lower()))]

    def _login_for(
        self, method: bytes, target: Target, headers: Headers, swaps: Sequence[Swap]
    ) -> Swap | None:
        """The one whose path fits best, as the tools choose."""
        path = unquote(target.path.partition(b"?")[0].decode()) + "/"
        has_own = any(name.lower() == b"authorization" for name, _ in headers)
        fitting = [
            swap
            for swap in swaps
            if swap.is_login and path.startswith(swap.path) and not _DOT_SEGMENT.search(path)
            if not (has_own and swap.is_for_any_port)
        ]
        has_more = value_of(headers, b"upgrade") or value_of(headers, b"transfer-encoding")
        has_more = has_more or value_of(headers, b"content-length").strip(b"0")
        if fitting and (method not in _READING or has_more):
            self.usage.writes.add(target.place)
            return None
        return max(fitting, key=lambda swap: len(swap.path), default=None)

    def note_strays(self, target: Target, headers: Headers) -> None:
        """Each placeholder that goes out as it is."""
        for swap in (swap for swap, _ in self._swaps if not swap.is_login):
            word = swap.placeholder.encode()
            parts = ["the URL"] if word in target.path else []
            parts += [
                "the header " + name.decode()[:40]
                for name, value in headers
                if word in value or word in (_basic(value) or b"")
            ]
            for part in parts[:3]:
                self.usage.strays[swap.name].add(f"{target.place}, in {part}")


def _basic(value: bytes) -> bytes | None:
    scheme, _, encoded = value.partition(b" ")
    try:
        return (
            base64.b64decode(encoded.strip(), validate=True) if scheme.lower() == b"basic" else None
        )
    except binascii.Error:
        return None


def _swapped(name: bytes, value: bytes, old: bytes, new: bytes) -> bytes:
    if not _AUTHENTICATING.search(name) or _REFLECTED.search(name):
        return value
    if old in (pair := _basic(value) or b""):
        return b"Basic " + base64.b64encode(pair.replace(old, new, 2))
    return value.replace(old, new, 2)
