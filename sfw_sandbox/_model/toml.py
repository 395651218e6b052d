"""Reading TOML as people save it."""

import re
import sys
from typing import Any

from .text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Strings and comments, and then a key of so many parts that the parser would take seconds.
_TEXT = re.compile(
    r'"""(?:[^\\]|\\.)*?(?:"{3,5}|\Z)|"(?:[^"\\\n]|\\.)*"?'
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*",
    re.DOTALL,
)
_DEEP_KEY = re.compile(r"(?:\.[\w \t-]*){32}", re.ASCII)


def parse(data: bytes) -> dict[str, Any]:
    """Raises only ValueError, with the cause and the fix."""
    text = decode(data)
    if _DEEP_KEY.search(_TEXT.sub("", text)):
        raise ValueError("a key in it has more than 32 parts; shorten it")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML ({str(error)[:200]}); correct it") from None
