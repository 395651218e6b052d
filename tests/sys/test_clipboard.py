import re
import shlex

import pytest
from harness import eventually
from hypothesis import given, strategies as st

from sfw_sandbox._sys.clipboard import ClipboardGuard

COPY = b"\x1b]52;c;aGk=\a"
# Each of these sets the clipboard of tmux 3.3.
FOR_TMUX = [
    COPY,
    b"\x1b]0052;c;aGk=\x1b\\",
    b"\x1b]5\x002;c;aGk=\a",
    b"\x1b\x01\x7f\xc3\xa9]52;c;aGk=\a",
    b"\x1b]4294967348;c;aGk=\a",
    b"\x1b]52c;aGk=\x1b[m",
]
FOR_OTHERS = [
    b"\x1b]52;c;?\a",
    b"\x9d52;c;aGk=\x9c",
    b"\xc2\x9d52;c;aGk=\xc2\x9c",
    b"\x1b]" + b"0" * 999 + b"52;c;aGk=\a",
    b"\x1bPtmux;\x1b\x1b]52;c;aGk=\a\x1b\\",
    b"\x1bP\x1b]52;c;aG\x1b\\\x1bPk=\a\x1b\\",
    b"\x1b]5522;type=read;aGk=\x1b\\",
    b"\x1b]1337;Copy=:aGk=\a",
    b"\x1b]1337;CopyToClipboard=\a\x1b]1337;EndCopy\a",
    b"\x1b]50;CopyToClipboard=\a",
]
HARMLESS = (
    "\x1b[1;31mred\x1b[m\x1b]0;título\a\x1b]8;;https://example.com/52;\x1b\\link\x1b]8;;\x1b\\"
    "”52;c; Ý52; ѐq 日本\x1b]104\a\x1b]112\x1b\\\x1b]11;?\a\x1b]1337;File=inline=1:AA==\a"
    "\x1b]520;\a\x1bP0;1q#0~~\x1b\\\x1bP+q544e\x1b\\\x1b_Ga=q\x1b\\\x1b(B\x1b7\r\n"
).encode() + b"\xff\xe2\x80"


def filtered(data, size=1 << 30):
    guard = ClipboardGuard()
    pieces = [guard.feed(data[start : start + size]) for start in range(0, len(data), size)]
    return b"".join(pieces) + guard.feed(b"", is_last=True)


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_only_the_clipboards_sequences_are_dropped(size):
    assert filtered(HARMLESS, size) == HARMLESS
    for sequence in FOR_TMUX + FOR_OTHERS:
        left = filtered(b"<" + sequence + b">", size)
        assert re.fullmatch(rb"<(\x1b\\|\x1b\[m|\x01\x7f\xc3\xa9)*>", left), sequence


def test_nothing_visible_waits_and_nothing_piles_up():
    guard = ClipboardGuard()
    assert guard.feed("$ ”5".encode()) == "$ ”5".encode()
    for opening in (b"\x1b]52;c;", b"\x1b]", b"\x1bPq"):
        assert guard.feed(opening) + guard.feed(b"0" * (17 << 20)) == b""
        assert len(repr(vars(guard))) < 1000
    assert guard.feed(b"\x1b[mback") == b"\x1b[mback"


SCRAPS = [*(bytes([n]) for n in b"\x1b]P52;0q\a\\\n\x18\xc2\x9d\x9c\x90"), b"\x1b]", b"52;", COPY]


@given(st.lists(st.lists(st.sampled_from(SCRAPS)).map(b"".join), max_size=3))
def test_what_is_left_never_joins_into_a_copy(reached, streams):
    assert [filtered(data, 1) for data in streams] == list(map(filtered, streams))
    left = b"".join(map(filtered, streams))
    reached("something was dropped", left != b"".join(streams))
    skipped = rb"[\x00-\x17\x80-\xff]*"
    assert not re.search(
        rb"(\x1b%s\]|\x9d)(0|%s)*5%s2[^0-9]" % (skipped, b"[\n\x9c]", skipped), left
    )


def test_in_tmux(own_sfw):
    def tmux(*words):
        return own_sfw.host("tmux", "-S", own_sfw.base / "tmux", "-f", "conf", *words).stdout

    def copies(flags):
        command = f"{own_sfw.program} run {flags} cat all; echo ended; read _"
        pane = tmux("new-session", "-dP", command).strip()
        eventually(lambda: "ended" in tmux("capture-pane", "-pt", pane))
        return len(tmux("list-buffers").splitlines())

    own_sfw.write("conf", "set -g set-clipboard on")
    own_sfw.write("all", b"".join(FOR_TMUX))
    try:
        assert (copies(""), copies("--clipboard")) == (0, len(FOR_TMUX))
    finally:
        tmux("kill-server")


def test_every_way_to_a_terminal_is_guarded(own_sfw):
    own_sfw.write("f", b"<" + COPY + b">")
    own_sfw.write("a.sh", "cat f")
    own_sfw.write("a.c", "")
    own_sfw.write("cc", f"#!/bin/sh\ncat {own_sfw.project}/f; exit 1", 0o755)
    box = own_sfw("create").stdout.strip()
    run = own_sfw("exec", "-d", box, "cat", "f").stdout.strip()
    own_sfw("wait", run)
    ways = [
        f"exec FLAG --pass-fd 5 {box} sh -c 'cat f >&2; cat f >&5' >/dev/null 5>/dev/tty",
        "code FLAG -w . a.sh",
        "code FLAG -w . --interpreter ./cc a.c",
        f"logs FLAG {run}",
    ]

    def shown(lines):
        script = "; ".join(f"{own_sfw.program} {line}" for line in lines)
        seen = own_sfw.bash(f"script -qc {shlex.quote(script)} /dev/null").stdout
        return seen.count("<>"), seen.count(COPY.decode())

    assert shown([*(way.replace("FLAG", "") for way in ways), f"cp {box}:f /dev/tty"]) == (6, 0)
    assert shown(way.replace("FLAG", "--clipboard") for way in ways) == (0, 5)
    assert shown([f"exec {box} cat f | cat", f"logs {run} | cat"]) == (0, 2)
