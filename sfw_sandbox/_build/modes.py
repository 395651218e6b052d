"""The value of --chmod: octal, or symbolic as in chmod(1)."""

from __future__ import annotations

import re
import stat

from .._config.errors import SandboxError
from .dockerfile import quoted

_CLAUSE = r"[ugoa]*(?:[-+=](?:[ugo]|[rwxXst]*))+"
_VALID = re.compile(rf"0*[0-7]{{1,4}}|{_CLAUSE}(?:,{_CLAUSE})*")
_LONGEST = 100
_WHO = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": 0o7777}
_WHAT = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}


def checked(text: str) -> str:
    if text and (len(text) > _LONGEST or not _VALID.fullmatch(text)):
        raise SandboxError(f"invalid --chmod={quoted(text)}: write a mode such as 755 or u+x")
    return text


def changed(mode: int, text: str) -> int:
    """A file's whole `mode` after a change that was `checked`."""
    if text.isdigit():
        return stat.S_IFMT(mode) | int(text, 8)
    for clause in text.split(","):
        who, *actions = re.split(r"(?=[-+=])", clause)
        mask = _WHO["a"] if "a" in who or not who else sum(_WHO[letter] for letter in set(who))
        for action in actions:
            bits = _bits(mode, action[1:]) & mask
            kept = mode & ~mask if action[0] == "=" else mode
            mode = kept & ~bits if action[0] == "-" else kept | bits
    return mode


def _bits(mode: int, letters: str) -> int:
    if letters in ("u", "g", "o"):
        return (mode >> 3 * "ogu".index(letters) & 7) * 0o111
    is_searchable = stat.S_ISDIR(mode) or mode & 0o111
    return sum(_WHAT[letter] for letter in set(letters.replace("X", "x" if is_searchable else "")))
