"""Reading `--env-file` as people save it. Errors name the line but never show a value."""

from __future__ import annotations

import codecs
import os
import re

from .errors import SandboxError, describe

_LARGEST = 4 * 1024 * 1024
_SPACE = r"[^\S\n]*"
_SKIPPED = re.compile(r"(?:\s+|#[^\n]*)*")
_NAME = re.compile(rf"(?:export[^\S\n]+)?([A-Za-z_][A-Za-z0-9_.-]*){_SPACE}")
_QUOTED = re.compile(rf"""{_SPACE}(?:"((?:[^"\\]|\\.)*)"|'([^']*)')""", re.DOTALL)
_END = re.compile(rf"{_SPACE}(?:#[^\n]*)?(?:\n|\Z)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def read(path: str) -> list[str]:
    """The file's entries, each `NAME=VALUE` or a bare `NAME`."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise SandboxError(f"cannot read --env-file {describe(error)}; check the path") from None
    try:
        if len(data) > _LARGEST:
            raise ValueError("it is larger than 4 MiB; pass large values in a mounted file")
        return parse(data)
    except ValueError as error:
        raise SandboxError(f"invalid --env-file {path}: {error}") from None


def parse(data: bytes) -> list[str]:
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    entries = []
    position = _skip(text, 0)
    while position < len(text):
        try:
            entry, position = _entry(text, position)
        except ValueError as error:
            line = text.count("\n", 0, position) + 1
            raise ValueError(f"line {line} {error}") from None
        entries.append(entry)
        position = _skip(text, position)
    return entries


def _skip(text: str, position: int) -> int:
    skipped = _SKIPPED.match(text, position)
    return skipped.end() if skipped else position


def _decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16") if wide else os.fsdecode(data.removeprefix(codecs.BOM_UTF8))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is not text; save it as UTF-8")
    return text.removesuffix("\x1a")


def _entry(text: str, position: int) -> tuple[str, int]:
    name = _NAME.match(text, position)
    if name and (end := _END.match(text, name.end())):
        return name[1], end.end()
    if not name or not text.startswith("=", name.end()):
        raise ValueError("is not NAME=VALUE; fix it, or start it with # to skip it")
    value, position = _value(text, name.end() + 1)
    return f"{name[1]}={value}", position


def _value(text: str, position: int) -> tuple[str, int]:
    if quoted := _QUOTED.match(text, position):
        end = _END.match(text, quoted.end())
        if not end:
            raise ValueError("has text after the closing quote; quote the whole value")
        if quoted[2] is not None:
            return quoted[2], end.end()
        return re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), quoted[1]), end.end()
    line_end = text.find("\n", position)
    line = text[position : line_end if line_end >= 0 else None]
    value = re.split(r"\s#", line)[0].strip()
    if value.startswith(("'", '"')):
        raise ValueError("opens a quote that is never closed; close it")
    if value[:1] in ("\u201c", "\u2018") and value[-1:] in ("\u201d", "\u2019"):
        raise ValueError("uses typographic quotes; write straight ones")
    return value, position + len(line)
