"""The settings of Go."""

import re

from .indexes import is_stand_in
from .reading import Tools, filled, text_lines

_GO_VARIABLE = re.compile(r"GO(?!OGLE|PASS)[A-Z0-9]+|CGO_\w+")


def go(tools: Tools) -> None:
    path = tools.environ.get("GOENV") or f"{tools.configuration}/go/env"
    variables = {k: v for k, v in tools.environ.items() if _GO_VARIABLE.fullmatch(k)}
    settings = filled(tools.parsed("go", path, _go_settings)) | filled(variables)
    tools.env |= filled({"GOPROXY": _go_proxies(tools, settings.pop("GOPROXY", ""))})
    tools.env |= tools.harmless("go", settings)


def _go_proxies(tools: Tools, value: str) -> str:
    """Each entry keeps the separator after it, which says when Go tries the next."""
    entries = re.findall(r"\s*([^,|\s]+)\s*([,|]?)", value)
    if any("@" in entry and "://" not in entry for entry, _ in entries):
        entries = [("?", "")]  # The separator may be part of a password.
    kept = ""
    for entry, separator in entries:
        if entry not in ("direct", "off"):
            entry = tools.urls(entry if ":/" in entry else "https://" + entry)
        if is_stand_in(entry):
            return kept + "off"
        kept += entry and entry + separator
    return kept.rstrip(",|")


def _go_settings(data: bytes) -> dict[str, str]:
    pairs = (line.strip().partition("=") for line in text_lines(data))
    return {key: value for key, _, value in pairs if key[:1].isupper()}
