import hashlib
import random
import subprocess
import tracemalloc

import pytest
from hypothesis import given, strategies as st

from sfw_sandbox._cow import linediff, patch
from sfw_sandbox._cow.changeset import Change, Node


def patch_lines(old, new, chunk=1 << 20):
    nodes = [Node("file", 0o644, len(t), hashlib.sha256(t).hexdigest()) for t in (old, new)]

    def content(path, node):
        text = old if node is nodes[0] else new
        return (text[start : start + chunk] for start in range(0, len(text), chunk))

    return patch.lines(Change("a b", *nodes), "", content, binary=True)


def checked_patch(folder, old, new, **options):
    """The patch's lines, once git has made the new text with it."""
    lines = list(patch_lines(old, new, **options))
    assert all(line.index(b"\n") == len(line) - 1 for line in lines)
    (folder / "a b").write_bytes(old)
    if old != new:
        command = ["git", "apply", "--whitespace=nowarn"]
        subprocess.run(command, input=b"".join(lines), cwd=folder, check=True)
    assert (folder / "a b").read_bytes() == new
    return lines


def hunk_count(lines):
    return sum(line.startswith(b"@@") for line in lines)


def numbered(count, period=10**9):
    return [b"%d\n" % (n % period) for n in range(count)]


TEXTS = st.lists(
    st.sampled_from([b"a\n", b"b\n", b"c\r\n", b"\n", b"-- x\n", b"\xff", b"d"]), max_size=40
).map(b"".join)


@given(TEXTS, TEXTS)
def test_git_accepts_every_patch(tmp_path_factory, old, new):
    checked_patch(tmp_path_factory.mktemp("patch"), old, new)


@pytest.mark.parametrize("seed", range(4))
def test_patches_are_right_at_every_limit(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    for _ in range(40):
        monkeypatch.setattr(linediff, "_WINDOW", chance.choice([1, 20, 300, 10**6]))
        monkeypatch.setattr(linediff, "_WHOLE_DEPTH", chance.choice([0, 2, 400]))
        monkeypatch.setattr(linediff, "_GAP_DEPTH", chance.choice([1, 64]))
        monkeypatch.setattr(linediff, "_MOST_ANCHORS", chance.choice([2, 1000]))
        monkeypatch.setattr(patch, "_MOST_EDITS_A_HUNK", chance.choice([1, 1000]))
        monkeypatch.setattr(patch, "_LONGEST_LINE", chance.choice([3, 99, 99, 99]))
        words = numbered(chance.choice([2, 10, 1000])) + [b"1", b"\n"]
        old = chance.choices(words, k=chance.randrange(300))
        new = list(old)
        for _ in range(chance.choice([1, 5, 100])):
            start = chance.randint(0, len(new))
            new[start : start + chance.randrange(4)] = chance.choices(words, k=chance.randrange(4))
        checked_patch(tmp_path, b"".join(old), b"".join(new), chunk=chance.choice([7, 999]))


@pytest.mark.parametrize("period", [1, 2, 120, 10**9])
@pytest.mark.parametrize("first", [[], [b"x\n"], [b"x\n", b"0\n"]])
@pytest.mark.parametrize("second", [[], [b"x\n"], [b"x\n", b"0\n"]])
def test_two_edits_give_two_small_hunks(tmp_path, period, first, second):
    old = numbered(24_010, period)
    new = [*old[:120], *first, *old[121:24_000], *second, *old[24_001:]]
    lines = checked_patch(tmp_path, b"".join(old), b"".join(new))
    assert hunk_count(lines) <= 2 and len(lines) <= 24


def test_a_moved_line_does_not_move_the_rest(tmp_path):
    rest = b"y\n" * 50_000
    assert len(checked_patch(tmp_path, b"x\n" + rest, rest + b"x\n")) < 20


def test_edits_stay_small_across_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(linediff, "_WINDOW", 4096)
    old = [line + b"\n" for line in numbered(20_000)]
    new = [b"x\n", *old[:-5], *old[-4:]]
    assert hunk_count(checked_patch(tmp_path, b"".join(old), b"".join(new))) == 2


def test_many_edits_and_large_blocks_are_told_apart(tmp_path):
    old = numbered(120_000)
    new = [b"x\n" if n % 100 == 50 else line for n, line in enumerate(old)]
    new[1000:1000] = [b"new %d\n" % n for n in range(3000)]
    del new[90_000:92_000]
    lines = checked_patch(tmp_path, b"".join(old), b"".join(new))
    assert sum(line[:1] in b"+-" for line in lines) <= 2 * 1200 + 3000 + 2000


@pytest.mark.parametrize("kinds", [2, 120, 10**6])
@pytest.mark.parametrize("count", [2_000, 20_000])
def test_the_work_is_bounded_by_the_size(tmp_path, monkeypatch, kinds, count):
    chance, line_end, steps = random.Random(0), linediff._Comparison._line_end, []
    monkeypatch.setattr(
        linediff._Comparison, "_line_end", lambda *args: steps.append(1) or line_end(*args)
    )
    old, new = (b"".join(b"%d\n" % chance.randrange(kinds) for _ in range(count)) for _ in "ab")
    checked_patch(tmp_path, old, new)
    assert len(steps) < 2 * len(old + new)


def peak_of(lines):
    tracemalloc.start()
    try:
        for _ in lines:
            pass
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_short_lines_cost_no_more_memory_than_their_bytes(monkeypatch):
    monkeypatch.setattr(linediff, "_WINDOW", 1 << 20)
    old = b"y\n" * 400_000
    assert peak_of(patch_lines(old, b"a\n" + old + b"b\n")) < 10 * len(old)


@pytest.mark.parametrize("line", [b"\0" * 1000, b"x" * 1000, b"x" * 999 + b"\n"], ids=len)
def test_a_large_file_is_streamed(monkeypatch, line):
    monkeypatch.setattr(linediff, "_WINDOW", 1 << 20)
    assert peak_of(patch_lines(b"", line * 40_000)) < 10 << 20


def test_a_binary_file(tmp_path):
    new = b"\0" + random.Random(0).randbytes(5000)
    assert b"GIT binary patch\n" in checked_patch(tmp_path, b"text\n", new, chunk=100)
