"""Reading `--env-file` as people save it. Errors name the line but never show a value."""

import os
import re
from typing import BinaryIO

from .._config.errors import SandboxError
from .._config.text import decode

_LARGEST = 4 * 1024 * 1024
# No pattern repeats a group: `re` keeps memory for each repetition.
_SPACE = r"[^\S\n]*"
_ENTRY_START = re.compile(rf"^{_SPACE}(?=[^\s#])", re.MULTILINE)
_NAME = re.compile(rf"(?:export[^\S\n]+)?([A-Za-z_][A-Za-z0-9_.-]*){_SPACE}")
_OPENING = re.compile(rf"""{_SPACE}(["'])""")
_CLOSING = {'"': re.compile(r'"|\\.', re.DOTALL), "'": re.compile("'")}
_END = re.compile(rf"{_SPACE}(?:#[^\n]*)?(?:\n|\Z)")
_ESCAPE = re.compile(r'\\([nrt"\\$])')
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def read(file: BinaryIO, name: str) -> list[str]:
    """The file's entries, each `NAME=VALUE` or a bare `NAME`."""
    data = file.read(_LARGEST + 1)
    try:
        if len(data) > _LARGEST:
            raise ValueError("it is larger than 4 MiB; pass large values in a mounted file")
        return parse(data)
    except ValueError as error:
        raise SandboxError(f"invalid --env-file {name}: {error}") from None


def parse(data: bytes) -> list[str]:
    text = decode(data, keep_bytes=True).removesuffix("\x1a")
    if "\0" in text:
        raise ValueError("it is not text; save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    entries = []
    position = 0
    while start := _ENTRY_START.search(text, position):
        try:
            entry, position = _entry(text, start.end())
        except ValueError as error:
            line = text.count("\n", 0, start.end()) + 1
            raise ValueError(f"line {line} {error}") from None
        # The command gets the file's bytes, whatever the caller's locale is.
        entries.append(os.fsdecode(entry.encode(errors="surrogateescape")))
    return entries


def _entry(text: str, position: int) -> tuple[str, int]:
    name = _NAME.match(text, position)
    if name and (end := _END.match(text, name.end())):
        return name[1], end.end()
    if not name or not text.startswith("=", name.end()):
        raise ValueError("is not NAME=VALUE; fix it, or start it with # to skip it")
    value, position = _value(text, name.end() + 1)
    return f"{name[1]}={value}", position


def _value(text: str, position: int) -> tuple[str, int]:
    if opening := _OPENING.match(text, position):
        return _quoted(text, opening.end(), opening[1])
    line_end = text.find("\n", position)
    line = text[position : line_end if line_end >= 0 else None]
    value = re.split(r"\s#", line, maxsplit=1)[0].strip()
    if value[:1] in ("\u201c", "\u2018") and value[-1:] in ("\u201d", "\u2019"):
        raise ValueError("uses typographic quotes; write straight ones")
    return value, position + len(line)


def _quoted(text: str, start: int, quote: str) -> tuple[str, int]:
    marks = _CLOSING[quote].finditer(text, start)
    closing = next((mark for mark in marks if mark[0] == quote), None)
    if not closing:
        raise ValueError("opens a quote that is never closed; close it")
    end = _END.match(text, closing.end())
    if not end:
        raise ValueError("has text after the closing quote; quote the whole value")
    value = text[start : closing.start()]
    if quote == '"':
        value = _ESCAPE.sub(lambda escape: _ESCAPES[escape[1]], value)
    return value, end.end()
