"""Wildcards, as regular expressions that no pattern can make slow."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._config.errors import SandboxError

LONGEST_PATTERN = 1024
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^]\\])+]|.", re.DOTALL)
_MEMBER = re.compile(r"(\\.|[^-\\])(?:-(\\.|[^-\\]))?|(.)", re.DOTALL)


def has_wildcard(pattern: str) -> bool:
    return any(token[0] in "*?[" for token in tokens_of(pattern))


def tokens_of(pattern: str) -> list[str]:
    """Each is a character, an escaped one, or a class in brackets."""
    if len(pattern) > LONGEST_PATTERN:
        raise SandboxError(f"a pattern is over {LONGEST_PATTERN} characters long; shorten it")
    return _TOKEN.findall(pattern)


def for_name(tokens: Sequence[str]) -> re.Pattern[str]:
    """One part of a path, in the syntax of Go's `filepath.Match`."""
    pieces = [""]
    for token in tokens:
        if token == "*":
            pieces.append("")
        elif token in ("[", "\\"):
            raise SandboxError(f"a pattern has a {token} too many; write \\{token} for that sign")
        elif token[0] == "[":
            pieces[-1] += _class(token[1:-1])
        else:
            pieces[-1] += "." if token == "?" else re.escape(token[-1])
    return re.compile(with_stars(pieces, longest=True) + r"\Z", re.DOTALL)


def _class(body: str) -> str:
    negation, members = "^" * body.startswith("^"), ""
    for first, last, stray in _MEMBER.findall(body.removeprefix("^")):
        if stray or (last and last[-1] < first[-1]):
            members = ""
            break
        members += re.escape(first[-1]) + ("-" + re.escape(last[-1]) if last else "")
    if not members:
        raise SandboxError("a pattern has an invalid range; write it as in [a-z] or [^0-9]")
    return f"[{negation}{members}]"


def with_stars(pieces: Sequence[str], *, longest: bool) -> str:
    """An expression for `pieces`, each of a fixed length, with any text between them.

    The first place that fits an inner piece is never wrong, so no other is tried.
    """
    first, *rest = pieces
    if not rest:
        return first
    inner = (f"(?=(?P<p{n}>.*?{piece}))(?P=p{n})" for n, piece in enumerate(rest[:-1]) if piece)
    return first + "".join(inner) + (".*" if longest else ".*?") + rest[-1]
