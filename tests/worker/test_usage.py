"""Whom the worker ends when a sandbox goes over its memory limit."""

import time

from sfw_sandbox._worker import usage


def test_an_order_that_was_on_its_way_ends_no_second_job(monkeypatch):
    jobs = {"small": (1, 0), "hog": (100, 0)}
    monkeypatch.setattr(usage, "by_tag", lambda: jobs)
    history, before = usage.MemoryHistory(None), time.time()
    assert history.culprit(10, before) == "hog"
    del jobs["hog"]
    assert history.culprit(10, before) is None
    assert history.culprit(10, time.time()) == "small"
