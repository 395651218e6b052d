"""The settings of npm, pnpm, Yarn and bun."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._config.text import parse_toml
from .._fs import toolkeys
from .._fs.credentials import PLACEHOLDER, is_credential
from .._wire import layout
from .reading import Tools, as_lines, as_toml, filled, of, text_lines

_NPMRC = layout.PRIVATE + "/npmrc"
_NPM_REGISTRY = re.compile(r"(@[\w.-]+:)?registry")
_YARN_REGISTRY = re.compile(r'(?m)^"?((?:@[\w.-]+:)?registry)"?[ \t]+"?([^"\s]+)')
NPM_REFERENCE = re.compile(r"(?<!\\)\$\{([^${}?\s]{1,200})(\??)\}")


def npm(tools: Tools) -> None:
    variables = tools.variables("NPM_CONFIG_")
    keys = {name: toolkeys.npm_key(name) for name in variables}
    named = {keys[name]: value for name, value in variables.items()}
    node = shutil.which("node", path=tools.environ.get("PATH", "")) or "/usr/bin/node"
    prefix = named.get("prefix") or os.path.dirname(os.path.dirname(os.path.realpath(node)))
    shared = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", f"{prefix}/etc/npmrc"]
    own = named.get("userconfig") or f"{tools.caller.home}/.npmrc"
    settings: dict[str, Any] = {}
    for path in dict.fromkeys((*shared, named.get("globalconfig", ""), own)):
        settings |= tools.parsed("npm", path, _npm_settings)
    if tools.indexes.is_online:
        _npm_registries(tools, settings, named)
    kept = _npm_table(tools, settings)
    passed = _npm_table(tools, named)
    tools.env |= {name: passed[key] for name, key in keys.items() if key in passed}
    if kept:
        tools.files[_NPMRC] = "".join(
            f"{key} = {_npm_quoted(item)}\n"
            for key, value in kept.items()
            for item in (value if isinstance(value, list) else [value])
        )
        tools.env["npm_config_globalconfig"] = _NPMRC


def _npm_registries(tools: Tools, settings: dict[str, Any], variables: dict[str, str]) -> None:
    """bun, Yarn 1 and pnpm read only the home's file. pnpm has two more of its own."""
    for name in ("rc", "auth.ini"):
        settings = (
            tools.parsed("npm", f"{tools.configuration}/pnpm/{name}", _npm_settings) | settings
        )
    everything = settings | variables
    revealed = {_revealed(tools, key): _revealed(tools, value) for key, value in everything.items()}
    for key in filter(_NPM_REGISTRY.fullmatch, revealed):
        with suppress(ValueError):
            tools.logins.add_from_address("npm", revealed[key])
    tools.logins.add_npm(revealed)
    wanted = {k: v for k, v in everything.items() if _NPM_REGISTRY.fullmatch(k) or k == "cafile"}
    if (kept := _npm_table(tools, wanted)).keys() - {"cafile"}:
        tools.home_files[".npmrc"] = as_lines({k: _npm_quoted(v) for k, v in kept.items()})


def _revealed(tools: Tools, value: Any) -> Any:
    """For a login, with npm's `${NAME}` replaced even where that is a secret."""
    if not isinstance(value, str):
        return value
    return NPM_REFERENCE.sub(lambda found: tools.environ.get(found[1], found[0]), value)


def _npm_table(tools: Tools, table: Mapping[str, Any]) -> dict[str, Any]:
    settings = {_expanded(tools, key): _expanded(tools, value) for key, value in table.items()}
    registries = list(filter(_NPM_REGISTRY.fullmatch, settings))
    kept = {key: tools.urls(settings.pop(key)) for key in registries}
    kept["cafile"] = tools.ca_file(settings.pop("cafile", None))
    return filled(kept) | tools.harmless("npm", settings)


def _expanded(tools: Tools, value: Any) -> Any:
    """With npm's `${NAME}` replaced, and a placeholder where that would be a secret."""

    def replacement(found: re.Match[str]) -> str:
        tools.referred.append(name := found[1])
        if name not in tools.environ:
            return "" if found[2] else found[0]
        return PLACEHOLDER if is_credential(name, tools.environ[name]) else tools.environ[name]

    if isinstance(value, list):
        return [_expanded(tools, item) for item in value]
    return NPM_REFERENCE.sub(replacement, value)


def yarn(tools: Tools) -> None:
    found = tools.parsed("npm", f"{tools.caller.home}/.yarnrc", _yarn_registries)
    if kept := filled({key: tools.urls(value) for key, value in found.items()}):
        tools.home_files[".yarnrc"] = "".join(f'"{key}" "{url}"\n' for key, url in kept.items())


def bun(tools: Tools) -> None:
    files = [f"{place}/.bunfig.toml" for place in (tools.configuration, tools.caller.home)]
    settings = next(filter(None, (tools.parsed("npm", path, parse_toml) for path in files)), {})
    install = of(dict, settings.get("install"))
    scopes = {k: _bun_registry(tools, v) for k, v in of(dict, install.get("scopes")).items()}
    registry = _bun_registry(tools, install.get("registry"))
    if kept := filled({"registry": registry, "scopes": filled(scopes)}):
        tools.home_files[".bunfig.toml"] = as_toml({"install": kept})


def _bun_registry(tools: Tools, entry: object) -> str:
    """It is an address, or a table in which `$NAME` stands for a variable."""
    table = entry if isinstance(entry, dict) else {"url": entry}
    url, token, user, password = (
        tools.environ.get(text[1:], "") if text.startswith("$") else text
        for text in (of(str, table.get(key)) for key in ("url", "token", "username", "password"))
    )
    if token:
        tools.logins.add("bun", url, f"Bearer {token}", token)
    elif password:
        tools.logins.add_basic("bun", url, user, password)
    return tools.urls(url)


def _yarn_registries(data: bytes) -> dict[str, str]:
    return dict(_YARN_REGISTRY.findall("\n".join(text_lines(data))))


def _npm_settings(data: bytes) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for line in map(str.strip, text_lines(data)):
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
