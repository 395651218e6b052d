"""The settings of cargo."""

from typing import Any

from .._config.text import parse_toml
from .logins import STAND_IN
from .reading import Tools, as_toml, filled, merged, of


def cargo(tools: Tools) -> None:
    for name, value in tools.variables("CARGO_REGISTRIES_").items():
        tools.env |= filled({name: name.endswith("_INDEX") and tools.urls(value)})
    home = tools.environ.get("CARGO_HOME") or f"{tools.caller.home}/.cargo"
    settings = tools.parsed("cargo", f"{home}/config.toml", parse_toml)
    settings = tools.parsed("cargo", f"{home}/config", parse_toml) or settings
    kept: dict[str, dict[str, Any]] = {"source": {}, "registries": {}}
    for table, key in (("source", "registry"), ("registries", "index")):
        for name, entry in of(dict, settings.get(table)).items():
            if url := tools.urls(of(dict, entry).get(key)):
                kept[table][name] = {key: url}
    _cargo_logins(tools, home, settings)
    usable = [*kept["source"], *kept["registries"]]
    for name, entry in of(dict, settings.get("source")).items():
        if (other := of(dict, entry).get("replace-with")) in usable:
            kept["source"].setdefault(name, {})["replace-with"] = other
    if usable:
        ca_file = tools.ca_file(of(dict, settings.get("http")).get("cainfo"))
        kept["http"] = filled({"cainfo": ca_file})
        # Cargo looks in every directory above the project.
        tools.files["/.cargo/config.toml"] = as_toml(filled(kept))


def _cargo_logins(tools: Tools, home: str, settings: dict[str, Any]) -> None:
    registries = of(dict, settings.get("registries"))
    for name in ("credentials.toml", "credentials"):
        stored = tools.parsed("cargo", f"{home}/{name}", parse_toml).get("registries")
        registries = merged(of(dict, stored), registries)
    by_start = {
        "CARGO_REGISTRIES_" + name.upper().replace("-", "_"): of(dict, entry)
        for name, entry in registries.items()
    }
    starts = [name.removesuffix("_TOKEN") for name in tools.variables("CARGO_REGISTRIES_")]
    for start in dict.fromkeys([*by_start, *starts]):
        url, token = (
            tools.environ.get(f"{start}_{key.upper()}") or by_start.get(start, {}).get(key)
            for key in ("index", "token")
        )
        # An index in git may lie with anyone, and cargo sends it no token.
        if isinstance(url, str) and isinstance(token, str) and url.startswith("sparse+"):
            tools.logins.add("cargo", url, token, token.removeprefix("Bearer "))
            if tools.uses_logins:
                tools.env[start + "_TOKEN"] = STAND_IN
                tools.env[start + "_CREDENTIAL_PROVIDER"] = "cargo:token"
