"""The logins that the user's own settings have for package indexes. None is stored or shown."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from .._config import text
from .._fs.tokens import is_token
from .._net import netrules
from .._net.secrets import fits_a_header
from .._runsc.plan import Swap

# For a tool that refuses to ask without a token of its own.
STAND_IN = "sfw-placeholder-login"
_UNUSUAL = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{10,}")
_MACRO = re.compile(r"(?ms)^\s*macdef\s.*?(?:^\s*$|\Z)")
_NETRC_WORD = re.compile(r'(?m)^\s*#.*|"((?:\\.|[^"\\])*)"|(\S+)')
_NPM_KEY = re.compile(r"(//.+?)/?:(_authToken|_auth|_password)", re.IGNORECASE)


class Logins:
    """`found` has each one's swap, with its header's value and then the secret parts of that.

    Where two fit a request equally well, the earlier one counts.
    """

    def __init__(self) -> None:
        self.found: list[tuple[Swap, Sequence[str]]] = []

    def add(self, tool: str, url: str, header: str, *secrets: str, is_scoped: bool = False) -> None:
        """Unless it `is_scoped` to the address's path, it serves the rest of that host too."""
        try:
            parts = urlsplit(url.removeprefix("sparse+"))
            host = netrules.normal_host(parts.hostname or "")
            place = netrules.authority(host, parts.port or 443)
            place = place if parts.port else place.removesuffix(":443")
        except ValueError:
            return
        if not (parts.scheme in ("http", "https") and all(secrets) and fits_a_header(header)):
            return
        is_for_any_port = tool == "netrc" and not parts.port
        for path in dict.fromkeys(
            [unquote(parts.path).rstrip("/") + "/", *["/"] * (not is_scoped)]
        ):
            swap = Swap(f"{tool} login", f"login-{len(self.found)}", [place], True, path)
            self.found.append((swap.replace(is_for_any_port=is_for_any_port), [header, *secrets]))

    def add_basic(self, tool: str, url: str, user: str, password: str, **scope: bool) -> None:
        encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
        # An ordinary word would be taken out of downloads, and so be given away.
        parts = [part for part in (user, password) if is_token(part)]
        parts += [password] if _UNUSUAL.fullmatch(password) else []
        if user or password:
            parts += [f"{user}:{password}"] if user and password else []
            self.add(tool, url, f"Basic {encoded}", encoded, *parts, **scope)

    def add_from_address(self, tool: str, url: str) -> None:
        parts = urlsplit(url)
        if parts.username or parts.password:
            self.add_basic(tool, url, unquote(parts.username or ""), unquote(parts.password or ""))

    def add_npm(self, settings: Mapping[str, Any]) -> None:
        """A login with no address before it is for the registry, as older tools have it."""
        registry = "//" + str(settings.get("registry", "")).partition("//")[2].rstrip("/")
        texts = {k.lower() if k[0] == "_" else k: v for k, v in settings.items() if k}
        for key, value in texts.items():
            found = _NPM_KEY.fullmatch(f"{registry}:{key}" if key[0] == "_" else key)
            if not found or not isinstance(value, str) or "${" in value:
                continue
            url, kind = "https:" + found[1], found[2].lower()
            user = texts.get(key.removesuffix("_password") + "username")
            with suppress(ValueError):
                if kind == "_authtoken":
                    self.add("npm", url, f"Bearer {value}", value, is_scoped=True)
                elif kind == "_auth":
                    user, _, password = _decoded(value).partition(":")
                    self.add_basic("npm", url, user, password, is_scoped=True)
                elif isinstance(user, str):
                    self.add_basic("npm", url, user, _decoded(value), is_scoped=True)

    def add_netrc(self, machines: Mapping[str, Mapping[str, str]]) -> None:
        for machine, entry in machines.items():
            user, password = entry.get("login", ""), entry.get("password", "")
            self.add_basic("netrc", f"https://{machine}", user, password)


def _decoded(value: str) -> str:
    return os.fsdecode(base64.b64decode(value + "=="))  # npm does without the padding.


def read_netrc(data: bytes) -> dict[str, dict[str, str]]:
    """As curl and Go read it. Python's own keeps the last entry, and fails on an unknown word."""
    content = _MACRO.sub("", "\n".join(text.decode(data, keep_bytes=True).splitlines()))
    words = (
        found[2] or re.sub(r"\\(.)", r"\1", found[1])
        for found in _NETRC_WORD.finditer(content)
        if found.lastindex
    )
    machines: dict[str, dict[str, str]] = {}
    entry: dict[str, str] = {}
    for word in words:
        if word in ("machine", "default"):
            entry = {}
        if word == "machine":
            machines.setdefault(next(words, ""), entry)
        elif word != "default":
            entry[word] = next(words, "")
    return machines
