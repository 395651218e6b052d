"""Reading a Dockerfile's text into instructions, each with its line, flags and here-documents."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .._config import text as texts
from .._config.errors import SandboxError, SetupError, describe_failure, printable, shortened
from .._config.result import CommandError
from .._config.value import Value

LARGEST_FILE = 1 << 20
MOST_INSTRUCTIONS = 1000
# With its continuation lines, and without its here-documents.
LONGEST_INSTRUCTION = 128 << 10

_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*)", re.IGNORECASE)
_USUAL_SYNTAX = re.compile(r"(\S+/)?docker/dockerfile(-upstream)?([:@]\S+)?")
_STRING = r'"(?:[^"\\]|\\.)*"'
_HEREDOC = re.compile(r"\d*<<(-?)\s*([^<\s][^<]*)")
# A space after << does not end the word.
_SHELL_PIECE = re.compile(rf"""<<\s*|\\.?|'[^']*'|{_STRING}|[^\s'"\\<]+|\s+|.""", re.DOTALL)
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_WITH_HEREDOCS = ("RUN", "COPY", "ADD")


class Heredoc(Value):
    """`word` is as it was written, such as <<-"EOF". `raw` has the tabs that <<- takes away."""

    word: str
    name: str
    raw: str
    strips_tabs: bool
    expands: bool

    @property
    def body(self) -> str:
        return re.sub(r"(?m)^\t+", "", self.raw) if self.strips_tabs else self.raw


class Instruction(Value):
    """`place` is as in "Dockerfile:3", `keyword` is in upper case, and `rest` follows the flags."""

    place: str
    keyword: str
    flags: list[str]
    rest: str
    heredocs: list[Heredoc]

    def __str__(self) -> str:
        return " ".join([self.keyword, *self.flags, *self.rest.split()])


class Dockerfile(Value):
    name: str
    escape: str
    instructions: list[Instruction]


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put the file and line before the message of any failure inside."""
    try:
        yield
    except OSError as error:
        raise SandboxError(f"{place}: {printable(describe_failure(error))}") from None
    except SetupError:  # It is about this machine, and not about the line.
        raise
    except CommandError as error:
        raise CommandError(error.result.replace(message=f"{place}: {error}")) from None
    except SandboxError as error:
        raise type(error)(f"{place}: {error}") from None


def quoted(text: str) -> str:
    """Words from the file, for a message."""
    return printable(shortened(text, 100))


def lines_of(data: bytes, name: str) -> list[str]:
    """The lines of a Dockerfile or an ignore file, without their ends."""
    if len(data) > LARGEST_FILE:
        raise SandboxError(f"{name} is over {LARGEST_FILE >> 20} MiB; check that it is the file")
    try:
        text = texts.decode(data, keep_bytes=True)
    except ValueError as error:
        raise SandboxError(f"cannot read {name}: {error}") from None
    if "\0" in text:
        raise SandboxError(f"{name} has NUL bytes, so it is not text; save it as UTF-8")
    return [line.rstrip("\r") for line in text.split("\n" if "\n" in text else "\r")]


def parse(data: bytes, name: str) -> Dockerfile:
    lines = lines_of(data, name)
    escape = _directives(lines, name).get("escape", "\\")
    numbered = enumerate(lines, 1)
    instructions: list[Instruction] = []
    for number, line in numbered:
        if _is_blank(line):
            continue
        with located(place := f"{name}:{number}"):
            if len(instructions) == MOST_INSTRUCTIONS:
                raise SandboxError(f"there are over {MOST_INSTRUCTIONS} instructions; join some")
            keyword, rest = split_first(checked_text(_continued(line, numbered, escape)))
            keyword, (flags, rest) = keyword.upper(), _flags(rest, escape)
            may_have_any = keyword in _WITH_HEREDOCS and "<<" in rest and json_form(rest) is None
            words = filter(_HEREDOC.fullmatch, shell_words(rest)) if may_have_any else ()
            heredocs = [_heredoc(word, numbered) for word in words]
        if keyword:
            instructions.append(Instruction(place, keyword, flags, rest, heredocs))
    return Dockerfile(name, escape, instructions)


def _directives(lines: list[str], name: str) -> dict[str, str]:
    """They end at the first line that is none. `check` is for Docker's linter, which we lack."""
    found: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if not (match := _DIRECTIVE.match(line)):
            break
        key, value = match[1].lower(), match[2].strip()
        with located(f"{name}:{number}"):
            if key in found:
                raise SandboxError(f"the directive {key} is there twice; keep one")
            if key == "escape" and value not in ("\\", "`"):
                raise SandboxError(f"{quoted(value)} cannot be the escape; use \\ or `")
            if key == "syntax" and not _USUAL_SYNTAX.fullmatch(value[:512].split()[0]):
                raise SandboxError(
                    f"the syntax {quoted(value)} is not supported; use docker/dockerfile"
                )
        found[key] = value
    return found


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def checked_text(text: str) -> str:
    if _NOT_TEXT.search(text):
        raise SandboxError("this is not valid UTF-8 text; save the file as UTF-8")
    if not text.isascii() and sys.getfilesystemencoding() != "utf-8":
        raise SandboxError("this is not ASCII, and the locale is not UTF-8; set LC_ALL=C.UTF-8")
    return text


def _continued(line: str, numbered: Iterator[tuple[int, str]], escape: str) -> str:
    parts = []
    while (end := line.rstrip(" \t")).endswith(escape) and not end.endswith(escape * 2):
        parts.append(end[:-1])
        line = next((later for _, later in numbered if not _is_blank(later)), "")
    if len(whole := "".join([*parts, line])) > LONGEST_INSTRUCTION:
        raise SandboxError(f"the instruction is over {LONGEST_INSTRUCTION >> 10} KiB; split it up")
    return whole


def split_first(text: str) -> tuple[str, str]:
    first, rest, *_ = *text.strip().split(None, 1), "", ""
    return first, rest


def _word_pattern(escape: str) -> re.Pattern[str]:
    sign = re.escape(escape)
    return re.compile(rf"""(?:{sign}.?|'[^']*'?|"(?:{sign}.?|[^"{sign}])*"?|[^\s'"{sign}]+)+""")


def words_of(text: str, escape: str) -> list[str]:
    """Split at the spaces outside quotes. The quotes stay, for the expansion."""
    return _word_pattern(escape).findall(text)


def _flags(text: str, escape: str) -> tuple[list[str], str]:
    flags: list[str] = []
    for word in _word_pattern(escape).finditer(text):
        if word[0] == "--" or not word[0].startswith("--"):
            return flags, text[word.end() if word[0] == "--" else word.start() :].strip()
        flags.append(word[0])
    return flags, ""


def json_form(text: str) -> list[str] | None:
    """The words, or None for the shell form, which is whatever is not a JSON array."""
    try:
        words = json.loads(text) if text.startswith("[") else None
    except (ValueError, RecursionError):
        return None
    if words and not all(isinstance(word, str) and not _NOT_TEXT.search(word) for word in words):
        raise SandboxError('the JSON form takes only strings, without NUL; write ["like", "this"]')
    return words


def shell_words(text: str) -> list[str]:
    """As written. There are none if a quote is left open, which is then the shell's business."""
    words: list[list[str]] = [[]]
    for piece in (match[0] for match in _SHELL_PIECE.finditer(text)):
        if piece in ("'", '"'):
            return []
        if piece.isspace():
            words.append([])
        else:
            words[-1].append(piece)
    return list(map("".join, words))


def _heredoc(word: str, numbered: Iterator[tuple[int, str]]) -> Heredoc:
    dash, spelled = _HEREDOC.findall(word)[0]
    name = _QUOTING.sub(r"\1\2\3", spelled)
    lines: list[str] = []
    for _, line in numbered:
        if (line.lstrip("\t") if dash else line) == name:
            is_quoted = "'" in spelled or '"' in spelled
            return Heredoc(word, name, checked_text("".join(lines)), bool(dash), not is_quoted)
        lines.append(line + "\n")
    raise SandboxError(
        f"the here-document {quoted(word)} never ends; close it with a line of just {quoted(name)}"
    )
