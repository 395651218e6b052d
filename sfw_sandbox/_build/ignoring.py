""".dockerignore. Unlike git's patterns, each starts at the top, and an exception can bring back
a file in an ignored directory. The last pattern that matches a path or a directory above decides.
"""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from .._config.errors import SandboxError
from . import wildcards
from .dockerfile import checked_text, lines_of, located

MOST_PATTERNS = 2000
MOST_TEXT = 64 << 10
_ANY_DEPTH = "**"
# Each pair is a rule's number and a part's. A test also has that part.
_Pending = frozenset[tuple[int, int]]
_Test = tuple[re.Pattern[str], int, int]


class _Rule(NamedTuple):
    """A part is None for any number of directories. The last never is."""

    parts: list[re.Pattern[str] | None]
    is_exception: bool


class Standing(NamedTuple):
    """Where the rules stand at one path.

    decided_by: the last rule that has matched, or -1.
    pending: each later rule that may yet match below, with the part that it has come to.
    """

    decided_by: int
    pending: _Pending


class IgnoreRules:
    def __init__(self, data: bytes = b"", name: str = ".dockerignore") -> None:
        self._rules: list[_Rule] = []
        size = 0
        for number, line in enumerate(lines_of(data, name), 1):
            if line.startswith("#") or not line.strip():
                continue
            with located(f"{name}:{number}"):
                for rule in _rules_of(checked_text(line.strip())):
                    self._rules.append(rule)
                    size += len(line)
                    if len(self._rules) > MOST_PATTERNS or size > MOST_TEXT:
                        raise SandboxError(
                            f"there are over {MOST_PATTERNS} patterns, or {MOST_TEXT >> 10} KiB "
                            "of them; ignore whole directories"
                        )
        self._choices = functools.lru_cache(64)(self._choices_in)
        self.top = Standing(-1, frozenset((number, 0) for number in range(len(self._rules))))

    def below(self, directory: Standing, name: str) -> Standing:
        at_any_depth, tests = self._choices(directory.pending)
        if not (matches := [(number, at) for part, number, at in tests if part.match(name)]):
            return Standing(directory.decided_by, at_any_depth)
        decided_by, pending = directory.decided_by, set(at_any_depth)
        for number, at in matches:
            if at + 1 < len(self._rules[number].parts):
                pending.add((number, at + 1))
            else:
                decided_by = max(decided_by, number)
        return Standing(decided_by, frozenset(pair for pair in pending if pair[0] > decided_by))

    def _choices_in(self, pending: _Pending) -> tuple[_Pending, list[_Test]]:
        """What stays pending below any name in a directory, and what each name is tried against."""
        at_any_depth, tests = set(), []
        for number, at in pending:
            while (part := self._rules[number].parts[at]) is None:
                at_any_depth.add((number, at))
                at += 1
            tests.append((part, number, at))
        return frozenset(at_any_depth), tests

    def ignores(self, standing: Standing) -> bool:
        return standing.decided_by >= 0 and not self._rules[standing.decided_by].is_exception

    def ignores_all_below(self, standing: Standing) -> bool:
        return self.ignores(standing) and not any(
            self._rules[number].is_exception for number, _ in standing.pending
        )


def _rules_of(line: str) -> Iterable[_Rule]:
    is_exception, text = line.startswith("!"), line.removeprefix("!").strip()
    if not text:
        raise SandboxError("a ! has no pattern after it; add one, or remove the line")
    tokens = wildcards.tokens_of(posixpath.normpath(text).lstrip("/"))
    # Docker reads **.log, unlike a**.log or **.lo?, as any path that ends so.
    if tokens[:2] == ["*", "*"] and "/" not in tokens[2:3] and all(map(_is_plain, tokens[2:])):
        tokens[2:2] = ["/", "*"]
    for names in _spellings(tokens):
        parts = [None if name == [_ANY_DEPTH] else wildcards.for_name(name) for name in names]
        yield _Rule(parts, is_exception)


def _is_plain(token: str) -> bool:
    return token[0] not in "*?[\\"


def _spellings(tokens: list[str]) -> Iterable[list[list[str]]]:
    """The pattern as lists of names. Within a name, a**b stands for both ab and a*/**/b."""
    unfinished: list[tuple[list[list[str]], int]] = [([[]], 0)]
    while unfinished:
        names, at = unfinished.pop()
        while at < len(tokens):
            if tokens[at : at + 2] != ["*", "*"]:
                if tokens[at] == "/":
                    names.append([])
                else:
                    names[-1].append(tokens[at])
                at += 1
                continue
            at += 3 if tokens[at + 2 : at + 3] == ["/"] else 2
            if at == len(tokens):
                names[-1].append("*")
            elif names[-1]:
                unfinished.append(([*names[:-1], [*names[-1], "*"], [_ANY_DEPTH], []], at))
            elif names[-2:-1] != [[_ANY_DEPTH]]:
                names[-1:] = [[_ANY_DEPTH], []]
        yield names
