"""A job that changes a file in the instant between the worker's look at it and its reading."""

import errno
import os
from types import SimpleNamespace

import pytest

from sfw_sandbox._wire.packing import failure
from sfw_sandbox._worker.layer import Layer


@pytest.mark.parametrize(("number", "is_reported"), [(errno.ENXIO, False), (errno.EIO, True)])
def test_a_file_that_became_a_whiteout_is_no_failure(tmp_path, monkeypatch, number, is_reported):
    def refuse(*_):
        raise OSError(number, "")

    (tmp_path / "index.lock").write_text("a")
    top = os.open(tmp_path, os.O_DIRECTORY)
    layer = Layer(SimpleNamespace(uppers={b"": top}, opaque=b"user.overlay.opaque"))
    # No job can be timed to that instant.
    monkeypatch.setattr(type(layer.upper), "open", refuse)
    try:
        sent = list(layer.changes(room=100))
    finally:
        os.close(layer.events)
        os.close(top)
    assert (failure(b"index.lock", number).encode() in sent) == is_reported
