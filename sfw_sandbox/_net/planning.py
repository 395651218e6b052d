"""What a sandbox needs in order to use the network that it was given."""

import re

from .._config.caller import Caller
from .._config.config import Config
from .._fs import ecosystems
from .._fs.view import View
from .._runsc.plan import NetworkSpec, Plan
from .._sys import host
from .._wire import layout
from . import netrules, ports

_CERTIFICATE_FILES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_LARGEST_BUNDLE = 4 << 20


class Network:
    """env, files: what to set and to generate inside. read: the host's files that went into it."""

    def __init__(self, config: Config, caller: Caller, view: View) -> None:
        self._caller = caller
        self._view = view
        self._is_open = config.network == "host"
        self._rules = [netrules.parse_rule(text) for text in config.allow_net]
        self._copies: dict[str, str] = {}
        self._forward, self._publish = ports.parse_all(config.forward, config.publish)
        names, forwards = netrules.name_patterns(self._rules), [link[0] for link in self._forward]
        self.spec = NetworkSpec(
            config.network, bool(self._rules), names, forwards, bool(self._publish)
        )
        self._upstream = netrules.upstream_settings(caller.environ) if self._rules else {}
        self.env: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.read: list[str] = []
        if self._rules:
            self.env |= netrules.proxy_variables(self._rules)
        if names:
            self.files["/etc/resolv.conf"] = f"nameserver {layout.RESOLVER}\n"
        if self._publish and not config.cow:
            self.env |= ecosystems.POLLING
        if self.is_online:
            self._pass_certificates()

    def added_to(self, plan: Plan) -> Plan:
        return plan.replace(upstream=self._upstream, forward=self._forward, publish=self._publish)

    def _pass_certificates(self) -> None:
        environ = self._caller.environ
        for name in _CERTIFICATE_FILES:
            if inside := self.certificates(environ.get(name, "")):
                self.env[name] = inside
        if self._is_shown(directory := environ.get("SSL_CERT_DIR", "")):
            self.env["SSL_CERT_DIR"] = directory

    def _is_shown(self, path: str) -> bool:
        return path.startswith("/") and bool(self._view.host_path(self._view.resolve(path)))

    def certificates(self, path: str) -> str | None:
        """A path inside for a CA file. Only certificates are copied: it may hold a key too."""
        if self._is_shown(path):
            return path
        if path.startswith("/") and path not in self._copies:
            self.read.append(path)
            if found := _CERTIFICATE.findall(host.read_text(path, _LARGEST_BUNDLE)):
                self._copies[path] = f"{layout.PRIVATE}/ca-{len(self._copies)}.pem"
                self.files[self._copies[path]] = "\n".join(found) + "\n"
        return self._copies.get(path)

    @property
    def is_online(self) -> bool:
        return self._is_open or bool(self._rules)

    def allows(self, name: str, port: int) -> bool:
        return self._is_open or netrules.allows(self._rules, name, port)
