"""A connection to a host that gets a secret: each request is rewritten, and each reply scrubbed."""

import select
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import h11

from .._runsc.plan import Swap
from .._sys import system
from . import duplex, heads, netrules
from .duplex import Duplex, Stream
from .request import Headers, Refusal, Target, for_upstream, value_of, without
from .routes import Route
from .scrubbing import EchoError, Frames, Inflater, Scrubber
from .swapping import Swapper
from .tls import Contexts, Tls

_CHUNK = 256 << 10
_HANDSHAKE = 0x16
_BODILESS = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
# How long an upload may go on once its reply is over.
_LINGER_SECONDS = 2.0
# A compressed WebSocket could not be scrubbed.
_DROPPED = (b"accept-encoding", b"sec-websocket-extensions", b"te", b"http2-settings")


class Relay:
    def __init__(
        self, client: Duplex, route: Route, target: Target, swapper: Swapper, swaps: Sequence[Swap]
    ) -> None:
        self._below, self._route, self._target = client, route, target
        self._client: Stream = client
        self._server: Stream = route.server
        self._swapper, self._swaps, self._usage = swapper, swaps, swapper.usage
        self._needles = swapper.needles(swaps)
        self._is_safe = route.is_loopback
        self._has_answered = False
        self._uploader: system.Task | None = None
        route.server.asker = client

    def serve_one(self, incoming: h11.Connection, request: h11.Request) -> None:
        """A request that was put to the proxy itself, in the clear."""
        with self._ending():
            headers = without(request.headers.raw_items(), b"host", b"proxy-connection")
            headers = [(b"Host", self._target.as_host_header), *headers]
            self._exchange(incoming, request, self._target, headers, is_last=True)

    def serve_tunnel(self, early: bytes, contexts: Contexts) -> None:
        """`early` is the start of what the client has sent, which is TLS or HTTP."""
        is_tls = early[0] == _HANDSHAKE
        if is_tls:
            self._client = tls = Tls(self._below, contexts.as_server(self._target.host), early)
        with self._ending():
            try:
                if is_tls:
                    tls.shake_hands(heads.HEADER_SECONDS)
                found = heads.read_request(self._client, b"" if is_tls else early)
            except (ssl.SSLError, ConnectionError):
                found = None
            if is_tls and (not found or found[1].method == b"PRI"):
                self._usage.distrusted.add(self._target.place)
                return
            if is_tls:
                self._secure(contexts, tls.asked_name or self._target.host)
            while found and self._exchange(*found, *self._checked(found[1]), is_last=False):
                found = self._next_request(found[0].trailing_data[0])

    def _secure(self, contexts: Contexts, name: str) -> None:
        self._server = tls = Tls(self._route.server, contexts.as_client, b"", name)
        try:
            tls.shake_hands(heads.HEADER_SECONDS)
        except OSError as error:
            why = getattr(error, "verify_message", None) or "the TLS handshake failed"
            raise Refusal(502, f"cannot verify {self._target.place}: {why}") from None
        self._is_safe = True

    def _checked(self, request: h11.Request) -> tuple[Target, Headers]:
        """Host must be the name that was dialled, or another site there could get the secret."""
        target, headers = self._target, request.headers.raw_items()
        try:
            name, port = netrules.split_authority(value_of(headers, b"host").decode("ascii"))
        except ValueError:
            name, port = "", None
        if not (netrules.agree(name, target.host) and port in (None, target.port)):
            raise Refusal(421, f"this connection is to {target.place}, but Host names another")
        if not request.target.startswith(b"/") or request.method in (b"CONNECT", b"TRACE"):
            raise Refusal(405, "only requests for a path are passed on, and not TRACE")
        return target.replace(path=request.target), headers

    def _next_request(self, early: bytes) -> tuple[h11.Connection, h11.Request] | None:
        """None once either side has closed. The server speaks now only in order to close."""
        early += (self._client.take() or b"") if isinstance(self._client, Tls) else b""
        readers = dict.fromkeys((self._below.reader, self._route.server.reader), select.POLLIN)
        if not early and self._route.server.reader in self._below.wait(
            readers, duplex.IDLE_SECONDS
        ):
            return None
        return heads.read_request(self._client, early)

    def _exchange(
        self,
        incoming: h11.Connection,
        request: h11.Request,
        target: Target,
        headers: Headers,
        *,
        is_last: bool,
    ) -> bool:
        """Whether another request may follow."""
        is_chunked = bool(value_of(headers, b"transfer-encoding"))
        is_websocket = value_of(headers, b"upgrade").lower() == b"websocket"
        headers = without(headers, *_DROPPED, b"proxy-authorization")
        headers = without(headers, b"content-length") if is_chunked else headers
        if not is_websocket and (is_last or value_of(headers, b"upgrade")):
            headers = without(headers, b"upgrade", b"connection")
            headers += [(b"Connection", b"close")] if is_last else []
        headers.append((b"Accept-Encoding", b"identity"))
        outgoing = heads.reply_parser(request.method, is_upgrade=is_websocket)
        headers = self._swapper.rewritten(
            request.method, target, headers, self._swaps, self._is_safe
        )
        path, headers = for_upstream(target, headers, self._route.upstream if is_last else None)
        line = b"%s %s HTTP/%s" % (request.method, path, request.http_version)
        self._server.send(heads.encode(line, headers))
        if is_chunked or int(value_of(headers, b"content-length") or 0):
            self._uploader = system.Task(lambda: self._upload(incoming, is_chunked))
        else:
            incoming.next_event()
        reply = self._await_reply(outgoing)
        if reply.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            self._carry_websocket(incoming.trailing_data[0], outgoing.trailing_data[0])
            return False
        self._pass_body(outgoing, request.method, reply, is_last)
        if uploader := self._uploader:
            uploader.join(_LINGER_SECONDS)
        is_whole = not uploader or (uploader.done and not uploader.error)
        goes_on = incoming.their_state is not h11.MUST_CLOSE
        return is_whole and goes_on and outgoing.their_state is h11.DONE

    def _upload(self, incoming: h11.Connection, is_chunked: bool) -> None:
        """On a thread of its own, since a server may answer while it reads."""
        try:
            heads.pass_upload(incoming, self._client, self._server, is_chunked=is_chunked)
        except h11.ProtocolError:
            self._below.cut()
            raise

    def _await_reply(self, outgoing: h11.Connection) -> heads.Reply:
        while True:
            try:
                reply = heads.read_reply(outgoing, self._server)
            except Refusal:
                if (
                    self._has_answered
                ):  # A client tries again if a connection that it reused closes.
                    raise ConnectionResetError from None
                raise
            if isinstance(reply, h11.Response):
                self._has_answered = True
                return reply
            self._send_head(reply, reply.headers.raw_items())
            if reply.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                return reply

    def _send_head(self, reply: heads.Reply, headers: Headers) -> None:
        line = b"HTTP/%s %d %s" % (reply.http_version, reply.status_code, reply.reason)
        self._client.send(Scrubber(self._needles).whole(heads.encode(line, headers)))

    def _pass_body(
        self, outgoing: h11.Connection, method: bytes, reply: heads.Reply, is_last: bool
    ) -> None:
        headers = reply.headers.raw_items()
        is_chunked = bool(value_of(headers, b"transfer-encoding"))
        headers = without(headers, b"content-length") if is_chunked else headers
        if is_last:
            headers = [*without(headers, b"connection", b"keep-alive"), (b"Connection", b"close")]
        if self._route.upstream and reply.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise Refusal(502, "your upstream proxy answered 407")
        is_plain = value_of(headers, b"content-encoding").lower() in (b"", b"identity")
        body = Scrubber(self._needles) if is_plain else Inflater(self._needles)
        self._send_head(reply, headers)
        if is_chunked or int(value_of(headers, b"content-length") or _CHUNK) >= _CHUNK:
            self._below.widen()
        try:
            while isinstance(event := heads.next_event(outgoing, self._server), h11.Data):
                self._client.send(heads.framed(body.feed(bytes(event.data)), is_chunked))
        except h11.ProtocolError:
            raise ConnectionResetError from None
        has_body = method != b"HEAD" and reply.status_code not in _BODILESS
        end = heads.LAST_CHUNK * (is_chunked and has_body)
        self._client.send(heads.framed(body.finish(), is_chunked) + end)

    def _carry_websocket(self, from_client: bytes, from_server: bytes) -> None:
        def upload() -> None:
            self._server.send(from_client)
            while data := self._client.receive(None, _CHUNK):
                self._server.send(data)
            self._server.finish_sending()

        if self._uploader:
            raise ConnectionResetError
        self._uploader, frames = system.Task(upload), Frames(self._needles)
        self._client.send(frames.feed(from_server))
        while data := self._server.receive(duplex.IDLE_SECONDS, _CHUNK):
            self._client.send(frames.feed(data))

    @contextmanager
    def _ending(self) -> Iterator[None]:
        """After a failure the stream is left unfinished, so the client takes it for one."""
        try:
            yield
            self._client.finish_sending()
        except EchoError:
            self._usage.echoes.add(self._target.place)
        except Refusal as refusal:
            heads.refuse(self._client, *refusal.args, drains=not self._uploader)
        finally:
            self._below.cut()
            if self._uploader:  # It must be done with the descriptors before they close.
                self._uploader.join()
