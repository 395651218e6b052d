"""`--forward` and `--publish`, as pure functions."""

import re
from collections.abc import Iterable

from .._config.errors import SandboxError
from .._config.types import Link
from .._wire import layout
from . import netrules

_HOST = r"(?:\[([^\]]+)\]|([^:\[\]]+))"
_NUMBER = r"([0-9]{1,5})"
_HIGHEST = 65535


def parse_forward(text: str) -> Link:
    match = re.fullmatch(rf"{_NUMBER}(?::{_HOST}:{_NUMBER})?", text.strip())
    try:
        if not match:
            raise ValueError
        host = netrules.normal_host(match[2] or match[3] or "localhost")
        return _inside(match[1]), host, _port(match[4] or match[1], 1)
    except ValueError:
        raise SandboxError(
            f"invalid --forward {text!r}: write PORT or PORT:HOST:PORT, such as 5432 or "
            "5432:db.example.com:5432"
        ) from None


def parse_publish(text: str) -> Link:
    match = re.fullmatch(rf"(?:(?:{_HOST}:)?{_NUMBER}:)?{_NUMBER}(?:/tcp)?", text.strip())
    try:
        if not match:
            raise ValueError
        named = match[1] or match[2] or "localhost"
        address = netrules.normal_host("127.0.0.1" if named == "localhost" else named)
        if not netrules.as_address(address):
            raise ValueError
        return _inside(match[4]), address, _port(match[3] or match[4], 0)
    except ValueError:
        raise SandboxError(
            f"invalid --publish {text!r}: write [[ADDRESS:]HOST_PORT:]PORT for a TCP port, such "
            "as 5173 or 8080:80"
        ) from None


def parse_all(
    forward: Iterable[object], publish: Iterable[object]
) -> tuple[list[Link], list[Link]]:
    forwarded = sorted({parse_forward(str(text)) for text in forward})
    published = list(dict.fromkeys(parse_publish(str(text)) for text in publish))
    taken = {port for port, _, _ in published}
    for port, _, _ in forwarded:
        if port in taken:
            raise SandboxError(f"port {port} inside cannot lead to two places; use another for one")
        taken.add(port)
    return forwarded, published


def _port(digits: str, least: int) -> int:
    if not least <= int(digits) <= _HIGHEST:
        raise ValueError
    return int(digits)


def _inside(digits: str) -> int:
    if int(digits) in layout.OWN_PORTS:
        raise SandboxError(f"port {digits} inside is the sandbox's own; use another")
    return _port(digits, 1)
