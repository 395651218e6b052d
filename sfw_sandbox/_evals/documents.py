"""Reading a compose file's YAML, its variables and its files of variables.

Each scalar stays the text that was typed, so `NO` and `1.10` are not changed.
A mistake is a ValueError.
"""

from __future__ import annotations

import io
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import yaml
from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from .._config.text import decode

LARGEST = 1 << 20
# Aliases and variables can make much of little.
_MOST_VALUES, _MOST_TEXT, _DEEPEST = 50_000, 8 << 20, 32
_TOKEN = re.compile(r"\$\$|\$(\w+)|\$\{(\w*)(\}|:?[-+?]|)|\}", re.ASCII)
_STANDARD = "tag:yaml.org,2002:"


def read_text(path: str) -> str:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError("it is not a file; name one")
        with open(path, "rb") as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        raise ValueError(f"{error.strerror}; check the path") from None
    if len(data) > LARGEST:
        raise ValueError("it is larger than 1 MiB; shorten it")
    return decode(data).removesuffix("\x1a")


def read_variables(path: str, variables: Mapping[str, str]) -> dict[str, str]:
    """dotenv itself would fill in this process's variables, and to any length."""
    found, characters = dict[str, str](), 0
    known = ChainMap(found, dict(variables))
    try:
        for line in parse_stream(io.StringIO(read_text(path), newline=None)):
            if line.key is not None and line.value is not None:
                parts = [part.resolve(known) for part in parse_variables(line.value)]
                characters += sum(map(len, parts))
                _check_size(0, 0, characters)
                found[line.key] = "".join(parts)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return found


def parse(text: str, variables: Mapping[str, str]) -> Any:
    """Dictionaries, lists, text and None, with the variables put in."""
    try:
        _check_depth(text)
        return _Converter(variables).value(yaml.compose(text, yaml.SafeLoader), 0)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise ValueError(f"it is not valid YAML{place} ({problem}); correct it") from None


def _check_depth(text: str) -> None:
    """Before the parser, whose cost grows faster than the depth."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _check_size(depth, count, 0)


def _check_size(depth: int, values: int, characters: int) -> None:
    if depth > _DEEPEST:
        raise ValueError(f"it is nested over {_DEEPEST} deep; simplify it")
    if values > _MOST_VALUES or characters > _MOST_TEXT:
        raise ValueError(f"it expands to over {_MOST_VALUES:,} values or 8 MiB; shorten it")


class _Converter:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._values = self._characters = 0

    def _charge(self, depth: int, characters: int = 0) -> None:
        self._values += 1
        self._characters += characters
        _check_size(depth, self._values, self._characters)

    def value(self, node: Any, depth: int) -> Any:
        self._charge(depth)
        if node is None or node.tag == _STANDARD + "null":
            return None
        if not node.tag.startswith(_STANDARD):
            raise ValueError(f"the tag {node.tag[:50]} is not supported; remove it")
        if isinstance(node, yaml.ScalarNode):
            self._charge(depth, len(node.value))
            return self._expanded(node.value, 0, 0, is_used=True)[0]
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            line, found = key.start_mark.line + 1, self.value(item, depth + 1)
            if key.tag == _STANDARD + "merge":
                for part in found if isinstance(found, list) else [found]:
                    if not isinstance(part, dict):
                        raise ValueError(f"line {line} merges what is no mapping; correct it")
                    for name, inherited in part.items():
                        merged.setdefault(name, inherited)
            elif not isinstance(key, yaml.ScalarNode) or key.value in own:
                raise ValueError(f"the key at line {line} is repeated or is no name; correct it")
            else:
                own[key.value] = found
        return merged | own

    def _expanded(self, text: str, at: int, depth: int, *, is_used: bool) -> tuple[str, int]:
        """From `at` to the end, or inside a `${...}` to its brace. Returns where it stopped too."""
        parts = []
        while token := _TOKEN.search(text, at):
            parts.append(text[at : token.start()])
            at, name, modifier = token.end(), token[1] or token[2], token[3]
            if token[0] == "}" and depth:
                return "".join(parts), at
            if token[0] in ("}", "$$"):
                part = token[0][0]
            elif token[1] and name[0].isdigit():
                part = token[0]
            elif not name or modifier == "":
                raise ValueError(
                    f"{token[0][:50]} starts no variable; write ${{NAME}}, or $$ for $"
                )
            elif modifier in (None, "}"):
                part = self._variables.get(name, "")
            else:
                self._charge(depth + 1)
                part, at = self._modified(name, modifier, text, at, depth, is_used)
            self._charge(depth, len(part))
            parts.append(part)
        if depth:
            raise ValueError("a ${ has no closing brace; add it")
        return "".join(parts) + text[at:], len(text)

    def _modified(
        self, name: str, modifier: str, text: str, at: int, depth: int, is_used: bool
    ) -> tuple[str, int]:
        value, sign = self._variables.get(name, ""), modifier[-1]
        is_set = bool(value) if modifier[0] == ":" else name in self._variables
        takes_word = is_set == (sign == "+")
        word, at = self._expanded(text, at, depth + 1, is_used=is_used and takes_word)
        if sign == "?" and takes_word and is_used:
            raise ValueError(f"it needs the variable {name}{word and f' ({word})'}; set it")
        return word if takes_word else "" if sign == "+" else value, at
