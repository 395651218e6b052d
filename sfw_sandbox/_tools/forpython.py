"""The settings of pip and uv."""

import configparser
import os
import re
from contextlib import suppress
from typing import Any

from .._config.text import parse_toml
from .indexes import is_stand_in
from .reading import Tools, as_lines, as_toml, filled, merged, of, text_lines

_PIP_URLS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
_UV_URLS = ("UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX")
_UV_FILE = "/etc/uv/uv.toml"
_UV_LOGIN = ("service", "username", "password", "token")


def pip(tools: Tools) -> None:
    own = [f"{tools.caller.home}/.pip/pip.conf", f"{tools.configuration}/pip/pip.conf"]
    chosen = tools.environ.get("PIP_CONFIG_FILE", "")
    settings: dict[str, str] = {}
    for path in ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", *own, chosen):
        settings |= tools.parsed("pip", path, _pip_settings) if chosen != os.devnull else {}
    kept = {}
    for key, variable in zip(("index-url", "extra-index-url"), _PIP_URLS, strict=True):
        kept[key] = tools.urls(settings.get(key))
        # An index that a variable overrides is not missed.
        if is_stand_in(kept[key]) and tools.environ.get(variable):
            del kept[key]
    variables = tools.url_variables(_PIP_URLS, "PIP_TRUSTED_HOST")
    if stand_in := _stand_in(*kept.values(), *variables.values()):
        # pip asks every index, and would take a private package's name from a public one.
        kept = {"index-url": stand_in}
        tools.env |= dict.fromkeys(variables, stand_in)
    if tools.indexes.passed:
        kept["trusted-host"] = tools.hosts(settings.get("trusted-host", ""))
        kept["cert"] = tools.ca_file(settings.get("cert"))
    if kept := filled(kept):
        tools.files["/etc/pip.conf"] = "[global]\n" + as_lines(kept)


def uv(tools: Tools) -> None:
    chosen = tools.environ.get("UV_CONFIG_FILE")
    systems = [*tools.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc"]
    own = [f"{directory}/uv/uv.toml" for directory in (tools.configuration, *systems)]
    files = [tools.parsed("uv", path, parse_toml) for path in ([chosen] if chosen else own)]
    kept = _uv_table(tools, merged(files[0], next(filter(None, files[1:]), {})))
    _uv_logins(tools, kept)
    variables = tools.url_variables(_UV_URLS, "UV_INSECURE_HOST")
    tables = [kept, kept.get("pip", {})]
    if stand_in := _stand_in(*variables.values(), *(u for t in tables for u in _uv_urls(t))):
        # uv goes on to the next index for a package that one does not have.
        tools.env |= dict.fromkeys(variables, stand_in)
        for table in tables:
            named = [index for index in table.get("index", ()) if index.get("explicit")]
            for key in ("index-url", "extra-index-url"):
                table.pop(key, None)
            table["index"] = [*named, {"url": stand_in, "default": True}]
    known = (*_UV_URLS, "UV_INSECURE_HOST", "UV_CONFIG_FILE")
    tools.env |= tools.harmless("uv", tools.variables("UV_", without=known))
    if kept:
        tools.files[_UV_FILE] = as_toml(kept)
        tools.env |= {"UV_CONFIG_FILE": _UV_FILE} if chosen else {}


def _uv_logins(tools: Tools, table: dict[str, Any]) -> None:
    """Only for the user's own indexes: a project could give that name to any address."""
    named = {index.get("name"): index["url"] for index in table.get("index", ())}
    words = " ".join(tools.environ.get(name, "") for name in _UV_URLS).split()
    named |= {name: url for name, _, url in (word.partition("=") for word in words) if url}
    for name, url in named.items():
        start = "UV_INDEX_" + re.sub(r"\W", "_", str(name)).upper()
        user, password = (tools.environ.get(start + end, "") for end in ("_USERNAME", "_PASSWORD"))
        if user or password:
            tools.logins.add_basic("uv", url, user, password)
    data = tools.environ.get("XDG_DATA_HOME") or f"{tools.caller.home}/.local/share"
    store = f"{data}/uv/credentials/credentials.toml" if tools.indexes.is_online else ""
    for entry in of(list, tools.parsed("uv", store, parse_toml).get("credential")):
        url, user, password, token = (str(of(dict, entry).get(key, "")) for key in _UV_LOGIN)
        if token:
            tools.logins.add("uv", url, f"Bearer {token}", token)
        else:
            tools.logins.add_basic("uv", url, user, password)
    for index in table.get("index", ()) if tools.uses_logins else ():
        index.pop("authenticate", None)  # Or uv would look for a login inside.


def _uv_table(tools: Tools, table: object) -> dict[str, Any]:
    settings, indexes = dict(of(dict, table)), []
    for index in (dict(of(dict, entry)) for entry in of(list, settings.pop("index", None))):
        if url := tools.urls(index.pop("url", None)):
            indexes.append({"url": url, **tools.harmless("uv", index)})
    kept: dict[str, Any] = {
        "index": indexes,
        "index-url": tools.urls(settings.pop("index-url", None)),
    }
    for key in ("extra-index-url", "find-links"):
        kept[key] = list(filter(None, map(tools.urls, of(list, settings.pop(key, None)))))
    if "pip" in settings:
        kept["pip"] = _uv_table(tools, settings.pop("pip"))
    insecure = of(list, settings.pop("allow-insecure-host", None))
    kept["allow-insecure-host"] = tools.indexes.hosts(list(map(str, insecure)))
    return filled(kept) | tools.harmless("uv", settings)


def _stand_in(*values: str) -> str | None:
    """The first one among these addresses, without an index's name."""
    return next(filter(is_stand_in, re.findall(r"https?://\S+", " ".join(values))), None)


def _uv_urls(table: dict[str, Any]) -> list[str]:
    """Of the indexes in which uv looks for any package."""
    indexes = [index["url"] for index in table.get("index", ()) if not index.get("explicit")]
    return [table.get("index-url", ""), *table.get("extra-index-url", ()), *indexes]


def _pip_settings(data: bytes) -> dict[str, str]:
    parser = configparser.RawConfigParser()
    parser.read_file(text_lines(data), source="pip.conf")
    settings: dict[str, str] = {}
    for section in ("global", "install"):
        with suppress(configparser.NoSectionError):
            settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return settings
