"""Reading the user's settings for pip, uv, npm, cargo and Go, and writing those that pass in.

A setting keeps its rank. A variable stays a variable, and what a file said goes into the tool's
system-wide file, so the project's own settings still beat it. `toolkeys` says which settings pass,
and `indexes` which addresses.
"""

import configparser
import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from .._config import text
from .._config.caller import Caller
from .._config.text import parse_toml
from .._fs import toolkeys
from .._fs.credentials import PLACEHOLDER, is_credential
from .._sys import host
from .._wire import layout
from .indexes import Indexes, is_stand_in
from .logins import STAND_IN, Logins, read_netrc
from .toolsettings import ToolSettings

_LARGEST = 1 << 20
_PIP_URLS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
_UV_URLS = ("UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX")
_UV_FILE = "/etc/uv/uv.toml"
_UV_LOGIN = ("service", "username", "password", "token")
_NPMRC = layout.PRIVATE + "/npmrc"
_NPM_REGISTRY = re.compile(r"(@[\w.-]+:)?registry")
_YARN_REGISTRY = re.compile(r'(?m)^"?((?:@[\w.-]+:)?registry)"?[ \t]+"?([^"\s]+)')
NPM_REFERENCE = re.compile(r"(?<!\\)\$\{([^${}?\s]{1,200})(\??)\}")
_GO_VARIABLE = re.compile(r"GO(?!OGLE|PASS)[A-Z0-9]+|CGO_\w+")


def gather(
    caller: Caller,
    allows: Callable[[str, int], bool] | None,
    certificates: Callable[[str], str | None],
    logins: Logins | None = None,
    *,
    uses_logins: bool = False,
) -> ToolSettings:
    """`allows` is None without a network. `certificates` gives the path inside for a CA file.

    All of the user's logins are added to `logins`, whatever their hosts.
    """
    logins = logins or Logins()
    indexes = Indexes(allows, logins)
    tools = _Tools(caller, indexes, certificates, logins, uses_logins)
    online = (tools.pip, tools.cargo, tools.yarn, tools.bun) if allows else ()
    for step in (
        *online,
        tools.uv,
        tools.npm,
        tools.go,
        tools.git,
        *([tools.netrc] * bool(allows)),
    ):
        indexes.tool = step.__name__
        step()
    return tools.settings()


class _Tools:
    def __init__(
        self,
        caller: Caller,
        indexes: Indexes,
        certificates: Callable[[str], str | None],
        logins: Logins,
        uses_logins: bool,
    ) -> None:
        self._caller = caller
        self._environ = caller.environ
        self._configuration = caller.config_home
        self._indexes = indexes
        self._urls = indexes.urls
        self._certificates = certificates
        self._logins, self._uses_logins = logins, uses_logins
        self._env: dict[str, str] = {}
        self._files: dict[str, str] = {}
        self._home_files: dict[str, str] = {}
        self._left_out: dict[str, list[str]] = {}
        self._read: list[str] = []
        self._referred: list[str] = []

    def settings(self) -> ToolSettings:
        left_out = {tool: list(dict.fromkeys(names)) for tool, names in self._left_out.items()}
        remarks, sources = self._indexes.remarks(), (self._read, self._referred)
        return ToolSettings(self._env, self._files, left_out, remarks, *sources, self._home_files)

    def _parsed(
        self, tool: str, path: str, parse: Callable[[bytes], dict[str, Any]]
    ) -> dict[str, Any]:
        if not os.path.isabs(path):
            return {}
        self._read.append(path)
        try:
            if not self._caller.in_project(os.path.realpath(path)):
                return parse(os.fsencode(host.read_text(path, _LARGEST)))
        except (ValueError, configparser.Error):
            # The error could quote a secret.
            if self._indexes.is_online:
                self._indexes.remark(f"{path} is not valid, so it was left out; correct it")
        if os.path.exists(path):
            self._left_out.setdefault(tool, []).append(f"all in {path}")
        return {}

    def _harmless(self, tool: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those that pass. The others are noted."""
        kept = {}
        for name, value in settings.items():
            if toolkeys.passes(tool, name, value):
                kept[name] = value
            elif not toolkeys.is_idle(tool, name):
                self._left_out.setdefault(tool, []).append(toolkeys.label(name))
        return kept

    def _variables(self, start: str, *, without: tuple[str, ...] = ()) -> dict[str, str]:
        names = [name for name in sorted(self._environ) if name.upper().startswith(start)]
        return _filled({name: self._environ[name] for name in names if name not in without})

    def _ca_file(self, value: object) -> str:
        return (isinstance(value, str) and self._certificates(os.path.expanduser(value))) or ""

    def _url_variables(self, names: tuple[str, ...], hosts: str) -> dict[str, str]:
        found = _filled({name: self._urls(self._environ.get(name)) for name in names})
        self._env |= found | _filled({hosts: self._hosts(self._environ.get(hosts, ""))})
        return found

    def _hosts(self, value: str) -> str:
        return " ".join(self._indexes.hosts(value.split()))

    def pip(self) -> None:
        own = [f"{self._caller.home}/.pip/pip.conf", f"{self._configuration}/pip/pip.conf"]
        chosen = self._environ.get("PIP_CONFIG_FILE", "")
        settings: dict[str, str] = {}
        for path in ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", *own, chosen):
            settings |= self._parsed("pip", path, _pip_settings) if chosen != os.devnull else {}
        kept = {}
        for key, variable in zip(("index-url", "extra-index-url"), _PIP_URLS, strict=True):
            kept[key] = self._urls(settings.get(key))
            # An index that a variable overrides is not missed.
            if is_stand_in(kept[key]) and self._environ.get(variable):
                del kept[key]
        variables = self._url_variables(_PIP_URLS, "PIP_TRUSTED_HOST")
        if stand_in := _stand_in(*kept.values(), *variables.values()):
            # pip asks every index, and would take a private package's name from a public one.
            kept = {"index-url": stand_in}
            self._env |= dict.fromkeys(variables, stand_in)
        if self._indexes.passed:
            kept["trusted-host"] = self._hosts(settings.get("trusted-host", ""))
            kept["cert"] = self._ca_file(settings.get("cert"))
        if kept := _filled(kept):
            self._files["/etc/pip.conf"] = "[global]\n" + _lines(kept)

    def uv(self) -> None:
        chosen = self._environ.get("UV_CONFIG_FILE")
        systems = [*self._environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc"]
        own = [f"{directory}/uv/uv.toml" for directory in (self._configuration, *systems)]
        files = [self._parsed("uv", path, parse_toml) for path in ([chosen] if chosen else own)]
        kept = self._uv_table(_merged(files[0], next(filter(None, files[1:]), {})))
        self._uv_logins(kept)
        variables = self._url_variables(_UV_URLS, "UV_INSECURE_HOST")
        tables = [kept, kept.get("pip", {})]
        if stand_in := _stand_in(*variables.values(), *(u for t in tables for u in _uv_urls(t))):
            # uv goes on to the next index for a package that one does not have.
            self._env |= dict.fromkeys(variables, stand_in)
            for table in tables:
                named = [index for index in table.get("index", ()) if index.get("explicit")]
                for key in ("index-url", "extra-index-url"):
                    table.pop(key, None)
                table["index"] = [*named, {"url": stand_in, "default": True}]
        known = (*_UV_URLS, "UV_INSECURE_HOST", "UV_CONFIG_FILE")
        self._env |= self._harmless("uv", self._variables("UV_", without=known))
        if kept:
            self._files[_UV_FILE] = _as_toml(kept)
            self._env |= {"UV_CONFIG_FILE": _UV_FILE} if chosen else {}

    def _uv_logins(self, table: dict[str, Any]) -> None:
        """Only for the user's own indexes: a project could give that name to any address."""
        named = {index.get("name"): index["url"] for index in table.get("index", ())}
        words = " ".join(self._environ.get(name, "") for name in _UV_URLS).split()
        named |= {name: url for name, _, url in (word.partition("=") for word in words) if url}
        for name, url in named.items():
            start = "UV_INDEX_" + re.sub(r"\W", "_", str(name)).upper()
            user, password = (
                self._environ.get(start + end, "") for end in ("_USERNAME", "_PASSWORD")
            )
            if user or password:
                self._logins.add_basic("uv", url, user, password)
        data = self._environ.get("XDG_DATA_HOME") or f"{self._caller.home}/.local/share"
        store = f"{data}/uv/credentials/credentials.toml" if self._indexes.is_online else ""
        for entry in _of(list, self._parsed("uv", store, parse_toml).get("credential")):
            url, user, password, token = (str(_of(dict, entry).get(key, "")) for key in _UV_LOGIN)
            if token:
                self._logins.add("uv", url, f"Bearer {token}", token)
            else:
                self._logins.add_basic("uv", url, user, password)
        for index in table.get("index", ()) if self._uses_logins else ():
            index.pop("authenticate", None)  # Or uv would look for a login inside.

    def _uv_table(self, table: object) -> dict[str, Any]:
        settings, indexes = dict(_of(dict, table)), []
        for index in (dict(_of(dict, entry)) for entry in _of(list, settings.pop("index", None))):
            if url := self._urls(index.pop("url", None)):
                indexes.append({"url": url, **self._harmless("uv", index)})
        kept: dict[str, Any] = {
            "index": indexes,
            "index-url": self._urls(settings.pop("index-url", None)),
        }
        for key in ("extra-index-url", "find-links"):
            kept[key] = list(filter(None, map(self._urls, _of(list, settings.pop(key, None)))))
        if "pip" in settings:
            kept["pip"] = self._uv_table(settings.pop("pip"))
        insecure = _of(list, settings.pop("allow-insecure-host", None))
        kept["allow-insecure-host"] = self._indexes.hosts(list(map(str, insecure)))
        return _filled(kept) | self._harmless("uv", settings)

    def npm(self) -> None:
        variables = self._variables("NPM_CONFIG_")
        keys = {name: toolkeys.npm_key(name) for name in variables}
        named = {keys[name]: value for name, value in variables.items()}
        node = shutil.which("node", path=self._environ.get("PATH", "")) or "/usr/bin/node"
        prefix = named.get("prefix") or os.path.dirname(os.path.dirname(os.path.realpath(node)))
        shared = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", f"{prefix}/etc/npmrc"]
        own = named.get("userconfig") or f"{self._caller.home}/.npmrc"
        settings: dict[str, Any] = {}
        for path in dict.fromkeys((*shared, named.get("globalconfig", ""), own)):
            settings |= self._parsed("npm", path, _npm_settings)
        if self._indexes.is_online:
            self._npm_registries(settings, named)
        kept = self._npm_table(settings)
        passed = self._npm_table(named)
        self._env |= {name: passed[key] for name, key in keys.items() if key in passed}
        if kept:
            self._files[_NPMRC] = "".join(
                f"{key} = {_npm_quoted(item)}\n"
                for key, value in kept.items()
                for item in (value if isinstance(value, list) else [value])
            )
            self._env["npm_config_globalconfig"] = _NPMRC

    def _npm_registries(self, settings: dict[str, Any], variables: dict[str, str]) -> None:
        """bun, Yarn 1 and pnpm read only the home's file. pnpm has two more of its own."""
        for name in ("rc", "auth.ini"):
            settings = (
                self._parsed("npm", f"{self._configuration}/pnpm/{name}", _npm_settings) | settings
            )
        everything = settings | variables
        revealed = {self._revealed(key): self._revealed(value) for key, value in everything.items()}
        for key in filter(_NPM_REGISTRY.fullmatch, revealed):
            with suppress(ValueError):
                self._logins.add_from_address("npm", revealed[key])
        self._logins.add_npm(revealed)
        wanted = {
            k: v for k, v in everything.items() if _NPM_REGISTRY.fullmatch(k) or k == "cafile"
        }
        if (kept := self._npm_table(wanted)).keys() - {"cafile"}:
            self._home_files[".npmrc"] = _lines({k: _npm_quoted(v) for k, v in kept.items()})

    def _revealed(self, value: Any) -> Any:
        """For a login, with npm's `${NAME}` replaced even where that is a secret."""
        if not isinstance(value, str):
            return value
        return NPM_REFERENCE.sub(lambda found: self._environ.get(found[1], found[0]), value)

    def yarn(self) -> None:
        found = self._parsed("npm", f"{self._caller.home}/.yarnrc", _yarn_registries)
        if kept := _filled({key: self._urls(value) for key, value in found.items()}):
            self._home_files[".yarnrc"] = "".join(f'"{key}" "{url}"\n' for key, url in kept.items())

    def bun(self) -> None:
        files = [f"{place}/.bunfig.toml" for place in (self._configuration, self._caller.home)]
        settings = next(filter(None, (self._parsed("npm", path, parse_toml) for path in files)), {})
        install = _of(dict, settings.get("install"))
        scopes = {k: self._bun_registry(v) for k, v in _of(dict, install.get("scopes")).items()}
        registry = self._bun_registry(install.get("registry"))
        if kept := _filled({"registry": registry, "scopes": _filled(scopes)}):
            self._home_files[".bunfig.toml"] = _as_toml({"install": kept})

    def _bun_registry(self, entry: object) -> str:
        """It is an address, or a table in which `$NAME` stands for a variable."""
        table = entry if isinstance(entry, dict) else {"url": entry}
        url, token, user, password = (
            self._environ.get(text[1:], "") if text.startswith("$") else text
            for text in (
                _of(str, table.get(key)) for key in ("url", "token", "username", "password")
            )
        )
        if token:
            self._logins.add("bun", url, f"Bearer {token}", token)
        elif password:
            self._logins.add_basic("bun", url, user, password)
        return self._urls(url)

    def netrc(self) -> None:
        path = self._environ.get("NETRC") or f"{self._caller.home}/.netrc"
        self._logins.add_netrc(self._parsed("netrc", os.path.expanduser(path), read_netrc))

    def _npm_table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        settings = {self._expanded(key): self._expanded(value) for key, value in table.items()}
        registries = list(filter(_NPM_REGISTRY.fullmatch, settings))
        kept = {key: self._urls(settings.pop(key)) for key in registries}
        kept["cafile"] = self._ca_file(settings.pop("cafile", None))
        return _filled(kept) | self._harmless("npm", settings)

    def _expanded(self, value: Any) -> Any:
        """With npm's `${NAME}` replaced, and a placeholder where that would be a secret."""

        def replacement(found: re.Match[str]) -> str:
            self._referred.append(name := found[1])
            if name not in self._environ:
                return "" if found[2] else found[0]
            return PLACEHOLDER if is_credential(name, self._environ[name]) else self._environ[name]

        if isinstance(value, list):
            return list(map(self._expanded, value))
        return NPM_REFERENCE.sub(replacement, value)

    def cargo(self) -> None:
        for name, value in self._variables("CARGO_REGISTRIES_").items():
            self._env |= _filled({name: name.endswith("_INDEX") and self._urls(value)})
        home = self._environ.get("CARGO_HOME") or f"{self._caller.home}/.cargo"
        settings = self._parsed("cargo", f"{home}/config.toml", parse_toml)
        settings = self._parsed("cargo", f"{home}/config", parse_toml) or settings
        kept: dict[str, dict[str, Any]] = {"source": {}, "registries": {}}
        for table, key in (("source", "registry"), ("registries", "index")):
            for name, entry in _of(dict, settings.get(table)).items():
                if url := self._urls(_of(dict, entry).get(key)):
                    kept[table][name] = {key: url}
        self._cargo_logins(home, settings)
        usable = [*kept["source"], *kept["registries"]]
        for name, entry in _of(dict, settings.get("source")).items():
            if (other := _of(dict, entry).get("replace-with")) in usable:
                kept["source"].setdefault(name, {})["replace-with"] = other
        if usable:
            ca_file = self._ca_file(_of(dict, settings.get("http")).get("cainfo"))
            kept["http"] = _filled({"cainfo": ca_file})
            # Cargo looks in every directory above the project.
            self._files["/.cargo/config.toml"] = _as_toml(_filled(kept))

    def _cargo_logins(self, home: str, settings: dict[str, Any]) -> None:
        registries = _of(dict, settings.get("registries"))
        for name in ("credentials.toml", "credentials"):
            stored = self._parsed("cargo", f"{home}/{name}", parse_toml).get("registries")
            registries = _merged(_of(dict, stored), registries)
        by_start = {
            "CARGO_REGISTRIES_" + name.upper().replace("-", "_"): _of(dict, entry)
            for name, entry in registries.items()
        }
        starts = [name.removesuffix("_TOKEN") for name in self._variables("CARGO_REGISTRIES_")]
        for start in dict.fromkeys([*by_start, *starts]):
            url, token = (
                self._environ.get(f"{start}_{key.upper()}") or by_start.get(start, {}).get(key)
                for key in ("index", "token")
            )
            # An index in git may lie with anyone, and cargo sends it no token.
            if isinstance(url, str) and isinstance(token, str) and url.startswith("sparse+"):
                self._logins.add("cargo", url, token, token.removeprefix("Bearer "))
                if self._uses_logins:
                    self._env[start + "_TOKEN"] = STAND_IN
                    self._env[start + "_CREDENTIAL_PROVIDER"] = "cargo:token"

    def go(self) -> None:
        path = self._environ.get("GOENV") or f"{self._configuration}/go/env"
        variables = {k: v for k, v in self._environ.items() if _GO_VARIABLE.fullmatch(k)}
        settings = _filled(self._parsed("go", path, _go_settings)) | _filled(variables)
        self._env |= _filled({"GOPROXY": self._go_proxies(settings.pop("GOPROXY", ""))})
        self._env |= self._harmless("go", settings)

    def _go_proxies(self, value: str) -> str:
        """Each entry keeps the separator after it, which says when Go tries the next."""
        entries = re.findall(r"\s*([^,|\s]+)\s*([,|]?)", value)
        if any("@" in entry and "://" not in entry for entry, _ in entries):
            entries = [("?", "")]  # The separator may be part of a password.
        kept = ""
        for entry, separator in entries:
            if entry not in ("direct", "off"):
                entry = self._urls(entry if ":/" in entry else "https://" + entry)
            if is_stand_in(entry):
                return kept + "off"
            kept += entry and entry + separator
        return kept.rstrip(",|")

    def git(self) -> None:
        """Its files are `gitconfig`'s business."""
        variables = self._variables("GIT_")
        count = 0
        for name in [name for name in variables if name.startswith("GIT_CONFIG_KEY_")]:
            key, value = variables.pop(name), variables.pop(name.replace("KEY", "VALUE"), "")
            limit, number = variables.get("GIT_CONFIG_COUNT", ""), name.rpartition("_")[2]
            is_used = limit.isdecimal() and number.isdecimal() and int(number) < int(limit)
            if is_used and self._harmless("git", {key: value}):
                self._env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
                self._env["GIT_CONFIG_COUNT"] = str(count := count + 1)
        self._env |= self._harmless("git", variables)


def _of(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()


def _filled(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}


def _stand_in(*values: str) -> str | None:
    """The first one among these addresses, without an index's name."""
    return next(filter(is_stand_in, re.findall(r"https?://\S+", " ".join(values))), None)


def _uv_urls(table: dict[str, Any]) -> list[str]:
    """Of the indexes in which uv looks for any package."""
    indexes = [index["url"] for index in table.get("index", ()) if not index.get("explicit")]
    return [table.get("index-url", ""), *table.get("extra-index-url", ()), *indexes]


def _merged(first: Any, second: Any) -> Any:
    """As uv does it: the first wins, but lists are joined."""
    if isinstance(first, dict) and isinstance(second, dict):
        return second | {key: _merged(value, second.get(key)) for key, value in first.items()}
    return first + second if isinstance(first, list) and isinstance(second, list) else first


def _lines(settings: dict[str, str]) -> str:
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


def _as_toml(settings: dict[str, Any]) -> str:
    import tomli_w

    return tomli_w.dumps(settings)


def _text_lines(data: bytes) -> list[str]:
    return text.decode(data, keep_bytes=True).splitlines()


def _pip_settings(data: bytes) -> dict[str, str]:
    parser = configparser.RawConfigParser()
    parser.read_file(_text_lines(data), source="pip.conf")
    settings: dict[str, str] = {}
    for section in ("global", "install"):
        with suppress(configparser.NoSectionError):
            settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return settings


def _yarn_registries(data: bytes) -> dict[str, str]:
    return dict(_YARN_REGISTRY.findall("\n".join(_text_lines(data))))


def _go_settings(data: bytes) -> dict[str, str]:
    pairs = (line.strip().partition("=") for line in _text_lines(data))
    return {key: value for key, _, value in pairs if key[:1].isupper()}


def _npm_settings(data: bytes) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for line in map(str.strip, _text_lines(data)):
        if line.startswith("["):
            break  # What follows is in a section, where npm does not look.
        if line.startswith(("#", ";")):
            continue
        key, has_value, value = map(_npm_plain, line.partition("="))
        if key.endswith("[]"):
            settings.setdefault(key, []).append(value)
        elif key:
            settings[key] = value if has_value else "true"
    return settings


def _npm_plain(word: str) -> str:
    word = word.strip()
    if len(word) > 1 and word[0] == word[-1] and word[0] in "\"'":
        return word[1:-1]
    return re.sub(r"\\([;#])", r"\1", re.split(r"(?<!\\)[;#]", word)[0]).strip()


def _npm_quoted(value: str) -> str:
    return re.sub("([;#])", r"\\\1", value)
