"""The user's own package indexes, for the tools inside: if allowed, and without credentials.

A setting keeps its rank. A variable stays a variable, and what a file said goes into the tool's
system-wide file, so the project's own settings still beat it.
"""

import configparser
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from .._model import netrules, text, toml
from .._model.caller import Caller
from .._model.errors import printable
from .._sys import host
from .._wire import layout

_LARGEST = 1 << 20
_URL = re.compile(r"((?:[\w-]+=|sparse\+)?)(https?://\S+)")
_URL_VARIABLES = re.compile(
    r"(PIP|UV)_(EXTRA_)?INDEX_URL|UV_(DEFAULT_)?INDEX|(?i:npm_config_registry)"
    r"|CARGO_REGISTRIES_\w+_INDEX"
)
# Any `@` but that of an npm scope, which has no dot and so is no host.
_STRAY_AT = re.compile(r"[^/]@|@[^/]*[.:]")
_HOST_VARIABLES = ("PIP_TRUSTED_HOST", "UV_INSECURE_HOST")
_NPMRC = layout.PRIVATE + "/npmrc"
_NPM_SECRET = re.compile(r"//([^/]+)/.*:(_auth\w*|_password)")
_GO_COMPANY = ("GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE")


class Indexes:
    """`certificates` gives the path inside for a CA file of the host's."""

    def __init__(
        self,
        caller: Caller,
        allows: Callable[[str, int], bool],
        certificates: Callable[[str], str | None],
    ) -> None:
        self._caller = caller
        self._environ = caller.environ
        self._configuration = caller.config_home
        self._allows = allows
        self._certificates = certificates
        self._passed: set[str] = set()
        self._refused: list[str] = []
        self.env: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.read: list[str] = []
        self.remarks: list[str] = []
        for step in (self._variables, self._pip, self._uv, self._npm, self._cargo, self._go):
            step()
        if self._refused:
            flags = " ".join(f"--allow-net {rule}" for rule in netrules.rules_for(self._refused))
            self._remark(f"your package indexes were left out; to use them, add {flags}")

    def _urls(self, value: object) -> str:
        """Those of a value's words that are allowed URLs, each without credentials."""
        words = value.split() if isinstance(value, str) else []
        return " ".join(filter(None, map(self._url, words)))

    def _url(self, word: str) -> str | None:
        match = _URL.fullmatch(word)
        try:
            parts = urlsplit(match[2] if match else "")
            name = netrules.normal_host(parts.hostname or "")
            port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            return None
        # A password with a slash in it makes the user's name pass for the host.
        if not match or _STRAY_AT.search(parts.path + parts.query + parts.fragment):
            return None
        if not self._allows(name, port):
            self._refused.append(netrules.authority(name, port))
            return None
        _, has_user, place = parts.netloc.rpartition("@")
        self._passed |= {name, place}
        if has_user or parts.query:
            self._left_out_credentials(place)
        return f"{match[1]}{parts.scheme}://{place}{parts.path}"

    def _left_out_credentials(self, place: str) -> None:
        self._remark(
            f"your credentials for {place} were left out; if it needs them, pass a token with -e, "
            "which the command can read"
        )

    def _remark(self, remark: str) -> None:
        if printable(remark) not in self.remarks:
            self.remarks.append(printable(remark))

    def _hosts(self, value: str) -> str:
        return " ".join(word for word in value.split() if word in self._passed)

    def _parsed(self, path: str, parse: Callable[[bytes], dict[str, Any]]) -> dict[str, Any]:
        if not os.path.isabs(path) or self._caller.in_project(os.path.realpath(path)):
            return {}
        self.read.append(path)
        try:
            return parse(os.fsencode(host.read_text(path, _LARGEST)))
        except (ValueError, configparser.Error):
            # The error could quote a secret.
            self._remark(f"{path} is not valid, so its index was left out; correct it")
            return {}

    def _ca_file(self, value: object) -> str:
        return (isinstance(value, str) and self._certificates(os.path.expanduser(value))) or ""

    def _variables(self) -> None:
        for name in filter(_URL_VARIABLES.fullmatch, sorted(self._environ)):
            self.env |= _filled({name: self._urls(self._environ[name])})

    def _pip(self) -> None:
        own = [f"{self._caller.home}/.pip/pip.conf", f"{self._configuration}/pip/pip.conf"]
        chosen = self._environ.get("PIP_CONFIG_FILE", "")
        settings: dict[str, str] = {}
        for path in ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", *own, chosen):
            settings |= self._parsed(path, _pip_settings) if chosen != os.devnull else {}
        kept = _filled({k: self._urls(settings.get(k)) for k in ("index-url", "extra-index-url")})
        if self._passed:
            kept["trusted-host"] = self._hosts(settings.get("trusted-host", ""))
            kept["cert"] = self._ca_file(settings.get("cert"))
        if kept := _filled(kept):
            self.files["/etc/pip.conf"] = "[global]\n" + _lines(kept)

    def _uv(self) -> None:
        settings: dict[str, Any] = {}
        for path in ("/etc/uv/uv.toml", f"{self._configuration}/uv/uv.toml"):
            settings |= self._parsed(path, toml.parse)
        kept = self._uv_indexes(settings) | _filled({"pip": self._uv_indexes(settings.get("pip"))})
        if kept:
            insecure = " ".join(map(str, _of(list, settings.get("allow-insecure-host"))))
            kept["allow-insecure-host"] = self._hosts(insecure).split()
            kept["native-tls"] = settings.get("native-tls") is True
            self.files["/etc/uv/uv.toml"] = _as_toml(_filled(kept))
        for name in _HOST_VARIABLES:
            self.env |= _filled({name: self._hosts(self._environ.get(name, ""))})
        if self._passed:
            self.env |= _filled({"UV_NATIVE_TLS": self._environ.get("UV_NATIVE_TLS")})

    def _uv_indexes(self, table: object) -> dict[str, Any]:
        settings, indexes = _of(dict, table), []
        for index in (_of(dict, entry) for entry in _of(list, settings.get("index"))):
            if url := self._urls(index.get("url")):
                rest = {key: index[key] for key in ("name", "default", "explicit") if key in index}
                indexes.append({"url": url, **rest})
        extra = filter(None, map(self._urls, _of(list, settings.get("extra-index-url"))))
        main = self._urls(settings.get("index-url"))
        return _filled({"index-url": main, "extra-index-url": list(extra), "index": indexes})

    def _npm(self) -> None:
        environ = {name.lower(): value for name, value in self._environ.items()}
        own = environ.get("npm_config_userconfig") or f"{self._caller.home}/.npmrc"
        settings: dict[str, str] = {}
        for path in ("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", own):
            settings |= self._parsed(path, _assignments)
        keys = [key for key in settings if re.fullmatch(r"(@[\w.-]+:)?registry", key)]
        kept = {key: self._urls(settings[key]) for key in keys}
        for secret in filter(None, map(_NPM_SECRET.fullmatch, settings)):
            if secret[1] in self._passed:
                self._left_out_credentials(secret[1])
        if self._passed:
            kept["cafile"] = self._ca_file(environ.get("npm_config_cafile", settings.get("cafile")))
        if kept := _filled(kept):
            self.files[_NPMRC] = _lines(kept)
            self.env["npm_config_globalconfig"] = _NPMRC

    def _cargo(self) -> None:
        home = self._environ.get("CARGO_HOME") or f"{self._caller.home}/.cargo"
        settings = self._parsed(f"{home}/config.toml", toml.parse)
        settings = self._parsed(f"{home}/config", toml.parse) or settings
        kept: dict[str, dict[str, Any]] = {"source": {}, "registries": {}}
        for table, key in (("source", "registry"), ("registries", "index")):
            for name, entry in _of(dict, settings.get(table)).items():
                if url := self._urls(_of(dict, entry).get(key)):
                    kept[table][name] = {key: url}
                    if "token" in entry:
                        self._left_out_credentials(name)
        usable = [*kept["source"], *kept["registries"]]
        for name, entry in _of(dict, settings.get("source")).items():
            if (other := _of(dict, entry).get("replace-with")) in usable:
                kept["source"].setdefault(name, {})["replace-with"] = other
        if usable:
            ca_file = self._ca_file(_of(dict, settings.get("http")).get("cainfo"))
            kept["http"] = _filled({"cainfo": ca_file})
            # Cargo looks in every directory above the project.
            self.files["/.cargo/config.toml"] = _as_toml(_filled(kept))

    def _go(self) -> None:
        path = self._environ.get("GOENV") or f"{self._configuration}/go/env"
        settings = self._parsed(path, _assignments) | _filled(self._environ)
        entries = re.split("[,|]", settings.get("GOPROXY", ""))
        if any("@" in entry and "://" not in entry for entry in entries):
            return  # The separator was part of a password.
        if urls := [url for url in map(self._urls, entries) if url]:
            self.env["GOPROXY"] = ",".join(urls + [e for e in entries if e in ("direct", "off")])
            for name in _GO_COMPANY:
                if name in settings and "@" not in settings[name]:
                    self.env[name] = settings[name]


def _of(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()


def _filled(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}


def _lines(settings: dict[str, str]) -> str:
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


def _as_toml(settings: dict[str, Any]) -> str:
    import tomli_w

    return tomli_w.dumps(settings)


def _pip_settings(data: bytes) -> dict[str, str]:
    parser = configparser.RawConfigParser()
    parser.read_file(text.decode(data, keep_bytes=True).splitlines(), source="pip.conf")
    settings: dict[str, str] = {}
    for section in ("global", "install"):
        with suppress(configparser.NoSectionError):
            settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return settings


def _assignments(data: bytes) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.decode(data, keep_bytes=True).splitlines())
    return {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}
