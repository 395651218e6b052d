"""Where a checked request goes: to its address, to the caller's own proxy, or back inside."""

import threading
import weakref
from collections.abc import Sequence
from urllib.parse import urlsplit

from .._config.value import Value
from .._runsc.plan import Plan
from .._wire import layout
from . import dialling, netrules
from .dialling import CONNECT_SECONDS, resolve
from .duplex import Duplex
from .request import Refusal, Target
from .tunnels import Tunnels
from .usage import Places


class Route(Value):
    server: Duplex
    # The URL of the caller's own proxy, if that is what it leads to.
    upstream: str | None = None
    is_inside: bool = False
    # Whether it leads straight to the host's own loopback.
    is_loopback: bool = False


class Routes:
    """`how_to_allow` is the words that go before a host, in a refusal."""

    def __init__(self, tunnels: Tunnels, plan: Plan, how_to_allow: str) -> None:
        self._tunnels = tunnels
        self.rules = [netrules.parse_rule(text) for text in plan.allow_net]
        self._how_to_allow = how_to_allow
        self._upstream = plan.upstream
        self._forwards = {port: (host, host_port) for port, host, host_port in plan.forward}
        self.denied, self.contacted = Places(), Places()
        # Each client that has been let out, with its target and the addresses that were checked.
        self._clients = weakref.WeakKeyDictionary[Duplex, tuple[Target, list[str]]]()
        self._lock = threading.Lock()

    def change_rules(self, texts: Sequence[str]) -> None:
        """Connections that the new ones would not have let out are cut."""
        with self._lock:
            self.rules = [netrules.parse_rule(text) for text in texts]
            for client, (target, addresses) in list(self._clients.items()):
                if not self._still_allows(target, addresses):
                    client.cut()

    def _still_allows(self, target: Target, addresses: list[str]) -> bool:
        try:
            found = netrules.checked_addresses(
                self.rules, target.host, target.port, lambda _: addresses
            )
        except netrules.Denied:
            return False
        return set(addresses) <= set(found)

    def open(self, target: Target, client: Duplex) -> Route:
        host, port = target.host, target.port
        inner = netrules.address_inside(host)
        is_ours = port in layout.OWN_PORTS
        if inner and not is_ours and (inside := self._tunnels.dial(inner, port, CONNECT_SECONDS)):
            return Route(inside, is_inside=True)
        if inner and not netrules.is_loopback(host):
            raise Refusal(502, f"cannot reach {target.place}: nothing in the sandbox listens there")
        try:
            addresses = netrules.checked_addresses(self.rules, host, port, resolve)
        except netrules.Denied as denial:
            self.denied.add(place := denial.args[0])
            raise Refusal(403, f"{place} is not allowed; {self._how_to_allow} {place}") from None
        with self._lock:
            self._clients[client] = target, addresses
            if not self._still_allows(target, addresses):
                raise Refusal(403, f"{target.place} is no longer allowed")
        scheme = "http" if target.path else "https"
        if upstream := netrules.upstream_for(self._upstream, scheme, host, port):
            parts = urlsplit(upstream)
            addresses = dialling.resolve(parts.hostname or "")
            server = _connect("your upstream proxy", addresses, parts.port or 80, client)
        else:
            server = _connect(host, addresses, port, client)
        self.contacted.add(target.place)
        is_loopback = not upstream and all(map(netrules.is_loopback, addresses))
        return Route(server, upstream, is_loopback=is_loopback)

    def open_forwarded(self, port: int, client: Duplex) -> Duplex:
        """The user named this very place, so no rule applies to it."""
        if port not in self._forwards:
            raise Refusal(403, "that port is not forwarded")
        host, host_port = self._forwards[port]
        addresses = ["127.0.0.1", "::1"] if host == "localhost" else dialling.resolve(host)
        return _connect(host, addresses, host_port, client)


def _connect(name: str, addresses: list[str], port: int, client: Duplex) -> Duplex:
    try:
        return Duplex.of(dialling.connect(addresses, port), *client.stops)
    except OSError as error:
        raise Refusal(502, f"cannot reach {name}: {error.strerror}") from None
