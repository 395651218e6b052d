"""TLS on top of a `Duplex`: as the server for a client inside, and as a client of the real one."""

import functools
import ssl
import threading
from contextlib import suppress

from .._runsc.plan import Vault
from .._sys import system
from .._sys.lazy import LazyProperty
from . import authority, netrules
from .duplex import Duplex

_RECORD, _CHUNK = 16 << 10, 256 << 10
_MOST_HOSTS = 64


class Contexts:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault.opened()
        self.as_server = functools.lru_cache(_MOST_HOSTS)(self._as_server)

    @LazyProperty
    def as_client(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        for text in self._vault["trusted"]:
            with suppress(ssl.SSLError):  # One damaged file must not cost the others.
                context.load_verify_locations(cadata=text)
        for directory in self._vault["trusted_directories"]:
            context.load_verify_locations(capath=directory)
        return context

    def _as_server(self, host: str) -> ssl.SSLContext:
        def check_name(
            tls: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object
        ) -> int | None:
            tls.asked_name = name  # type: ignore[union-attr]
            is_right = name is None or netrules.agree(name, host)
            return None if is_right else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = check_name
        # The library takes a key only from a file.
        with open(system.memory_file("key"), "wb", 0) as file:
            file.write(authority.issue(self._vault["certificate"], self._vault["key"], host))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


class Tls:
    """One thread may receive while another sends. `early` has arrived already."""

    def __init__(
        self, below: Duplex, context: ssl.SSLContext, early: bytes, server_name: str | None = None
    ) -> None:
        self._below = below
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._incoming.write(early)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, not server_name, server_name)
        self._state, self._sending = threading.Lock(), threading.Lock()

    @property
    def asked_name(self) -> str | None:
        return getattr(self._tls, "asked_name", None)

    def shake_hands(self, timeout: float) -> None:
        while True:
            try:
                return self._tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                self._below.send(self._outgoing.read())
            self._fill(timeout)

    def _fill(self, timeout: float | None) -> None:
        data = self._below.receive(timeout, _CHUNK)
        with self._state:
            if data:
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    def receive(self, timeout: float | None, size: int = _CHUNK) -> bytes:
        """All that has arrived, whatever the `size`."""
        while (data := self.take()) is None:
            self._fill(timeout)
        return data

    def take(self) -> bytes | None:
        """The same without waiting. None if there is nothing yet."""
        pieces = []
        with self._state:
            try:
                while piece := self._tls.read(_RECORD):
                    pieces.append(piece)
            except ssl.SSLWantReadError:
                return b"".join(pieces) or None
            except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
                pass  # Many peers just close. HTTP's own framing tells of a cut.
        return b"".join(pieces)

    def send(self, data: bytes) -> None:
        with self._sending:
            with self._state:
                if data:
                    self._tls.write(data)
                sealed = self._outgoing.read()
            self._below.send(sealed)

    def finish_sending(self) -> None:
        with self._state, suppress(ssl.SSLError):
            self._tls.unwrap()
        self.send(b"")
        self._below.finish_sending()
