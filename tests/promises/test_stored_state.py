"""The first promise: a state directory that a release wrote opens whole.

The fixtures are that directory and the release's own answers about it; see `record.py`.
"""

import os
import time

import pytest
from harness import assert_refused
from promises import stored

import sfw_sandbox

pytestmark = pytest.mark.fresh_state

SETS = {release: stored.load(release, "change-sets.json") for release in stored.RELEASES}
WHOLE = [(r, name) for r, sets in SETS.items() for name in sets if "steps" in sets[name]]
SINCE_PROFILES = pytest.mark.parametrize("release", stored.RELEASES[1:])


@pytest.fixture(params=stored.RELEASES)
def release(request):
    return request.param


@pytest.fixture
def old(own_sfw, release):
    """The command, with the release's state. Its tombstones are new."""
    stored.restore(own_sfw, release)
    return own_sfw


def assert_holds(released, today):
    assert list(stored.differences(released, today)) == []


def test_the_comparison_allows_only_additions():
    released = {"a": [{"b": 1}]}
    assert_holds(released, {"a": [{"b": 1, "new": 2}], "new": 3})
    for today in ({}, {"a": []}, {"a": [{}]}, {"a": [{"b": 2}]}, {"a": [{"b": 1}, {"b": 1}]}):
        assert list(stored.differences(released, today))


def test_ps_lists_every_record(old, release):
    assert_holds(stored.load(release, "ps.json", old.home), stored.answer(old, "ps --json"))
    table = old("ps").stdout
    assert [name for name in stored.load(release, "records.json") if name not in table] == []


@pytest.mark.parametrize("command", ["status --json", "wait --json", "wait", "logs", "logs --json"])
def test_every_record_gives_the_same_answer(old, release, command):
    records = stored.load(release, "records.json", old.home)
    released = {name: answers[command] for name, answers in records.items()}
    assert_holds(released, {name: stored.answer(old, f"{command} {name}") for name in records})


@pytest.mark.parametrize(("release", "name"), WHOLE)
def test_a_change_set_gives_the_same_patch_and_the_same_tree(sfw, release, name):
    stored.restore(sfw, release)
    released = stored.load(release, "change-sets.json", sfw.home)[name]
    for step in released["steps"]:
        step["answer"].get("json", {}).pop("digest", None)  # It depends on the project's path.
        assert_holds(step["answer"], stored.answer(sfw, f"{step['command']} {released['id']}"))
        if step["tree"]:
            assert stored.listing(sfw.home / name) == step["tree"]


def test_a_change_set_is_found_by_its_directory(old, release):
    assert old.json("diff", "--json", cwd=old.home / "edits")["id"] == SETS[release]["edits"]["id"]


@pytest.mark.parametrize(
    ("name", "additions"),
    [("cut-off", {"m1.img", "m2.img", "m3.img", "m4.img"}), ("lost-snapshot", {"early"})],
)
def test_a_set_that_is_not_whole_lists_its_additions_and_deletes_nothing(
    old, release, name, additions
):
    changes = old.json("diff", "--json", SETS[release][name]["id"])["changes"]
    changes = [change for change in changes if not change["path"].startswith(("d/d/", "zdata"))]
    assert {change["path"] for change in changes if change["change"] == "added"} == additions
    before = stored.listing(old.home / name)
    assert_refused(old("apply", SETS[release][name]["id"]), "incomplete")
    assert old("apply", "--force", SETS[release][name]["id"]).returncode == 0
    assert all(entry in stored.listing(old.home / name) for entry in before)


def test_python_reads_the_same(old, release, monkeypatch):
    monkeypatch.setenv("SFW_SANDBOX_STATE_DIR", str(old.state))
    listed = stored.load(release, "ps.json", old.home)["json"]
    assert [entry.id for entry in sfw_sandbox.ps()] == [entry["id"] for entry in listed]
    # The release wrote this file for the run's --report.
    assert_holds(stored.load(release, "report.json"), sfw_sandbox.Run("failed").wait().to_dict())
    result = sfw_sandbox.Run("exited").wait()
    assert (result.stdout, result.stderr) == (b"out\ncaf\xc3\xa9 \xff\0\r\n", b"err \xfe")
    patch = "".join(SETS[release]["edits"]["steps"][0]["answer"]["lines"])
    assert sfw_sandbox.Changes(SETS[release]["edits"]["id"]).patch() == os.fsencode(patch)


def test_a_retried_start_finds_the_old_run(old):
    before = old.json("status", "--json", "signaled")
    done = old("run", "-d", "--id=signaled", "--", *before["command"])
    assert (done.returncode, done.stdout) == (0, "signaled\n")
    assert old.json("status", "--json", "signaled") == before


@pytest.mark.parametrize("name", ["removed", "abandoned"])
def test_a_tombstone_holds_for_an_hour(old, name):
    for age, refused in ((3000, True), (3601, False)):
        os.utime(old.state / "tombstones" / name, (0, time.time() - age))
        done = old("run", "-d", f"--id={name}", "true")
        if refused:
            assert_refused(done, "removed")
        else:
            assert (done.returncode, done.stdout) == (0, f"{name}\n")


def test_every_record_can_be_removed(old, release):
    assert old("rm", *stored.load(release, "records.json")).returncode == 0
    assert list((old.state / "runs").iterdir()) == []


@SINCE_PROFILES
def test_a_run_goes_on_from_a_stack(old):
    done = old.sh("cat a b d; ls", "--continue", cwd=old.home / "stack")
    assert done.stdout.split() == ["first", "old", "second", "third", "a", "b", "d"]


@SINCE_PROFILES
def test_what_was_reviewed_and_what_was_passed_over(old, release, monkeypatch):
    assert old.json("diff", "--json", cwd=old.home / "passed-over")["changes"] == []
    monkeypatch.setenv("SFW_SANDBOX_STATE_DIR", str(old.state))
    accepted = sfw_sandbox.Changes("accepted")
    assert (accepted.was_reviewed, accepted.changed_since_review) == (True, False)
    assert not sfw_sandbox.Changes(SETS[release]["edits"]["id"]).was_reviewed


@SINCE_PROFILES
def test_a_profile_and_a_cache(old, release):
    released = stored.load(release, "profile.json", old.home)
    assert_holds(released, stored.answer(old, "profile show --json all"))
    assert [cache["key"] for cache in old.json("cache", "list", "--json")] == ["kept"]
    assert old.sh("cat ~/file", "--cache-key=kept").stdout == "kept\n"
