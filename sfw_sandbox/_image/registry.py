"""Reading one repository of a registry, by the OCI distribution protocol."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from http import HTTPStatus
from urllib.parse import urlencode

from .._config.errors import SandboxError
from .._config.text import parse_json
from .._net.netrules import Rule
from .._sys.lazy import LazyProperty
from . import bounds, documents, logins, names, transport
from .bounds import quoted
from .compression import CHUNK
from .documents import Descriptor
from .transport import BusyError, Patience, Response, origin_of

_ACCEPT = {"Accept": ", ".join((*documents.INDEXES, *documents.MANIFESTS))}
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_GIVEN = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT)
_LONGEST_ANSWER = 1 << 20
# A scheme, or a parameter with its value.
_CHALLENGE = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"?|([^\s,]*)))?')


def _challenges(response: Response) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for header in response.headers.get_all("WWW-Authenticate", []):
        for part in _CHALLENGE.finditer(header):
            if part[0] == part[1]:
                parameters = found.setdefault(part[1].lower(), {})
            else:
                parameters[part[1].lower()] = re.sub(r"\\(.)", r"\1", part[2] or part[3] or "")
    return found


class Repository:
    def __init__(self, reference: names.Reference, rules: Sequence[Rule] | None) -> None:
        self._reference = reference
        host = names.HUB_REGISTRY if reference.host == names.HUB else reference.host
        self._transport = transport.Transport(host, rules)
        self._authorization: dict[str, str] = {}
        self._secrets: set[str] = set()

    @LazyProperty
    def _login(self) -> logins.Login:
        """Looked up only once the registry asks."""
        login = logins.find(self._reference)
        self._secrets |= {login.password, login.basic, login.identity_token, login.registry_token}
        return login

    def top_manifest(self) -> bytes:
        """The manifest or index that the reference names."""
        version = self._reference.digest or self._reference.tag
        data, stated = self._patiently(lambda: self._document(f"manifests/{version}"))
        documents.check_size(len(data), "the image's manifest")
        # The oldest schema's digest leaves out its signatures. It is refused later, by its name.
        if documents.parse(data, "the image's manifest").get("schemaVersion") != 1:
            for digest in filter(names.is_digest, (self._reference.digest, stated)):
                if documents.digest_of(data) != digest:
                    raise documents.mismatch(digest)
        return data

    def manifest(self, wanted: Descriptor) -> bytes:
        return self._patiently(lambda: self._document(f"manifests/{wanted.digest}"))[0]

    def small_blob(self, wanted: Descriptor) -> bytes:
        return self._patiently(lambda: self._document(f"blobs/{wanted.digest}"))[0]

    def _patiently(self, attempt: Callable[[], tuple[bytes, str]]) -> tuple[bytes, str]:
        patience = Patience()
        while True:
            try:
                return attempt()
            except BusyError as error:
                patience.wait(error)

    def _document(self, path: str) -> tuple[bytes, str]:
        with self._get(path, _ACCEPT if path.startswith("manifests/") else {}) as response:
            data = transport.read_up_to(response, bounds.LARGEST_DOCUMENT + 1)
            return data, response.headers.get("Docker-Content-Digest", "")

    def blob(self, wanted: Descriptor) -> Iterator[bytes]:
        """Exactly its stated size, in pieces. A broken download goes on from where it was."""
        done = mark = 0
        patience = Patience()
        while done < wanted.size:
            try:
                with closing(self._get(f"blobs/{wanted.digest}", _from(done))) as response:
                    at = _start_of(response, done)
                    while piece := transport.read_some(response, CHUNK):
                        if (at := at + len(piece)) > wanted.size:
                            raise documents.mismatch(wanted.digest)
                        if at > done:
                            yield piece[done - at :]
                            done = at
                if done < wanted.size:
                    raise BusyError(f"{self._reference.host} sent only a part of {wanted.digest}")
            except BusyError as error:
                if done - mark >= CHUNK:  # It is getting somewhere.
                    patience, mark = Patience(), done
                patience.wait(error)

    def _get(self, path: str, headers: Mapping[str, str]) -> Response:
        url = f"{self._transport.base}/v2/{self._reference.path}/{path}"
        response = self._transport.open(url, {**headers, **self._authorization})
        # Also when a token has expired. A host that we were sent on to may not ask for the login.
        is_asking = origin_of(response.url) == origin_of(url) and response.status == _DENIED[0]
        if is_asking and self._authorize(response):
            response = self._transport.open(url, {**headers, **self._authorization})
        if response.status not in _GIVEN:
            raise self._refusal(response)
        return response

    def _authorize(self, response: Response) -> bool:
        """Whether there is something to try. If so, the response is closed."""
        challenges = _challenges(response)
        if "realm" in challenges.get("bearer", {}):
            response.close()
            token = self._login.registry_token or self._fetch_token(challenges["bearer"])
            if not re.fullmatch(r"[!-~]+", token):
                raise self._no_token()
            self._secrets.add(token)
            self._authorization = {"Authorization": f"Bearer {token}"}
        elif "basic" in challenges and self._login.basic:
            response.close()
            self._authorization = {"Authorization": f"Basic {self._login.basic}"}
        else:
            return False
        return True

    def _fetch_token(self, challenge: dict[str, str]) -> str:
        realm, login = challenge["realm"], self._login
        # Only ever this scope, whatever the challenge proposes.
        fields = {"scope": f"repository:{self._reference.path}:pull"}
        if "service" in challenge:
            fields["service"] = challenge["service"]
        if login.identity_token:
            fields |= {"grant_type": "refresh_token", "refresh_token": login.identity_token}
            form = urlencode(fields | {"client_id": "sfw-sandbox"}, errors="replace").encode()
            response = self._transport.open(realm, {}, form)
        else:
            headers = {"Authorization": f"Basic {login.basic}"} if login.basic else {}
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(fields)}"
            response = self._transport.open(url, headers)
        if response.status != HTTPStatus.OK:
            raise self._refusal(response, is_for_token=True)
        with response:
            try:
                answer = parse_json(transport.read_up_to(response, _LONGEST_ANSWER))
                return str(answer.get("token") or answer["access_token"])
            except (ValueError, AttributeError, KeyError):
                raise self._no_token() from None

    def _no_token(self) -> SandboxError:
        return SandboxError(f"the token for {self._reference.host} is malformed; log in again")

    def _refusal(self, response: Response, *, is_for_token: bool = False) -> SandboxError:
        with response:
            said = f"{origin_of(response.url)} answered {response.status}{self._reason(response)}"
        host = self._reference.host
        if response.status in _DENIED or is_for_token:
            if self._login:
                fix = f"check the name, and your stored login for {host}"
            elif self._login.trouble:
                fix = f"mend your login, since {self._login.trouble}"
            else:
                fix = f"check the name, or store a login as `docker login {host}` does"
            return SandboxError(f"no access to {self._reference} ({said}); {fix}")
        if response.status == HTTPStatus.NOT_FOUND:
            return SandboxError(f"{self._reference} was not found ({said}); check the name and tag")
        return SandboxError(f"cannot pull {self._reference} ({said}); check the name")

    def _reason(self, response: Response) -> str:
        """The registry's own words, unless they repeat a credential."""
        try:
            answer = parse_json(transport.read_up_to(response, _LONGEST_ANSWER))
            text = str(answer["errors"][0]["message"])
        except (BusyError, ValueError, LookupError, TypeError):
            return ""
        return "" if any(each and each in text for each in self._secrets) else f": {quoted(text)}"


def _from(offset: int) -> dict[str, str]:
    return {"Range": f"bytes={offset}-"} if offset else {}


def _start_of(response: Response, wanted: int) -> int:
    """Where in the blob the body starts. A server may ignore the range, and send it all."""
    if response.status == HTTPStatus.OK:
        return 0
    found = re.match(r"bytes ([0-9]{1,20})-", response.headers.get("Content-Range", ""))
    if not found or int(found[1]) > wanted:
        raise BusyError(f"{origin_of(response.url)} sent the wrong part of a layer")
    return int(found[1])
