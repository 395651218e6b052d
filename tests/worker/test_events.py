"""The host's side of the worker's events. No job can forge one, so the decoder is fed directly."""

import pytest

from sfw_sandbox._wire.messages import EventDecoder, ProtocolError


def test_an_event_that_never_ends_is_refused():
    decoder = EventDecoder()
    assert decoder.feed(b"star") == []
    assert decoder.feed(b"ted\n") == [("started", [])]
    with pytest.raises(ProtocolError, match="overlong"):
        for _ in range(100):
            decoder.feed(b"x" * 10)
