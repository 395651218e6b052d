"""What the host accepts from the worker. No job can forge it, so the decoders are fed directly."""

import io

import pytest

from sfw_sandbox._wire.entries import END, FILE, Entry, Reader
from sfw_sandbox._wire.messages import EventDecoder, ProtocolError


def test_an_event_that_never_ends_is_refused():
    decoder = EventDecoder()
    assert decoder.feed(b"star") == []
    assert decoder.feed(b"ted\n") == [("started", [])]
    with pytest.raises(ProtocolError, match="overlong"):
        for _ in range(100):
            decoder.feed(b"x" * 10)


@pytest.mark.parametrize("name", [b"..", b"../a", b"a/../../b", b"/a", b"a//b", b"a/.", b"a\0"])
def test_a_file_name_that_could_lead_elsewhere_is_refused(name):
    def received(name):
        stream = io.BytesIO(Entry(FILE, name).encode() + Entry(END).encode())
        return [entry.name for entry in Reader(stream.read)]

    assert received(b"a/..b") == [b"a/..b"]
    with pytest.raises(ProtocolError, match="unsafe"):
        received(name)
