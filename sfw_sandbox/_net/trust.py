"""The certificates that clients inside trust: the user's own, and the sandbox's authority."""

import os
import re
import shutil
from collections.abc import Mapping

from .._config.caller import Caller
from .._fs.mounts import NEEDED, Generated
from .._fs.system import CERTIFICATE_BUNDLES
from .._fs.view import View
from .._sys import host
from .._wire import layout

_USERS_FILES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
# For clients that bring a list of their own. The rest read the system's, or one of these.
_TOLD = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "DENO_CERT", "AWS_CA_BUNDLE")
# In an image, installing a package can make the system's list anew, without our authority.
_TOLD_IN_IMAGE = ("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO")
_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_LARGEST_BUNDLE = 4 << 20


class Trust:
    """`may_add` says that an authority may follow, so that every list must be a copy.

    env, files: what to set and to generate inside. read: the host's files that went into it.
    """

    def __init__(self, caller: Caller, view: View, *, may_add: bool) -> None:
        self._caller = caller
        self._view = view
        self._may_add = may_add
        self._copies: dict[str, str] = {}
        self.env: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.read: list[str] = []
        self.authority = ""

    def pass_variables(self) -> None:
        environ = self._caller.environ
        for name in _USERS_FILES:
            if inside := self.certificates(environ.get(name, "")):
                self.env[name] = inside
        if self._is_shown(directory := environ.get("SSL_CERT_DIR", "")):
            self.env["SSL_CERT_DIR"] = directory

    def _is_shown(self, path: str) -> bool:
        return path.startswith("/") and bool(self._view.host_path(self._view.resolve(path)))

    def certificates(self, path: str) -> str | None:
        """A path inside for a CA file. Only certificates are copied: it may hold a key too."""
        if self._is_shown(path) and not self._may_add:
            return path
        if path.startswith("/") and path not in self._copies:
            self.read.append(path)
            if found := _CERTIFICATE.findall(host.read_text(path, _LARGEST_BUNDLE)):
                self._copies[path] = f"{layout.PRIVATE}/ca-{len(self._copies)}.pem"
                self.files[self._copies[path]] = "\n".join(found) + "\n"
        return self._copies.get(path)

    def for_servers(self) -> dict[str, list[str]]:
        """What the proxy verifies real servers by, which is all that the user's own tools trust."""
        environ = self._caller.environ
        if "SSL_CERT_FILE" not in self.env:
            self._system_bundle()
        directories = filter(os.path.isabs, environ.get("SSL_CERT_DIR", "").split(":"))
        return {"trusted": list(self.files.values()), "trusted_directories": list(directories)}

    def _system_bundle(self) -> str | None:
        return next(filter(None, map(self.certificates, CERTIFICATE_BUNDLES)), None)

    def add_authority(self, certificate: str, images_lists: Mapping[str, str] | None) -> None:
        """`images_lists` are those of an image, by their paths, and None for the host's system."""
        from .authority import java_store

        self.authority = certificate.strip()
        images = _CERTIFICATE.findall("".join((images_lists or {}).values()))
        added = "".join(f"{each}\n" for each in dict.fromkeys(images)) + certificate
        system = self._system_bundle() or f"{layout.PRIVATE}/ca.pem"
        self.files = {path: text + added for path, text in ({system: ""} | self.files).items()}
        usual = self.env.get("SSL_CERT_FILE", system)
        self.env = dict.fromkeys(_TOLD, usual) | self.env
        if images_lists is not None:
            self.env = dict.fromkeys(_TOLD_IN_IMAGE, usual) | self.env
            self.files |= {path: f"{text}\n{certificate}" for path, text in images_lists.items()}
        for path in CERTIFICATE_BUNDLES:
            self._cover(path, self.files[system].encode())
        if stores := list(filter(self._is_file_inside, self._java_stores())):
            found = _CERTIFICATE.findall(self.files[system] + self.files[usual])
            store = java_store(list(dict.fromkeys(found)))
            for path in stores:
                self._cover(path, store)

    def _java_stores(self) -> list[str]:
        environ = self._caller.environ
        java = os.path.realpath(shutil.which("java", path=environ.get("PATH", "")) or "/bin/java")
        homes = filter(
            os.path.isabs, (environ.get("JAVA_HOME", ""), java.removesuffix("/bin/java"))
        )
        own = [f"{home}/{jre}lib/security/cacerts" for home in homes for jre in ("", "jre/")]
        return [*_JAVA_STORES, *own]

    def _is_file_inside(self, path: str) -> bool:
        inside = self._view.resolve(path)
        return os.path.isfile(self._view.host_path(inside) or "") and not self._view.is_writable(
            inside
        )

    def _cover(self, path: str, content: bytes) -> None:
        if self._is_file_inside(path):
            place = self._view.resolve(path)
            self._view.add(Generated(place, "with this sandbox's authority", NEEDED, content))
