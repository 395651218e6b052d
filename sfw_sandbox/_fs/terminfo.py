"""The description of the caller's terminal, for a sandbox whose system may lack it."""

from __future__ import annotations

import os

from .._config.caller import Caller

_MAGIC = (b"\x1a\x01", b"\x1e\x02")
_LARGEST = 32768
_SYSTEMS = ("/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo")


def description(caller: Caller, *, searches_system: bool) -> tuple[str, bytes] | None:
    """Its path within a terminfo directory, and its content. The search is that of ncurses."""
    environ, name = caller.environ, caller.environ.get("TERM", "")
    directories = [environ.get("TERMINFO", ""), caller.home + "/.terminfo"]
    directories += environ.get("TERMINFO_DIRS", "").split(":")
    directories += _SYSTEMS if searches_system else ()
    for directory in filter(os.path.isabs, directories) if name[:1].isalnum() else ():
        for initial in (name[0], f"{ord(name[0]):x}") if "/" not in name else ():
            path = f"{directory}/{initial}/{name}"
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    content = file.read(_LARGEST)
                if content.startswith(_MAGIC):
                    return f"{name[0]}/{name}", content
    return None
