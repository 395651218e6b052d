"""Showing a file to a model, and editing it, whatever its encoding and line endings."""

from collections.abc import Callable

from ... import SandboxError
from . import wording

_SIGNATURES = {
    "image/png": (0, b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBPVP8"),
}
# By their byte order marks. That of UTF-32 starts with that of UTF-16, so it comes first.
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def image_type(data: bytes) -> str | None:
    found = (name for name, (at, start) in _SIGNATURES.items() if data.startswith(start, at))
    return next(found, None)


def numbered(text: str, offset: int, limit: int, shown: Callable[[bytes], str]) -> str:
    count = text.count("\n") + (text[-1:] not in ("", "\n"))
    if offset > count:
        return f"[The file has {count:,} lines.]"
    lines: list[str] = []
    room = 2 * wording.ROOM
    wanted = text.split("\n", offset + limit)[offset - 1 : min(offset - 1 + limit, count)]
    for number, line in enumerate(wanted, offset):
        lines.append(f"{number}\t" + shown(line.removesuffix("\r").encode()))
        if (room := room - len(lines[-1]) - 1) < 0:
            break
    last = offset + len(lines) - 1
    if (offset, last) != (1, count):
        more = f"; go on with offset={last + 1}" if last < count else ""
        lines.append(f"[Lines {offset} to {last} of {count:,}{more}]")
    return "\n".join(lines)


class Edit:
    """Called with a file's bytes, it returns them with the replacement, and no other change."""

    def __init__(self, old: str, new: str, *, replaces_all: bool, largest: int) -> None:
        if not old:
            raise SandboxError("old is empty; give the text to replace, or use write_file")
        if old == new:
            raise SandboxError("old and new are the same, so there is nothing to change")
        self._old, self._new, self._replaces_all, self._largest = old, new, replaces_all, largest
        self.outcome = ""

    def __call__(self, data: bytes) -> bytes:
        encoding = next((e for e in _WIDE if data.startswith("\ufeff".encode(e))), "utf-8")
        try:
            text = data.decode(encoding, "surrogateescape")
            return self._applied(text).encode(encoding, "surrogateescape")
        except UnicodeError:
            raise SandboxError(f"the file or the text is not valid {encoding.upper()}") from None

    def _applied(self, text: str) -> str:
        old, new = self._with_line_endings_of(text)
        if (first := text.find(old)) < 0:
            raise SandboxError(
                "old is not in the file, so nothing was changed. Read it again, and copy the text "
                "exactly, with its indentation and without the line numbers"
            )
        line = text.count("\n", 0, first) + 1
        if not self._replaces_all and (second := text.find(old, first + 1)) >= 0:
            next_line = line + text.count("\n", first, second)
            raise SandboxError(
                f"old is in the file more than once, first on lines {line} and {next_line}, so "
                "nothing was changed. Add some of the text around it, or set all=true"
            )
        count = text.count(old)
        if len(text) + count * (len(new) - len(old)) > self._largest:
            raise SandboxError("the file would grow too large; use run_command")
        self.outcome = f"Replaced {count:,} match(es), from line {line}."
        return text.replace(old, new)

    def _with_line_endings_of(self, text: str) -> tuple[str, str]:
        """`read_file` shows no carriage returns, so a model writes none."""
        old, new = self._old, self._new
        if "\r" in old + new:
            return old, new
        as_crlf = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        line_end = text.find("\n", max(text.find(old), 0))
        line_end = line_end if line_end >= 0 else text.rfind("\n")
        is_crlf = old not in text or text[max(line_end - 1, 0) : line_end] == "\r"
        return as_crlf if is_crlf else (old, new)
