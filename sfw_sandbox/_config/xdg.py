"""Our directories in the user's home."""

from __future__ import annotations

import os

from .._sys import host
from .errors import SetupError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def directory(variable: str, default: str, environ: Mapping[str, str] = os.environ) -> str:
    base = environ.get(variable, "")
    if not os.path.isabs(base):
        home = os.environ.get("HOME", "")
        home = home if os.path.isabs(home) else host.account()[1]
        if not home:
            raise SetupError("this user has no home directory", f"set HOME or {variable}")
        base = os.path.join(home, default)
    return os.path.join(base, "sfw-sandbox")


def profiles() -> str:
    return directory("XDG_CONFIG_HOME", ".config") + "/profiles"


def data() -> str:
    return directory("XDG_DATA_HOME", ".local/share")


def images() -> str:
    return data() + "/images"


def caches() -> str:
    return directory("XDG_CACHE_HOME", ".cache") + "/homes"
