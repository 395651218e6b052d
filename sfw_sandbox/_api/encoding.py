"""Bytes in JSON, without damage."""

from __future__ import annotations

import base64
import json
import math
from typing import Any

from .._policy.result import Result

_DEEPEST = 200


def as_fields(name: str, data: bytes) -> dict[str, str]:
    """`name` holds the text. Where that is not exact, `name_b64` holds the bytes too."""
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {name: data.decode(errors="replace"), f"{name}_b64": base64.b64encode(data).decode()}


def with_output(result: Result) -> dict[str, Any]:
    return (
        result.to_dict() | as_fields("stdout", result.stdout) | as_fields("stderr", result.stderr)
    )


def parse_json(data: bytes | bytearray) -> Any:
    """Parse untrusted JSON into a value that can be written back. Raises only ValueError."""
    try:
        value = json.loads(data.decode(), parse_constant=_finite, parse_float=_finite)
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
