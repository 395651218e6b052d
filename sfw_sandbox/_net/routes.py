"""Where a checked request goes: to its address, to the caller's own proxy, or back inside."""

import socket
import threading
import time
from urllib.parse import urlsplit

from .._runsc.plan import Plan
from .._wire import layout
from . import netrules
from .duplex import Duplex
from .request import Refusal, Target
from .tunnels import Tunnels

_CONNECT_SECONDS = 10.0
_MOST_PLACES = 100


def resolve(name: str) -> list[str]:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Places:
    """The latest few of some `host:port`s, each with the time when it last came up."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._lock = threading.Lock()

    def add(self, place: str) -> None:
        with self._lock:
            self._times[place] = time.monotonic()
            if len(self._times) > _MOST_PLACES:
                del self._times[min(self._times, key=self._times.__getitem__)]

    def since(self, moment: float) -> list[str]:
        with self._lock:
            return [place for place, when in self._times.items() if when >= moment]


class Routes:
    def __init__(self, tunnels: Tunnels, plan: Plan) -> None:
        self._tunnels = tunnels
        self._rules = [netrules.parse_rule(text) for text in plan.allow_net]
        self._upstream = plan.upstream
        self._forwards = {port: (host, host_port) for port, host, host_port in plan.forward}
        self.denied, self.contacted = Places(), Places()

    def open(self, target: Target) -> tuple[Duplex, str | None]:
        """A connection, and the URL of the upstream proxy if that is what it leads to."""
        host, port = target.host, target.port
        is_local = netrules.is_loopback(host) and port != layout.PROXY_PORT
        if is_local and (inside := self._tunnels.dial(host, port, _CONNECT_SECONDS)):
            return inside, None
        try:
            addresses = netrules.checked_addresses(self._rules, host, port, resolve)
        except netrules.Denied as denial:
            self.denied.add(place := denial.args[0])
            raise Refusal(403, f"{place} is not allowed; add --allow-net {place}") from None
        scheme = "http" if target.path else "https"
        if upstream := netrules.upstream_for(self._upstream, scheme, host, port):
            parts = urlsplit(upstream)
            server = self._connect("your upstream proxy", [parts.hostname or ""], parts.port or 80)
        else:
            server = self._connect(host, addresses, port)
        self.contacted.add(netrules.authority(host, port))
        return server, upstream

    def open_forwarded(self, port: int) -> Duplex:
        """The user named this very place, so no rule applies to it."""
        if port not in self._forwards:
            raise Refusal(403, "that port is not forwarded")
        host, host_port = self._forwards[port]
        return self._connect(
            host, ["127.0.0.1", "::1"] if host == "localhost" else [host], host_port
        )

    def _connect(self, name: str, addresses: list[str], port: int) -> Duplex:
        reason = "its name does not resolve"
        for address in addresses:
            try:
                sock = socket.create_connection((address, port), _CONNECT_SECONDS)
            except OSError as error:
                reason = error.strerror or "no answer in time"
            else:
                return Duplex.of(sock, self._tunnels.closing)
        raise Refusal(502, f"cannot reach {name}: {reason}")
