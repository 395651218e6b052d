"""Quotes, escapes and variables in the words of a Dockerfile."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._config.errors import SandboxError, printable, shortened
from . import wildcards

LONGEST_WORD = 1 << 20
# For all the words of one file, in characters made or compared.
MOST_WORK = 64 << 20
DEEPEST = 32
# Compiling one character of a pattern takes about as long as comparing this many.
COST_OF_COMPILING = 1024

_PLAIN = re.compile(r"""[^$'"\\`}/]+""")
_NAME = re.compile(r"\d+|[-@*#?$!]|\w*")
_MODIFIER = re.compile(r"}|:?[-+?]|##?|%%?|//?")
_PATTERN_TOKEN = re.compile(r"\\.|.", re.DOTALL)


class Expander:
    """It serves one file, whose `escape` is a backslash or a backtick."""

    def __init__(self, escape: str = "\\") -> None:
        self._escape = escape
        self._left = MOST_WORK

    def word(self, text: str, variables: Mapping[str, str]) -> str:
        return _Scanner(text, variables, self, self._escape, "'\"").until("")

    def document(self, text: str, variables: Mapping[str, str]) -> str:
        """The body of a here-document, in which quotes are text."""
        return _Scanner(text, variables, self, "\\", "").until("")

    def check(self, text: str) -> None:
        """Refuse only what no values of the variables could put right."""
        self.word(text, dict.fromkeys(_NAME.findall(text), "x"))

    def charge(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise SandboxError(
                f"the file expands to over {MOST_WORK >> 20} MiB; use fewer variables and patterns"
            )


class _Scanner:
    def __init__(
        self, text: str, variables: Mapping[str, str], owner: Expander, escape: str, quotes: str
    ) -> None:
        self._text, self._variables, self._charge = text, variables, owner.charge
        self._escape, self._quotes = escape, quotes
        self._at = self._depth = 0

    def _take(self) -> str:
        self._at += 1
        return self._text[self._at - 1 : self._at]

    def _match(self, expression: re.Pattern[str]) -> str:
        found = expression.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

    def until(self, stop: str, *, keeps_escapes: bool = False) -> str:
        """The text up to `stop`, or with "" to the end."""
        parts, size = [], 0
        while (part := self._match(_PLAIN) or self._take()) != stop:
            if not part:
                raise SandboxError(f"a closing {stop} is missing; add it, or escape what opens it")
            if part == "$":
                part = self._variable()
            elif part == self._escape:
                part = self._escaped(stop == '"', keeps_escapes)
            elif part == '"' and part in self._quotes:
                part = self.until('"', keeps_escapes=keeps_escapes)
            elif part == "'" and part in self._quotes and stop != '"':
                part = self._literal()
            parts.append(part)
            _check_size(size := size + len(part))
        self._charge(size)
        return "".join(parts)

    def _escaped(self, is_quoted: bool, keeps_escapes: bool) -> str:
        if is_quoted and not self._text.startswith(('"', "$", self._escape), self._at):
            return self._escape
        return self._escape * keeps_escapes + self._take()

    def _literal(self) -> str:
        start, self._at = self._at, self._text.find("'", self._at) + 1
        if not self._at:
            raise SandboxError("a closing ' is missing; add it, or escape what opens it")
        return self._text[start : self._at - 1]

    def _variable(self) -> str:
        if not self._text.startswith("{", self._at):
            return self._variables.get(name, "") if (name := self._match(_NAME)) else "$"
        start, self._at = self._at, self._at + 1
        name, modifier = self._match(_NAME), self._match(_MODIFIER)
        if not (name and modifier):
            raise SandboxError(
                f"${printable(shortened(self._text[start : self._at + 2], 60))} is not a "
                "substitution that a Dockerfile has; write ${NAME}, ${NAME:-DEFAULT} or \\$"
            )
        if modifier == "}":
            return self._variables.get(name, "")
        self._depth += 1
        if self._depth > DEEPEST:
            raise SandboxError(f"variables are nested over {DEEPEST} deep; use more ARGs")
        result = self._modified(name, modifier)
        self._depth -= 1
        return result

    def _modified(self, name: str, modifier: str) -> str:
        value, sign = self._variables.get(name, ""), modifier[-1]
        if sign in "#%/":
            pattern = self.until("/" if sign == "/" else "}", keeps_escapes=True)
            self._charge((len(value) + COST_OF_COMPILING) * (len(pattern) + 1))
            pieces, is_doubled = _pieces(pattern, backwards=sign == "%"), len(modifier) == 2
            if sign == "/":
                return _replaced(value, pieces, self.until("}"), everywhere=is_doubled)
            step = -1 if sign == "%" else 1
            start = wildcards.with_stars(pieces, longest=is_doubled)
            return re.sub(r"(?s)\A" + start, "", value[::step], count=1)[::step]
        word = self.until("}")
        is_set = bool(value) if modifier[0] == ":" else name in self._variables
        if sign == "+":
            return word if is_set else ""
        if sign == "?" and not is_set:
            cause = printable(shortened(f"{name}: {word}" if word else f"{name} has no value", 200))
            raise SandboxError(f"{cause}; give it one with ARG and --build-arg")
        return value if is_set else word


def _check_size(size: int) -> None:
    if size > LONGEST_WORD:
        raise SandboxError(f"a word expands to over {LONGEST_WORD >> 20} MiB; put it in a file")


def _pieces(pattern: str, *, backwards: bool) -> list[str]:
    """What lies between its stars. Brackets are plain text here, as in Docker."""
    pieces = [""]
    for token in _PATTERN_TOKEN.findall(pattern)[:: -1 if backwards else 1]:
        if token == "*":
            pieces.append("")
        else:
            pieces[-1] += "." if token == "?" else re.escape(token[-1])
    return pieces


def _replaced(value: str, pieces: list[str], new: str, *, everywhere: bool) -> str:
    whole = re.compile(wildcards.with_stars(pieces, longest=True), re.DOTALL)
    if everywhere and len(pieces) == 1:
        _check_size(len(whole.sub("", value)) + len(whole.findall(value)) * len(new))
        return whole.sub(lambda _: new, value)
    # With a star, what fails from the first possible start fails from all, and one match is all.
    start = re.search(pieces[0], value, re.DOTALL)
    found = start and whole.match(value, start.start())
    return value[: found.start()] + new + value[found.end() :] if found else value
