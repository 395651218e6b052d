"""Keeping a command's output from setting or reading a terminal's clipboard.

Terminals disagree about malformed sequences: some skip control characters in one, or let its number
overflow. So an OSC or DCS passes only if its opening is well formed and harmless. An opening is
held back until that is known, so two streams to one terminal cannot each supply half.
"""

import codecs
import os
import re
import sys

from .._wire.writing import write_all

_ESC, _ST = "\x1b", "\x1b\\"
# Each C1 control has two forms: in UTF-8, and as a byte on its own.
_OSC, _DCS = "\x9d\udc9d", "\x90\udc90"
# Any ESC that is, or may yet become, the start of an OSC or DCS.
_START = re.compile(rf"\x1b(?![ -OQ-\\^-~])|[{_OSC}{_DCS}]")
# Terminals skip these between an ESC and its letter.
_SKIPPED = re.compile(rf"[^ -~\x18\x1a\x1b{_OSC}{_DCS}]*")

# 52 is xterm's and 5522 kitty's. mintty's 7721 copies the title, and screen's 83 runs a command.
_CLIPBOARD_NUMBERS = "52|5522|7721|83"
# iTerm2's, under which a word says what is meant.
_WORDED_NUMBERS = "50|1337"
_END = r"\a|\x1b\\"
_HARMLESS_OSC = re.compile(
    rf"""[A-Za-z]  # The Linux console's and Sun's have no number.
    | (?!0*(?:{_CLIPBOARD_NUMBERS}|{_WORDED_NUMBERS})[^0-9]) [0-3]?[0-9]{{0,4}} (?:;|{_END})
    | (?:{_WORDED_NUMBERS}); (?!(?i:copy|endcopy)) [A-Za-z]{{0,40}} (?:[!-@]|{_END})""",
    re.VERBOSE,
)
_UNDECIDED_OSC = re.compile(rf"(?:[0-9]{{0,5}}|(?:{_WORDED_NUMBERS});[A-Za-z]{{0,40}})\x1b?\Z")
# Sixel images, queries and synchronized updates. tmux and screen hand others to the outer terminal.
_HARMLESS_DCS = re.compile(r"[0-9;]{0,40}[$+]?q|=[12]s")
_UNDECIDED_DCS = re.compile(r"[0-9;=]{0,40}[$+]?\Z")
# screen hands on even those. So each is written whole, and only if it holds nothing but ASCII.
_DCS_BODY = re.compile(r"[ -~\t\r\n]*")
_LONGEST_DCS = 16 << 20
_DROPPED_BODY = re.compile(r"[^\a\x18\x1a\x1b\x9c\udc9c]*")
# What follows a C1 control when that is meant, and not a scrap of misencoded text.
_MEANT = re.compile(r"[0-9]")


class ClipboardGuard:
    """Filters one stream. Each state takes the text and a place in it, and returns the next."""

    def __init__(self) -> None:
        # Decoded as the terminal would, since the bytes of C1 controls are also parts of letters.
        self._encoding = sys.getfilesystemencoding()
        self._decoder = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
        self._state = self._in_text
        self._held = ""
        self._dcs = bytearray()
        self._passed: list[str] = []

    def feed(self, data: bytes, *, is_last: bool = False) -> bytes:
        """What may be written now. An opening that is undecided at the end is dropped."""
        text, self._held = self._held + self._decoder.decode(data, is_last), ""
        place = 0
        while place < len(text):
            place = self._state(text, place)
        passed, self._passed = self._passed, []
        return "".join(passed).encode(self._encoding, "surrogateescape")

    def _in_text(self, text: str, place: int) -> int:
        found = _START.search(text, place)
        start = found.start() if found else len(text)
        self._passed.append(text[place:start])
        if not found:
            return start
        if found[0] != _ESC:
            return self._judge(found[0], text, start + 1)
        self._state = self._after_escape
        return start + 1

    def _after_escape(self, text: str, place: int) -> int:
        end = _end_of(_SKIPPED, text, place)
        self._passed.append(text[place:end])
        if end == len(text):
            return end
        self._state = self._in_text
        if text[end] in "]P":
            return self._judge(_ESC + text[end], text, end + 1)
        if " " <= text[end] <= "~":  # Anything else cancels the ESC.
            self._passed.append(_ESC)
        return end

    def _judge(self, introducer: str, text: str, place: int) -> int:
        is_osc = introducer[-1] in "]" + _OSC
        if opening := (_HARMLESS_OSC if is_osc else _HARMLESS_DCS).match(text, place):
            if is_osc:
                self._passed.append(introducer + opening[0])
                return opening.end()
            self._state = self._in_harmless_dcs
            return place
        if (_UNDECIDED_OSC if is_osc else _UNDECIDED_DCS).match(text, place):
            self._held = introducer + text[place:]
            return len(text)
        if introducer[0] == _ESC or _MEANT.match(text, place):
            self._state = self._in_dropped
        return place

    def _in_harmless_dcs(self, text: str, place: int) -> int:
        end = _end_of(_DCS_BODY, text, place)
        self._dcs += text[place:end].encode()
        is_too_long = len(self._dcs) > _LONGEST_DCS
        if end < len(text) or is_too_long:
            if not is_too_long:
                self._passed.append(f"{_ESC}P{self._dcs.decode()}{_ST}")
            self._dcs.clear()
            self._state = self._in_dropped
        return end

    def _in_dropped(self, text: str, place: int) -> int:
        end = _end_of(_DROPPED_BODY, text, place)
        following = text[end : end + 2]
        if following in ("", _ESC):
            self._held = following
            return len(text)
        self._state = self._in_text
        if following == _ST:
            return end + 2
        return end if following[0] == _ESC else end + 1


def _end_of(run: re.Pattern[str], text: str, place: int) -> int:
    found = run.match(text, place)
    return found.end() if found else place


class GuardedWriter:
    """Writes a command's output to a descriptor: exactly, unless that is a terminal."""

    def __init__(self, fd: int, *, clipboard: bool = False) -> None:
        self._fd = fd
        self._guard = ClipboardGuard() if os.isatty(fd) and not clipboard else None

    def write(self, data: bytes | memoryview) -> None:
        write_all(self._fd, self._guard.feed(bytes(data)) if self._guard else data)

    def __enter__(self) -> "GuardedWriter":
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        if self._guard and not kind:
            write_all(self._fd, self._guard.feed(b"", is_last=True))
