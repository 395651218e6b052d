"""The pure parts of putting a secret in and taking it out, on generated input."""

import base64
import contextlib
import gzip
import itertools

from hypothesis import given, settings, strategies as st

from sfw_sandbox._net import scrubbing
from sfw_sandbox._net.request import Refusal, Target
from sfw_sandbox._net.scrubbing import EchoError, Frames, Inflater, Scrubber
from sfw_sandbox._net.swapping import Swapper
from sfw_sandbox._runsc.plan import Swap

fuzz = settings(max_examples=300, deadline=None, derandomize=True, database=None)
VALUE, LOGIN = b"abab/secret+1", b"Bearer made-up-login"
NEEDLES = scrubbing.spellings([VALUE.decode()])
texts = st.lists(
    st.sampled_from([VALUE, VALUE[:4], VALUE[:-1], VALUE[2:], b"-" * 99, b"ab", b"\n"])
    | st.binary(max_size=200),
    max_size=8,
).map(b"".join)
cuts = st.lists(st.integers(0, 300), max_size=12)


def pieces(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@fuzz
@given(texts, cuts)
def test_however_a_stream_is_cut_only_the_value_goes(reached, data, places):
    scrubber = Scrubber(NEEDLES)
    passed = b"".join(map(scrubber.feed, pieces(data, places))) + scrubber.finish()
    assert passed == data.replace(VALUE, b"*" * len(VALUE))
    reached("a value", VALUE in data)


def test_the_escapes_of_common_servers():
    for form in (
        b"abab%2fsecret%2b1",
        rb"abab/secret\u002B1",
        rb"abab\/secret+1",
        b"abab/secret&#43;1",
    ):
        assert set(Scrubber(NEEDLES).whole(form)) == set(b"*")


@fuzz
@given(st.binary(max_size=9), st.binary(max_size=9))
def test_base64_is_known_wherever_the_value_stands(before, after):
    encoded = base64.b64encode(before + VALUE + after)
    assert Scrubber(NEEDLES).whole(encoded).count(b"*") >= len(VALUE) * 4 // 3 - 1


@fuzz
@given(st.lists(texts, min_size=1, max_size=2), cuts)
def test_a_compressed_body_passes_whole_or_never_shows_the_value(reached, members, places):
    data, inflater, passed = (
        b"".join(gzip.compress(each, 0) for each in members),
        Inflater(NEEDLES),
        b"",
    )
    with contextlib.suppress(EchoError):
        for piece in pieces(data, places):
            passed += inflater.feed(piece)
        passed += inflater.finish()
    assert (passed == data) == (VALUE not in b"".join(members))
    assert VALUE not in passed
    reached("whole", passed == data)
    reached("cut off", passed != data)


@fuzz
@given(st.lists(texts, max_size=3), cuts)
def test_websocket_frames_keep_their_shape(reached, payloads, places):
    def framed(data):
        size = bytes([len(data)]) if len(data) < 126 else b"\x7e" + len(data).to_bytes(2, "big")
        return b"\x82" + size + data

    passed = b"".join(map(Frames(NEEDLES).feed, pieces(b"".join(map(framed, payloads)), places)))
    assert passed == b"".join(framed(each.replace(VALUE, b"*" * len(VALUE))) for each in payloads)
    reached("a long one", any(len(each) > 125 for each in payloads))


words = st.lists(
    st.sampled_from([b"PLACE", b"Bearer ", b":", b"a", b"/", b"..", b"%2e"]), max_size=4
)
words = words.map(b"".join)
SAFE = [b"Authorization", b"x-api-key", b"Private-Token"]
UNSAFE = [b"Cookie", b"User-Agent", b"Sec-WebSocket-Key", b"Idempotency-Key", b"X-Amz-Meta-Key"]


@fuzz
@given(
    st.sampled_from([b"GET", b"HEAD", b"PUT", b"get"]),
    st.builds(bytes.__add__, st.sampled_from([b"/", b"/own/"]), words),
    st.lists(
        st.tuples(
            st.sampled_from(SAFE + UNSAFE),
            words | words.map(lambda pair: b"Basic " + base64.b64encode(pair)),
        ),
        max_size=4,
    ),
    st.booleans(),
)
def test_a_value_goes_only_where_it_should(reached, method, path, headers, is_safe):
    swaps = [
        Swap("KEY", "PLACE", ["example.com"]),
        Swap("login", "L", ["example.com"], True, "/own/"),
    ]
    swapper = Swapper(swaps, {"PLACE": [VALUE.decode()], "L": [LOGIN.decode()]})
    try:
        passed = swapper.rewritten(
            method, Target("example.com", 443, path), headers, swaps, is_safe
        )
    except Refusal:
        reached("refused")
        assert not is_safe
        return
    for name, value in passed:
        plain = base64.b64decode(value[6:]) if value.startswith(b"Basic ") else value
        if VALUE in plain:
            reached("swapped")
            assert is_safe and name in SAFE
        if value == LOGIN:
            reached("logged in")
            assert is_safe and method in (b"GET", b"HEAD")
            assert path.startswith(b"/own/") and b"/../" not in path.replace(b"%2e", b".") + b"/"
    assert [each for each in passed if each[0] in UNSAFE] == [h for h in headers if h[0] in UNSAFE]
