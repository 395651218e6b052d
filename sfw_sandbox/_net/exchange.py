"""One connection to the proxy: its request is read, checked and passed on."""

import re
import select
from contextlib import suppress
from http import HTTPStatus

import h11

from .._runsc.plan import Plan, Swap
from .._wire import messages
from . import duplex, heads, netrules
from .duplex import Duplex
from .request import Refusal, Target, for_upstream, proxy_login, target_of, value_of, without
from .routes import Route, Routes
from .swapping import Swapper

_TLS_OR_HTTP = re.compile(rb"\x16|[A-Z]+( |$)")
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te")


class Exchanges:
    def __init__(self, routes: Routes, plan: Plan) -> None:
        self._routes = routes
        self.swapper = Swapper(plan.swaps, plan.vault.opened().get("values", {}))
        if plan.swaps:
            from . import relay, tls

            self._relay, self._contexts = relay.Relay, tls.Contexts(plan.vault)

    def serve(self, client: Duplex) -> None:
        try:
            if not (found := heads.read_request(client, b"")):
                return
            target = target_of(found[1])
            route = self._routes.open(target, client)
            with route.server:
                if not target.path:
                    greeting = _greeting(route, target)
                    client.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + greeting)
                    self._carry(client, route, target, found[0].trailing_data[0], may_idle=False)
                elif swaps := self._swaps_for(route, target):
                    self._relay(client, route, target, self.swapper, swaps).serve_one(*found)
                else:
                    self._forward(client, route, target, *found)
        except Refusal as refusal:
            heads.refuse(client, *refusal.args)
        except (OSError, h11.ProtocolError):
            return

    def serve_direct(self, client: Duplex, kind: bytes) -> None:
        """For a client that knows of no proxy. If it is refused, its connection just closes."""
        with suppress(Refusal, OSError, ValueError):
            port = int.from_bytes(_exactly(client, 2), "big")
            name = _exactly(client, _exactly(client, 1)[0]).decode("ascii")
            if kind == messages.TO_PORT:
                with self._routes.open_forwarded(port, client) as server:
                    duplex.join(client, server, both_ways=True, may_idle=True)
                return
            target = Target(netrules.normal_host(name), port, b"")
            route = self._routes.open(target, client)
            with route.server:
                client.send(_greeting(route, target))
                self._carry(client, route, target, b"", may_idle=True)

    def _swaps_for(self, route: Route, target: Target) -> list[Swap]:
        """A server inside is the command's own, whatever its address."""
        return [] if route.is_inside else self.swapper.swaps_for(target, self._routes.rules)

    def _carry(
        self, client: Duplex, route: Route, target: Target, early: bytes, *, may_idle: bool
    ) -> None:
        if swaps := self._swaps_for(route, target):
            readers = dict.fromkeys((client.reader, route.server.reader), select.POLLIN)
            if not early and client.reader in client.wait(readers, duplex.IDLE_SECONDS):
                early = client.receive(0)
            if _TLS_OR_HTTP.match(early):
                relay = self._relay(client, route, target, self.swapper, swaps)
                relay.serve_tunnel(early, self._contexts)
                return
            # Nothing could be taken out of another protocol. But a netrc's host may serve ssh too.
            if not all(swap.is_for_any_port for swap in swaps):
                return
        route.server.send(early)
        duplex.join(client, route.server, both_ways=True, may_idle=may_idle)

    def _forward(
        self,
        client: Duplex,
        route: Route,
        target: Target,
        incoming: h11.Connection,
        request: h11.Request,
    ) -> None:
        """Each connection carries one request, so each is checked."""
        server, headers = route.server, request.headers.raw_items()
        is_chunked = bool(value_of(headers, b"transfer-encoding"))
        is_upgrade = bool(value_of(headers, b"upgrade"))
        # Host is rewritten, or it could pick another site on that server.
        headers = [
            (b"Host", target.as_host_header),
            *without(headers, *_HOP_BY_HOP, b"host", b"expect", b"content-length" * is_chunked),
            (b"Connection", b"Upgrade, close" if is_upgrade else b"close"),
        ]
        if not route.is_inside:
            self.swapper.note_strays(target, headers)
        path, headers = for_upstream(target, headers, route.upstream)
        if incoming.they_are_waiting_for_100_continue:
            client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        # A server may answer and close before it has read an upload; its answer still counts.
        with suppress(BrokenPipeError, ConnectionResetError):
            server.send(heads.encode(b"%s %s HTTP/1.1" % (request.method, path), headers))
            heads.pass_upload(incoming, client, server, is_chunked=is_chunked)
        outgoing = heads.reply_parser(request.method, is_upgrade=is_upgrade)
        reply = _final_reply(outgoing, server)
        if route.upstream and reply.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise Refusal(502, "your upstream proxy answered 407")
        has_switched = reply.status_code == HTTPStatus.SWITCHING_PROTOCOLS
        headers = without(reply.headers.raw_items(), *_HOP_BY_HOP)
        headers.append((b"Connection", b"Upgrade" if has_switched else b"close"))
        line = b"HTTP/1.1 %d %s" % (reply.status_code, reply.reason)
        client.send(heads.encode(line, headers) + outgoing.trailing_data[0])
        if has_switched:
            server.send(incoming.trailing_data[0])
        duplex.join(client, server, both_ways=has_switched)


def _exactly(client: Duplex, size: int) -> bytes:
    """The worker writes all of its greeting at once."""
    data = client.receive(heads.HEADER_SECONDS, size) if size else b""
    if len(data) != size:
        raise ValueError
    return data


def _final_reply(outgoing: h11.Connection, server: Duplex) -> heads.Reply:
    while True:
        reply = heads.read_reply(outgoing, server)
        if isinstance(reply, h11.Response) or reply.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            return reply


def _greeting(route: Route, target: Target) -> bytes:
    """Have any upstream proxy open a tunnel. Returns what the target has said in it already."""
    if not route.upstream:
        return b""
    place, outgoing = target.place.encode(), heads.reply_parser(b"CONNECT")
    headers = [(b"Host", place), *proxy_login(route.upstream)]
    route.server.send(heads.encode(b"CONNECT %s HTTP/1.1" % place, headers))
    if (status := _final_reply(outgoing, route.server).status_code) // 100 != 2:
        raise Refusal(502, f"your upstream proxy answered {status}")
    return outgoing.trailing_data[0]
