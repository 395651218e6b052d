"""HTTP for a registry: where a request may go, who gets its credentials, and when to try again."""

import email.utils
import http.client
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from .._config.errors import SandboxError
from .._net import dialling, netrules
from .._sys.lazy import LazyProperty
from . import reach
from .bounds import quoted
from .store import UnfinishedError

TIMEOUT = 30.0
PAUSES = (0.5, 1.0, 2.0, 4.0)
LONGEST_PAUSE = 60
_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_BUSY = (408, 429, 500, 502, 503, 504)

Response = http.client.HTTPResponse


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return quoted(self.host if self.port == 443 else netrules.authority(self.host, self.port))


def origin_of(url: str) -> Origin:
    """Messages name only this, since the rest of an address may be a credential."""
    try:
        parts = urlsplit(url)
        # urllib would take these to another host than the one that is judged here.
        if parts.scheme in ("http", "https") and parts.hostname and not {*"@%"} & {*parts.netloc}:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return Origin(parts.scheme, parts.hostname, port)
    except ValueError:
        pass
    raise SandboxError("the registry's address, or one that it gave, is not valid; check the name")


class BusyError(Exception):
    """A failure that may pass. The server may have said how many seconds that takes."""

    def __init__(self, cause: str, seconds: float = 0) -> None:
        super().__init__(cause)
        self.seconds = seconds


class Patience:
    """The pauses between attempts at one thing."""

    def __init__(self) -> None:
        self._pauses = iter(PAUSES)

    def wait(self, error: BusyError) -> None:
        pause = next(self._pauses, None)
        if error.seconds > LONGEST_PAUSE:
            raise UnfinishedError(f"{error}; try again in {error.seconds:.0f} s, as it asks")
        if pause is None:
            raise UnfinishedError(f"{error}; check the name and the network, and try again")
        time.sleep(max(pause, error.seconds))


def _retry_after(response: Response) -> float:
    text = response.headers.get("Retry-After", "").strip()[:40]
    try:
        if text.isdigit():
            return int(text)
        return email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _busy(origin: Origin, error: Exception) -> BusyError:
    # Other errors quote the request, or the server.
    reason = error.strerror if isinstance(error, OSError) else None
    if isinstance(error, TimeoutError) and not reason:
        reason = f"no answer in {TIMEOUT:g} s"
    elif str(error).startswith("Tunnel connection failed"):
        reason = f"the proxy answered {str(error).partition(': ')[2][:3]}"
    return BusyError(f"cannot reach {origin} ({quoted(reason or 'the connection broke off')})")


def read_some(response: Response, most: int) -> bytes:
    """Empty at the end of the body."""
    try:
        data = response.read1(most)
        if not data and response.length:
            raise ConnectionError
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise _busy(origin_of(response.url), error) from None
    return data


def read_up_to(response: Response, most: int) -> bytes:
    data = bytearray()
    while len(data) < most and (piece := read_some(response, most - len(data))):
        data += piece
    return bytes(data)


def _proxy_for(origin: Origin) -> dict[str, str]:
    settings = urllib.request.getproxies_environment()
    settings = {"https": settings.get("all", "")} | settings
    if not (proxy := netrules.upstream_for(settings, *origin)):
        return {}
    proxy = proxy if "://" in proxy else "http://" + proxy
    if not proxy.startswith("http://"):
        raise SandboxError(
            "an image can only be pulled through an http:// proxy; change or unset https_proxy "
            "and all_proxy"
        )
    return {origin.scheme: proxy}


class _Direct(urllib.request.AbstractHTTPHandler):
    """Connects to the addresses that were checked, since a second look-up may give others."""

    def __init__(self, origin: Origin, addresses: list[str], tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._origin, self._addresses, self._tls = origin, addresses, tls

    def _connection(self, host: str, **options: Any) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(host)
        sock = dialling.connect(self._addresses, self._origin.port)
        sock.settimeout(TIMEOUT)
        connection.sock = (
            self._tls.wrap_socket(sock, server_hostname=self._origin.host) if self._tls else sock
        )
        return connection

    def default_open(self, request: urllib.request.Request) -> Response:
        return self.do_open(self._connection, self.do_request_(request))


class Transport:
    """Requests on behalf of the registry at `host`.

    `rules` are given if a Dockerfile named it, and allow what is not a public address.
    """

    def __init__(self, host: str, rules: Sequence[netrules.Rule] | None) -> None:
        self._host, self._rules = host, rules
        self._name = origin_of(f"https://{host}").host
        self._is_local = netrules.is_loopback(self._name)
        self._resolved: dict[str, list[str]] = {}

    def _resolve(self, name: str) -> list[str]:
        """The first answer stands, so that a name cannot move nearer once it has been judged."""
        if not self._resolved.get(name):
            found = map(netrules.as_address, dialling.resolve(name))
            self._resolved[name] = [str(address) for address in found if address]
        return self._resolved[name]

    def _addresses(self, origin: Origin) -> list[str]:
        found = self._resolve(origin.host)
        if self._rules is not None:
            return reach.from_dockerfile(self._rules, origin.host, origin.port, found)
        return reach.from_registry(self._host, self._resolve(self._name), found)

    @LazyProperty
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    @LazyProperty
    def base(self) -> str:
        """On loopback, plain HTTP unless the server turns that away as a TLS server does."""
        if self._is_local:
            try:
                with self._send(f"http://{self._host}/v2/", {}, None) as response:
                    if response.status != http.HTTPStatus.BAD_REQUEST:
                        return f"http://{self._host}"
            except (ConnectionResetError, BrokenPipeError, http.client.HTTPException):
                pass
            except OSError as error:
                raise _busy(origin_of(f"http://{self._host}"), error) from None
        return f"https://{self._host}"

    def open(self, url: str, headers: Mapping[str, str], form: bytes | None = None) -> Response:
        """Follows redirects, and raises BusyError. Any other status is the caller's to judge."""
        headers = dict(headers)
        for _ in range(_MOST_REDIRECTS + 1):
            origin = origin_of(url)
            try:
                response = self._send(url, headers, form)
            except ssl.SSLCertVerificationError as error:
                raise SandboxError(
                    f"the certificate of {origin} is not trusted ({quoted(error.verify_message)}); "
                    "name its authority's certificate in SSL_CERT_FILE"
                ) from None
            except (OSError, http.client.HTTPException, ValueError) as error:
                raise _busy(origin, error) from None
            if response.status in _BUSY:
                response.close()
                status = f"{response.status} {http.HTTPStatus(response.status).phrase}"
                raise BusyError(f"{origin} answered {status}", _retry_after(response))
            # A form is a credential too.
            if response.status not in _REDIRECTS or form or "Location" not in response.headers:
                return response
            response.close()
            try:
                url = urljoin(url, response.headers["Location"])
            except ValueError:
                url = ""
            if origin_of(url) != origin:
                headers.pop("Authorization", None)
        raise SandboxError(f"{self._host} redirects without end; tell whoever runs it")

    def _send(self, url: str, headers: Mapping[str, str], form: bytes | None) -> Response:
        origin = origin_of(url)
        is_local = netrules.is_loopback(origin.host)
        if is_local and not self._is_local:
            raise SandboxError(f"{self._host} points to {origin} on this machine; do not use it")
        if origin.scheme == "http" and not is_local:
            raise SandboxError(
                f"{self._host} points to {origin} over plain HTTP; only a registry on loopback "
                "may do without TLS"
            )
        # Without urllib's usual handlers, which follow redirects and open file: and ftp: too.
        opener = urllib.request.OpenerDirector()
        opener.addheaders = [("User-Agent", "sfw-sandbox")]
        addresses, is_secure = self._addresses(origin), origin.scheme == "https"
        if is_secure and (proxy := _proxy_for(origin)):
            opener.add_handler(urllib.request.ProxyHandler(proxy))
            opener.add_handler(urllib.request.HTTPSHandler(context=self._tls))
        else:
            opener.add_handler(_Direct(origin, addresses, self._tls if is_secure else None))
        try:
            request = urllib.request.Request(url, form, dict(headers))
            response: Response = opener.open(request, timeout=TIMEOUT)
        except urllib.error.URLError as error:
            raise error.reason if isinstance(error.reason, OSError) else error from None
        return response
