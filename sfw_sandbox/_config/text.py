"""Reading users' text, JSON and TOML as people save them."""

import json
import math
import re
import sys
from typing import Any

_DEEPEST = 200


def encoding_of(start: bytes) -> str:
    """UTF-8 unless a BOM says otherwise, and never a guess."""
    found = json.detect_encoding(start)
    return found if found in ("utf-16", "utf-32") else "utf-8-sig"


def decode(data: bytes, *, keep_bytes: bool = False) -> str:
    """Raises ValueError with the cause and fix.

    With `keep_bytes`, bytes that are not UTF-8 become surrogates, as in `os.fsdecode`.
    """
    encoding = encoding_of(data)
    try:
        return data.decode(
            encoding, "surrogateescape" if keep_bytes and "8" in encoding else "strict"
        )
    except UnicodeDecodeError as error:
        raise ValueError(
            f"it is not valid {error.encoding.upper()} at byte {error.start + 1}; save it as UTF-8"
        ) from None


def parse_json(data: str | bytes | bytearray) -> Any:
    """Parse untrusted JSON into a value that can be written back. Raises only ValueError."""
    text = data if isinstance(data, str) else data.decode()
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    level = [value]
    for _ in range(_DEEPEST):
        nested = [item for item in level if isinstance(item, dict | list)]
        level = [
            part for item in nested for part in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return value
    raise ValueError("it is nested too deeply")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


# Strings and comments, and then a key of so many parts that the parser would take seconds.
_TEXT = re.compile(
    r'"""(?:[^\\]|\\.)*?(?:"{3,5}|\Z)|"(?:[^"\\\n]|\\.)*"?'
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*",
    re.DOTALL,
)
_DEEP_KEY = re.compile(r"(?:\.[\w \t-]*){32}", re.ASCII)


def parse_toml(data: bytes) -> dict[str, Any]:
    """Raises only ValueError, with the cause and the fix."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text = decode(data)
    if _DEEP_KEY.search(_TEXT.sub("", text)):
        raise ValueError("a key in it has more than 32 parts; shorten it")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML ({str(error)[:200]}); correct it") from None
