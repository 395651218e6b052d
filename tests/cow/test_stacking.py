import json
import os
import shutil
import socket
import subprocess
import time

import pytest
from harness import assert_refused, tree

import sfw_sandbox as sfw


def step(script, **settings):
    config = sfw.Config(**settings or {"continue_": True})
    return sfw.run(["sh", "-ec", script], config, text=True, check=True)


def host(script):
    subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)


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


def test_a_restored_file_is_saved_when_it_is_written_by_another_name(project):
    step("mkdir -p d/e; echo 1 | tee d/e/a d/e/b", cow=True)
    step("ln d/e/a twin; echo 2 >>twin; rm d/e/b")
    sfw.Changes().apply()
    assert (os.listdir(project / "d/e"), (project / "d/e/a").read_text()) == (["a"], "1\n2\n")


def test_no_run_goes_on_with_an_old_copy_of_what_the_host_has_changed(project):
    (project / "d").mkdir()
    for name in ("edited", "deleted", "gone", "later", "d/old"):
        (project / name).write_text("original\n")
    step("echo run | tee edited added gone kept; rm -r deleted d", cow=True)
    for name in ("later", "d/new"):
        (project / name).write_text("host\n")
    assert step("cat edited later; ls d; echo more >>later").stdout == "run\nhost\nnew\n"
    for name in ("edited", "deleted", "added"):
        (project / name).write_text("host\n")
    (project / "gone").unlink()
    with pytest.raises(sfw.ConflictError, match=r"cannot be merged.*--exclude") as conflict:
        step("true")
    assert conflict.value.paths == sfw.Changes().outdated == ["added", "deleted", "edited", "gone"]
    sfw.Changes().apply(exclude=conflict.value.paths)
    assert (project / "later").read_text() == "host\nmore\n"
    assert os.listdir(project / "d") == ["new"]
    assert b"+run" in sfw.Changes().patch(["edited"])


@pytest.mark.parametrize("version", [2, 4])
def test_a_run_that_has_committed_keeps_its_own_index(project, version):
    git = "git -c user.name=a -c user.email=a"
    host(f"git init -q; touch a b; git add .; git update-index --index-version {version}")
    step(f"{git} commit -qm inside; echo 1 >a; git add a", cow=True)
    before = (project / ".git/index").read_bytes()
    host("touch -d 2001-01-01 b; git status -s")
    assert (project / ".git/index").read_bytes() != before
    assert step("git log --format=%s").stdout == "inside\n"
    host("git rm -q --cached b")
    assert step("git status -s").stdout == "M  a\n"


@pytest.mark.parametrize("removal", ["none", "rm", "prune"])
def test_a_revert_of_an_earlier_set_stands(project, removal):
    original = "echo 0 | tee edited deleted again; touch mode; chmod 644 mode; rm -f added"
    host(original)
    first = step("echo 1 | tee edited added again; rm deleted; chmod 755 mode", cow=True).id
    second = step("echo 2 >again").id
    third = step("touch new").id
    before = tree(project)
    sfw.Changes(first).apply()
    host(original)
    if removal == "rm":
        sfw.Run(first).remove()
        sfw.Run(second).remove()
    elif removal == "prune":
        assert sfw.prune() == [first]
    for act in (sfw.Changes().apply, lambda: step("true")):
        with pytest.raises(sfw.ConflictError) as conflict:
            act()
        assert conflict.value.paths == ["again"]
    outcome = sfw.Changes().apply(exclude=["again"])
    assert [item["path"] for item in outcome["left_out"]] == ["added", "deleted", "edited", "mode"]
    assert tree(project) == before | {"new": (0o644, b"")}
    sfw.Changes(third).apply(force=True)
    assert (project / "edited").read_text() == "1\n"


def test_a_run_after_a_revert_sees_it_and_may_make_the_change_again(project):
    host("echo 0 >f")
    first = step("echo 1 >f", cow=True).id
    step("touch g")
    sfw.Changes(first).apply()
    host("echo 0 >f")
    assert step("cat f; echo 1 >f").stdout == "0\n"
    assert sfw.Changes().apply()["applied"] == ["f", "g"]


def test_a_stack_from_an_earlier_release_keeps_a_revert_and_its_base(project, state):
    first = step("echo 1 >f", cow=True).id
    step("touch g")
    for listing in state.glob("runs/*/changes.json"):
        fields = json.loads(listing.read_text())
        del fields["put_back"], fields["touched"]
        for change in fields["changes"]:
            del change["makers"], change["mtime"], change["old_mtime"]
        listing.write_text(json.dumps(fields))
    now = time.time()
    sfw.Changes(first).apply()
    shutil.rmtree(state / "applied")
    assert now - 600 < (project / "f").stat().st_mtime < now
    (project / "f").unlink()
    assert sfw.prune() == []
    assert sfw.Changes().apply()["applied"] == ["g"]


def test_what_was_not_reviewed_stays_so_in_the_next_run(project):
    first = step("touch seen", cow=True).id
    sfw.Changes().mark_reviewed()
    step("true")
    assert not sfw.Changes().changed_since_review
    step("touch unseen other")
    sfw.Run(first).remove()
    step("true")
    sfw.Changes().mark_reviewed(["other"])
    assert sfw.Changes().changed_since_review
    sfw.Changes().mark_reviewed()
    assert not sfw.Changes().changed_since_review


def test_a_failed_compile_hands_the_set_on_with_its_verdict(project):
    config = sfw.Config(from_id=step("touch a", cow=True).id)
    result = sfw.run_code("?", config, lang="c")
    status = sfw.Run(result.changes["id"]).status()
    assert (status.status, status.message) == ("exited", result.message)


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
    own_sfw("exec", "box", "touch", "build/b")
    assert own_sfw("run", "--from=box", "ls", "build").stdout == "a\nb\n"


def test_a_commit_in_a_worktree_is_carried_on(own_sfw):
    commit = "git -c user.name=a -c user.email=a commit -q --allow-empty -m"
    own_sfw.bash(f"git init -q; {commit} first; git worktree add -q ../tree")
    own_sfw.sh(f"{commit} second", "--cow", cwd=own_sfw.home / "tree")
    done = own_sfw.sh("git log --format=%s", "--continue", cwd=own_sfw.home / "tree")
    assert done.stdout == "second\nfirst\n"


def test_a_set_applies_on_top_of_its_base(project):
    host("echo 0 | tee back gone")
    first = step("echo 1 | tee f g back; rm gone", cow=True).id
    second = step("echo 2 >f; rm g; echo 0 | tee back gone").id
    step("true")
    sfw.Run(second).remove()
    sfw.Changes(first).apply()
    assert b"-1\n+0\n" in sfw.Changes().patch()
    assert step("ls; cat back").stdout == "back\nf\ngone\n0\n"
    sfw.Changes().apply()
    assert {name: entry[1] for name, entry in tree(project).items()} == {
        "back": b"0\n",
        "f": b"2\n",
        "gone": b"0\n",
    }
    assert (len(sfw.prune()), sfw.ps()) == (3, [])


def test_the_stack_is_never_dropped_in_silence(project):
    step("touch a", cow=True)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(sfw.SandboxError):
        sfw.start(["true"], sfw.Config(continue_=True, publish=[taken.getsockname()[1]]))
    assert step("ls").stdout == "a\n"
    step("true", cow=True)
    assert "starts afresh" in step("true").hints[0]
