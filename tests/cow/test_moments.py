"""The host acts at just those moments at which a busy machine leaves us behind."""

import subprocess
import time

import pytest
from harness import eventually, tree

import sfw_sandbox as sfw
from sfw_sandbox._cow import lookout, recorder
from sfw_sandbox._cow.baseline import Baseline
from sfw_sandbox._cow.recorder import Recorder
from sfw_sandbox._cow.saver import Saver
from sfw_sandbox._sys import inotify


def host(script):
    subprocess.run(["sh", "-ec", script], check=True)


@pytest.fixture
def run(project, monkeypatch):
    """Runs a script with no save but the last, after the host's `first` and before its `last`."""
    monkeypatch.setattr(recorder, "_FIRST_PAUSE", 600)
    start, take = Recorder.start, Saver.take
    host("mkdir -p d/sub; touch d/a d/sub/b")

    def run(script, first="", last=""):
        def started(self, lease):
            start(self, lease)
            host(first)
            self.before_job()
            monkeypatch.setattr(Saver, "take", taking)

        def taking(*arguments, **keywords):
            monkeypatch.setattr(Saver, "take", take)
            host(last)
            take(*arguments, **keywords)

        monkeypatch.setattr(Recorder, "start", started)
        sfw.run(["sh", "-ec", script], sfw.Config(cow=True), check=True)

    return run


@pytest.mark.parametrize("script", ["rm -r d; mkdir d", "rm -r d"])
def test_what_the_host_adds_to_a_removed_directory_before_the_save_is_kept(project, run, script):
    run(script, last="mkdir d/new; touch d/new/c d/e")
    sfw.Changes().apply()
    assert sorted(tree(project)) == ["d", "d/e", "d/new", "d/new/c"]


@pytest.mark.parametrize(
    ("script", "last", "path"),
    [
        ("rm -r d; mkdir d", "echo host >d/a", "d/a"),
        ("echo job >d/sub/b", "mv d ../away; cp -r ../away d", "d/sub/b"),
        ("rm -r d", "mv d ../away; cp -r ../away d", "d/a"),
        ("rm -r d/sub", "mv d/sub ../away; mkdir d/sub", "d/sub"),
        ("chmod 750 d", "chmod 700 d", "d"),
        ("mkdir new", "mkdir -m 700 new", "new"),
        ("echo job >d/a", "rm d/a", "d/a"),
        ("touch d/sub/new", "rm -r d/sub", "d/sub"),
        ("rm d/a; mkdir d/a", "rm d/a", "d/a"),
        ("echo job >d/a", "mv d/sub/b d/a", "d/a"),
    ],
)
def test_what_the_host_changes_before_the_save_is_never_undone(run, script, last, path):
    run(script, last=last)
    with pytest.raises(sfw.ConflictError) as refusal:
        sfw.Changes().apply()
    assert path in refusal.value.paths


def test_what_the_host_added_before_the_job_goes_with_its_directory(project, run):
    run("rm -r d", first="mkdir d/new; touch d/new/c d/e")
    sfw.Changes().apply()
    assert not tree(project)


@pytest.mark.parametrize("first", ["rm -r d/sub", "rm -r d/sub; ln -s nowhere d/sub"])
def test_a_directory_that_went_before_it_was_watched_may_be_made_again(project, run, first):
    run("rm -f d/sub; mkdir d/sub; echo job >d/sub/b", first=first)
    sfw.Changes().apply()
    assert (project / "d/sub/b").read_text() == "job\n"


def test_a_new_file_is_no_conflict_though_the_host_was_quicker_than_the_first_listing(
    project, run, monkeypatch
):
    walk = Baseline._walk
    monkeypatch.setattr(Baseline, "_walk", lambda *given: (time.sleep(0.5), walk(*given)))
    run("touch new d/new d/sub/new", first="touch mine d/mine")
    assert sfw.Changes().apply()["applied"] == ["d/new", "d/sub/new", "new"]


def test_a_file_that_came_and_went_with_no_event_may_be_made_again(project, run, monkeypatch):
    def twice(self):
        before_job(self)
        host("rm d/mine")
        before_job(self)

    before_job = Recorder.before_job
    monkeypatch.setattr(Recorder, "before_job", lambda self: twice(self) if is_due() else [])
    monkeypatch.setattr(lookout, "raises_events", lambda path: False)
    monkeypatch.setattr(inotify.Watches, "offer", lambda *arguments: None)
    is_due = (project / "d/mine").exists
    run("echo job >d/mine", first="touch d/mine")
    assert sfw.Changes().apply()["applied"] == ["d/mine"]


def test_a_new_directory_that_a_watching_program_enters_before_we_do(project, monkeypatch):
    def enter_first(self):
        host("mkdir new")
        eventually((project.parent / "out/entered").exists)
        self.before_job()
        host("touch ../out/followed")

    script = """
import ctypes, os, time
libc = ctypes.CDLL(None)
libc.inotify_add_watch(libc.inotify_init(), b".", 0x100)
while not os.path.exists("new"):
    time.sleep(0.01)
os.chdir("new")
open("../../out/entered", "w").close()
while not os.path.exists("../../out/followed"):
    time.sleep(0.01)
open("file", "w").close()
"""
    host("mkdir ../out")
    monkeypatch.setattr(Recorder, "_keep_up", enter_first)
    sfw.run(
        ["python3", "-c", script],
        sfw.Config(cow=True, mounts=[sfw.Mount("../out", writable=True)]),
        check=True,
    )
    assert sfw.Changes().apply()["applied"] == ["new/file"]
