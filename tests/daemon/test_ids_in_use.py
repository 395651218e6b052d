"""An id in use never hands back a sandbox that can reach other things."""

import pytest
from harness import assert_refused

import sfw_sandbox

FIRST = ["--ro=../data", "--hide=.env", "--allow-net=example.com"]


@pytest.mark.parametrize("verb", [["create"], ["run", "-d"]], ids=["create", "run"])
def test_another_reach_is_an_error_and_other_limits_a_notice(own_sfw, verb):
    own_sfw.folder("../data")
    own_sfw.write(".env")
    own_sfw.write("other")
    own_sfw.write("../sibling/.env")

    def start(*flags, **options):
        command = ["sleep", "600"] if "run" in verb else []
        return own_sfw(*verb, "--id=a", *flags, *command, **options)

    assert start(*FIRST).returncode == 0
    for more in ("--rw=.", "--cow", "--hide=other", "--allow-net=example.org", "--no-cwd"):
        assert_refused(start(*FIRST, more), "in use")
    for index in range(len(FIRST)):
        assert_refused(start(*FIRST[:index], *FIRST[index + 1 :]), "in use")
    assert_refused(start(*FIRST, cwd=own_sfw.folder("../sibling")), "in use")
    again = start(*reversed(FIRST))
    assert (again.stdout, again.stderr) == ("a\n", "")
    shorter = start(*FIRST, "-t9")
    assert (shorter.stdout, "keeps its own timeout" in shorter.stderr) == ("a\n", True)


def test_a_runs_own_writes_do_not_spoil_its_retry(own_sfw):
    args = ["run", "-d", "--id=a", "--rw=.", "--report=r", "git", "init", "-q"]
    own_sfw(*args)
    own_sfw("wait", "a")
    assert own_sfw(*args).stdout == "a\n"
    assert '"exited"' in (own_sfw.project / "r").read_text()


def test_a_sandbox_that_lacks_a_mask_is_not_handed_back(own_sfw):
    args = ["create", "--id=a", "--hide=.env"]
    assert own_sfw(*args).stdout == own_sfw(*args).stdout == "a\n"
    own_sfw.write(".env", "secret")
    assert_refused(own_sfw(*args), "masks")


def test_only_the_creators_block_ends_a_sandbox(project):
    with sfw_sandbox.Sandbox(id="a") as box:
        with sfw_sandbox.Sandbox(id="a") as guest:
            guest.files.write("/tmp/a", "x")
        assert box.files.read("/tmp/a") == b"x"
    assert sfw_sandbox.ps() == []
