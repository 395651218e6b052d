"""Names of images, which are read and completed as Docker does."""

from __future__ import annotations

import re

from .._config.errors import SandboxError
from .._config.value import Value
from .bounds import quoted

HUB = "docker.io"
HUB_INDEX = "index." + HUB
HUB_REGISTRY = "registry-1." + HUB
_OFFICIAL = "library/"

_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_HOST = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-fA-F:]+\])(?::[0-9]{{1,5}})?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_TAG = r"[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}"
_HEX = frozenset("0123456789abcdef")
_LONGEST = 255


class Reference(Value):
    """It has a tag or a digest, never both."""

    host: str
    path: str
    tag: str = ""
    digest: str = ""

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def _version(self) -> str:
        return f"@{self.digest}" if self.digest else f":{self.tag}"

    @property
    def full(self) -> str:
        return self.repository + self._version

    def __str__(self) -> str:
        """The shortest spelling that keeps the tag."""
        path = self.path.removeprefix(_OFFICIAL) if self.path.count("/") == 1 else self.path
        is_implied = self.host == HUB and not _starts_with_host(path)
        return path + self._version if is_implied else self.full


def is_digest(text: object) -> bool:
    return isinstance(text, str) and len(text) == 71 and text[:7] == "sha256:" and _is_hex(text[7:])


def _is_hex(text: str) -> bool:
    return _HEX.issuperset(text)


def id_prefix(text: str) -> str | None:
    """The hex digits, if this may be an image's id or the start of one."""
    digits = text.removeprefix("sha256:")
    return digits if 12 <= len(digits) <= 64 and _is_hex(digits) else None


def is_only_id(text: str) -> bool:
    """A shorter run of bare hex digits may be a name too."""
    return bool(id_prefix(text)) and (len(text) == 64 or text.startswith("sha256:"))


def _starts_with_host(name: str) -> bool:
    first, slash, _ = name.partition("/")
    return bool(slash) and (first == "localhost" or bool(re.search("[.:A-Z]", first)))


def parse(text: str) -> Reference:
    def invalid(fix: str) -> SandboxError:
        # Someone may have written a login in it, as in a URL.
        shown = text if "@sha" in text or "@" not in text else "...@" + text.rpartition("@")[2]
        return SandboxError(f"invalid image name '{quoted(shown)}'; {fix}")

    if is_only_id(text):
        raise invalid("that is an id, so give a name such as python:3.13")
    name, at, digest = text.partition("@")
    if at and not is_digest(digest):
        raise invalid("after the @, write sha256: and 64 hex digits")
    tag = "latest"
    if ":" in name.rpartition("/")[2]:
        name, _, tag = name.rpartition(":")
    if len(name) > _LONGEST:
        raise invalid(f"use at most {_LONGEST} characters")
    host, path = name.split("/", 1) if _starts_with_host(name) else (HUB, name)
    if "://" in name:
        raise invalid("leave out the scheme, as in example.com/team/app:1.0")
    if path != path.lower():
        raise invalid("write it in lower case, apart from the tag")
    is_valid = (host == HUB or re.fullmatch(_HOST, host)) and re.fullmatch(_TAG, tag)
    if not (is_valid and re.fullmatch(f"{_PART}(?:/{_PART})*", path)):
        raise invalid("write it as python:3.13 or example.com/team/app:1.0")
    host = HUB if host.lower() == HUB_INDEX else host.lower()
    if host == HUB and "/" not in path:
        path = _OFFICIAL + path
    return Reference(host, path, "" if digest else tag, digest)


def parse_tag(text: str) -> Reference:
    """A name to give to an image."""
    reference = parse(text)
    if reference.digest:
        raise SandboxError(f"only a registry gives a name such as {reference}; use NAME:TAG")
    return reference
