import base64
import json
import tracemalloc
from unittest import mock

from hypothesis import given, strategies as st

from sfw_sandbox._serve import encoding

PARTS = [b"a", b"\0", b'"', b"\xff", b"\xe2\x82", b"\xed\xa0", "é".encode(), "😀".encode()]


@given(st.lists(st.sampled_from(PARTS)).map(b"".join), st.sampled_from([None, 2]))
def test_pieces_make_the_same_json_as_whole_strings(data, indent):
    expected = {"out": data.decode(errors="replace")}
    if expected["out"].encode() != data:
        expected["out_b64"] = base64.b64encode(data).decode()
    with mock.patch.object(encoding, "_CHUNK", 3):
        written = "".join(encoding.json_pieces([encoding.as_fields("out", data), 1], indent))
    assert written == json.dumps([expected, 1], indent=indent) + "\n"


def test_large_output_is_not_copied():
    data = b"\xff" * (10 << 20)
    tracemalloc.start()
    try:
        assert sum(map(len, encoding.json_pieces(encoding.as_fields("out", data)))) > 7 * len(data)
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()
