"""What the readers of tools' settings have in common."""

import configparser
import os
from collections.abc import Callable, Mapping
from typing import Any

from .._config import text
from .._config.caller import Caller
from .._fs import toolkeys
from .._sys import host
from .indexes import Indexes
from .logins import Logins
from .toolsettings import ToolSettings

_LARGEST = 1 << 20


class Tools:
    """What is known of the user's tools so far. Each tool's reader adds to it."""

    def __init__(
        self,
        caller: Caller,
        indexes: Indexes,
        certificates: Callable[[str], str | None],
        logins: Logins,
        uses_logins: bool,
    ) -> None:
        self.caller = caller
        self.environ = caller.environ
        self.configuration = caller.config_home
        self.indexes = indexes
        self.urls = indexes.urls
        self._certificates = certificates
        self.logins, self.uses_logins = logins, uses_logins
        self.env: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.home_files: dict[str, str] = {}
        self._left_out: dict[str, list[str]] = {}
        self._read: list[str] = []
        self.referred: list[str] = []

    def settings(self) -> ToolSettings:
        left_out = {tool: list(dict.fromkeys(names)) for tool, names in self._left_out.items()}
        remarks, sources = self.indexes.remarks(), (self._read, self.referred)
        return ToolSettings(self.env, self.files, left_out, remarks, *sources, self.home_files)

    def parsed(
        self, tool: str, path: str, parse: Callable[[bytes], dict[str, Any]]
    ) -> dict[str, Any]:
        if not os.path.isabs(path):
            return {}
        self._read.append(path)
        try:
            if not self.caller.in_project(os.path.realpath(path)):
                return parse(os.fsencode(host.read_text(path, _LARGEST)))
        except (ValueError, configparser.Error):
            # The error could quote a secret.
            if self.indexes.is_online:
                self.indexes.remark(f"{path} is not valid, so it was left out; correct it")
        if os.path.exists(path):
            self._left_out.setdefault(tool, []).append(f"all in {path}")
        return {}

    def harmless(self, tool: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those that pass. The others are noted."""
        kept = {}
        for name, value in settings.items():
            if toolkeys.passes(tool, name, value):
                kept[name] = value
            elif not toolkeys.is_idle(tool, name):
                self._left_out.setdefault(tool, []).append(toolkeys.label(name))
        return kept

    def variables(self, start: str, *, without: tuple[str, ...] = ()) -> dict[str, str]:
        names = [name for name in sorted(self.environ) if name.upper().startswith(start)]
        return filled({name: self.environ[name] for name in names if name not in without})

    def ca_file(self, value: object) -> str:
        return (isinstance(value, str) and self._certificates(os.path.expanduser(value))) or ""

    def url_variables(self, names: tuple[str, ...], hosts: str) -> dict[str, str]:
        found = filled({name: self.urls(self.environ.get(name)) for name in names})
        self.env |= found | filled({hosts: self.hosts(self.environ.get(hosts, ""))})
        return found

    def hosts(self, value: str) -> str:
        return " ".join(self.indexes.hosts(value.split()))


def of(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()


def filled(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}


def merged(first: Any, second: Any) -> Any:
    """As uv does it: the first wins, but lists are joined."""
    if isinstance(first, dict) and isinstance(second, dict):
        return second | {key: merged(value, second.get(key)) for key, value in first.items()}
    return first + second if isinstance(first, list) and isinstance(second, list) else first


def as_lines(settings: dict[str, str]) -> str:
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


def as_toml(settings: dict[str, Any]) -> str:
    import tomli_w

    return tomli_w.dumps(settings)


def text_lines(data: bytes) -> list[str]:
    return text.decode(data, keep_bytes=True).splitlines()
