"""Durations, sizes, counts and signal names as people write them. Parsers raise ValueError."""

from __future__ import annotations

from .._wire.signals import signal

MIB = 1024 * 1024

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\u00b5s": 10**3,
    "\u03bcs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_BYTES = {"b": 1} | {
    letter + suffix: 1024**power
    for power, letter in enumerate("kmg", start=1)
    for suffix in ("", "b", "ib")
}
_DIGITS = "0123456789"
_LONGEST = 200
SIGNAL_NAMES = ("TERM", "KILL", "INT", "HUP", "QUIT", "USR1", "USR2", "STOP", "CONT")


def _split_number(text: str) -> tuple[str, str]:
    rest = text.lstrip(_DIGITS + ".")
    return text[: len(text) - len(rest)], rest


def _scale(number: str, unit: int) -> int:
    """`number` times `unit`, rounded down, with no floating point on the way."""
    whole, _, fraction = number.partition(".")
    if "." in fraction or not whole + fraction or len(number) > _LONGEST:
        raise ValueError(number)
    scale: int = 10 ** len(fraction)
    return int(whole + fraction) * unit // scale


def parse_duration(text: str, *, bare_seconds: bool) -> float:
    """Seconds in a duration with the syntax of Go's `time.ParseDuration`."""
    text = text.strip()
    sign = -1 if text.startswith("-") else 1
    rest = text[1:] if text[:1] in ("+", "-") else text
    number, tail = _split_number(rest)
    if number.strip(".") and not tail and number != "0":
        if not bare_seconds:
            raise ValueError(f"it has no unit; write {number}s or {number}m")
        rest += "s"
    try:
        return sign * (0 if rest == "0" else _nanoseconds(rest)) / 1e9
    except (KeyError, ValueError):
        raise ValueError("it is not a duration; write one like 90s, 20m or 1h30m") from None


def _nanoseconds(rest: str) -> int:
    total = 0
    while True:
        number, rest = _split_number(rest)
        end = next((i for i, char in enumerate(rest) if char in _DIGITS + "."), len(rest))
        total += _scale(number, _NANOSECONDS[rest[:end]])
        rest = rest[end:]
        if not rest:
            return total


def parse_size(text: str, *, bare_unit: int) -> int:
    """Bytes in a size such as `512m` or `1.5GiB`; a bare number counts in `bare_unit`."""
    text = text.strip()
    number, suffix = _split_number(text.removeprefix("-"))
    try:
        size = _scale(number, _BYTES[suffix.strip().lower()] if suffix else bare_unit)
    except (KeyError, ValueError):
        raise ValueError("it is not a size; write one like 512m or 2g") from None
    return -size if text.startswith("-") else size


def parse_count(text: str) -> int:
    digits = text.strip().removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= _LONGEST):
        raise ValueError("it is not a whole number")
    return int(text)


def parse_signal(name: str | int) -> int:
    numbers = {known: int(getattr(signal, "SIG" + known)) for known in SIGNAL_NAMES}
    is_number = isinstance(name, int) and not isinstance(name, bool)
    text = str(int(name) if is_number else name).strip().upper().removeprefix("SIG")
    for known, number in numbers.items():
        if text in (known, str(number)):
            return number
    raise ValueError(f"it is not a supported signal; use one of {', '.join(SIGNAL_NAMES)}")


def format_duration(seconds: float) -> str:
    """A duration that `parse_duration` reads back."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.6f}".rstrip("0").rstrip(".") + "ms"
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    parts = [(str(hours), "h"), (str(minutes), "m"), (f"{rest:.6f}".rstrip("0").rstrip("."), "s")]
    return "".join(number + unit for number, unit in parts if number != "0") or "0s"


def format_size(size: int) -> str:
    for unit, name in ((1024**3, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} bytes"
