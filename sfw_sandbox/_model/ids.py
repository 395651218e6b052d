"""The names of runs, sandboxes, change sets, profiles and caches."""

import re

from .errors import SandboxError

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


def is_valid_id(text: object) -> bool:
    return isinstance(text, str) and bool(_ID.fullmatch(text))


def check_id(text: str, what: str = "id") -> str:
    if not is_valid_id(text):
        raise SandboxError(
            f"invalid {what} {text!r}: use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return text
