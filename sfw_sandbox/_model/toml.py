"""Reading TOML as people save it."""

import sys
from typing import Any

from .text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def parse(data: bytes) -> dict[str, Any]:
    """Raises only ValueError, with the cause and the fix."""
    text = decode(data)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML ({str(error)[:200]}); correct it") from None
