import os
import socket
import subprocess

import pytest
from harness import assert_refused

import sfw_sandbox as sfw


def step(script, **settings):
    config = sfw.Config(**settings or {"continue_": True})
    return sfw.run(["sh", "-ec", script], config, text=True, check=True)


def test_a_later_run_sees_what_the_earlier_one_left(project):
    subprocess.run(["sh", "-c", "mkdir d; touch gone d/gone mode"], check=True)
    look = "find . ! -type d -printf '%p %m %n %l\n' | sort; stat -c '%y %a' a; stat -c %a closed"
    making = """rm -r gone d; chmod 700 mode; echo a >a; ln a twin; ln -s a link
        mkdir closed; echo b >closed/b; chmod 666 closed/b; chmod 500 closed"""
    first = step(f"{making}; {look}", cow=True)
    second = step(f"{look}; touch new")
    assert second.stdout == first.stdout
    assert "new" not in step("ls", from_id=first.id).stdout
    sfw.Run(first.id).remove()
    assert b"deleted file" in sfw.Changes(second.id).patch()
    sfw.Changes(second.id).apply()
    assert sorted(os.listdir(project)) == ["a", "closed", "link", "mode", "new", "twin"]
    (project / "closed").chmod(0o700)


def test_conflicts_are_judged_against_what_the_first_run_saw(project):
    (project / "d").mkdir()
    for name in ("edited", "deleted", "later", "d/old"):
        (project / name).write_text("original\n")
    step("echo run >edited; echo run >added; rm -r deleted d", cow=True)
    for name in ("edited", "deleted", "added", "later", "d/new"):
        (project / name).write_text("host\n")
    assert step("cat edited later; ls d; echo more >>later").stdout == "run\nhost\nnew\n"
    with pytest.raises(sfw.ConflictError) as conflict:
        sfw.Changes().apply()
    assert conflict.value.paths == ["added", "deleted", "edited"]
    sfw.Changes().apply(exclude=conflict.value.paths)
    assert (project / "later").read_text() == "host\nmore\n"
    assert os.listdir(project / "d") == ["new"]


def test_what_was_applied_is_not_brought_back(project):
    step("echo run >a", cow=True)
    sfw.Changes().apply()
    (project / "a").write_text("host\n")
    result = step("cat a")
    assert (result.stdout, result.changes) == ("host\n", None)


def test_a_set_that_cannot_be_gone_on_from(own_sfw):
    assert_refused(own_sfw("run", "--continue", "true"), "no change set")
    first = own_sfw.report("--cow", "sh", "-c", "mkdir build; touch build/a")["id"]
    assert_refused(own_sfw("run", "--continue", "--rw=build", "true"), "a mount covers its build")
    assert not (own_sfw.project / "build/a").exists()
    other = own_sfw.folder("../other")
    assert_refused(own_sfw("run", "--from", first, "true", cwd=other), str(own_sfw.project))
    own_sfw("create", "--id=box", "--continue")
    assert own_sfw("exec", "box", "ls", "build").stdout == "a\n"
    assert_refused(own_sfw("run", "--continue", "true"), "still running", f"--from {first}")


def test_a_commit_in_a_worktree_is_carried_on(own_sfw):
    commit = "git -c user.name=a -c user.email=a commit -q --allow-empty -m"
    own_sfw.bash(f"git init -q; {commit} first; git worktree add -q ../tree")
    own_sfw.sh(f"{commit} second", "--cow", cwd=own_sfw.home / "tree")
    done = own_sfw.sh("git log --format=%s", "--continue", cwd=own_sfw.home / "tree")
    assert done.stdout == "second\nfirst\n"


def test_a_set_applies_on_top_of_its_base(project):
    first = step("echo 1 >f; echo 1 >g", cow=True).id
    step("echo 2 >f; rm g")
    sfw.Changes(first).apply()
    outcome = sfw.Changes().apply()
    assert (project / "f").read_text() == "2\n"
    assert [item["path"] for item in outcome["left_out"]] == ["g"]


def test_the_stack_is_never_dropped_in_silence(project):
    step("touch a", cow=True)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(sfw.SandboxError):
        sfw.start(["true"], sfw.Config(continue_=True, publish=[taken.getsockname()[1]]))
    assert step("ls").stdout == "a\n"
    step("true", cow=True)
    assert "starts afresh" in step("true").hints[0]
