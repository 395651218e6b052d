"""Bytes in JSON, without damage."""

from __future__ import annotations

import base64
from typing import Any

from .._policy.result import Result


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
