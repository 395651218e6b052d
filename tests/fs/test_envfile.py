import tracemalloc

import pytest

from sfw_sandbox._fs import envfile

TEXT = """\
# a comment

export A=1
  B = two words  # why
C="x # y\\n\\"z\\""
D='a\\n$b'
E=
F=a=b#c
G="first
second"
H
"""
ENTRIES = [
    "A=1",
    "B=two words",
    'C=x # y\n"z"',
    "D=a\\n$b",
    "E=",
    "F=a=b#c",
    "G=first\nsecond",
    "H",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(encoding, newline):
    assert envfile.parse(TEXT.replace("\n", newline).encode(encoding)) == ENTRIES
    assert envfile.parse(TEXT.strip().replace("\n", newline).encode(encoding)) == ENTRIES


def test_bytes_that_are_not_utf8_are_kept():
    assert envfile.parse(b"A=\xe9") == ["A=\udce9"]


@pytest.mark.parametrize(
    "line", ['B="secret', "B='secret' x", "B: secret", "=secret", "B=“secret”"]
)
def test_a_bad_line_is_named_and_its_value_is_not(line):
    with pytest.raises(ValueError, match="line 2 ") as failure:
        envfile.parse(f"A=1\n{line}\n".encode())
    assert "secret" not in str(failure.value)


def test_damaged_utf16_is_refused():
    with pytest.raises(ValueError, match="UTF-16"):
        envfile.parse("A=\udce9\n".encode("utf-16", "surrogatepass"))


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [("", "#\n", ""), ("", " ", "#"), ('A="', "x", '"'), ('A="', "\\n", '"'), ("A=x", " #", "")],
)
def test_memory_is_near_the_size_of_the_file(start, unit, end):
    data = (start + unit * 200_000 + end).encode()
    tracemalloc.start()
    try:
        envfile.parse(data)
        assert tracemalloc.get_traced_memory()[1] < 10 * len(data)
    finally:
        tracemalloc.stop()
