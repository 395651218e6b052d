"""A change set is whole, or says that it is not; and it is the one that the user means."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from harness import assert_refused, eventually, role, tree

import sfw_sandbox
from sfw_sandbox._daemon import client

SUPERVISOR = "-IS"


def disk_usage(path):
    return int(subprocess.check_output(["du", "-sk", path]).split()[0]) * 1024


def blobs(sfw):
    return sorted(path.read_bytes() for path in sfw.state.glob("runs/*/blobs/*"))


def on_a_small_disk(sfw, script):
    sfw.folder(sfw.state)
    mount = 'mount -t tmpfs -o size=8m,mode=700 tmpfs "$SFW_SANDBOX_STATE_DIR"'
    sfw.write("../script", f"{mount}\n{script}")
    return sfw.bash("unshare -Urm bash ../script")


def test_a_set_that_was_cut_off_says_so_and_deletes_nothing(sfw):
    sfw.write("data/x", "precious")
    deep = "d/" * 210
    report = sfw.report("-q", "--cow", "sh", "-c", f"mkdir -p {deep}; mv data {deep}; touch a")
    assert "INCOMPLETE" in report["stderr"]
    assert "levels deep" in report["changes"]["incomplete"]
    assert "incomplete" in sfw("ps").stdout
    shown = sfw("diff")
    assert ("INCOMPLETE" in shown.stderr, "data/x" in shown.stdout) == (True, False)
    assert_refused(sfw("apply"), "incomplete", "--force")
    assert sorted(tree(sfw.project)) == ["data", "data/x"]
    assert "data: an incomplete set deletes nothing" in sfw("apply", "--force").stderr
    assert {"a", "data/x"} <= tree(sfw.project).keys()


def test_sparse_files_and_hard_links_stay_small(own_sfw):
    script = """
        for n in 1 2 3 4 5 6; do echo $n >s$n; truncate -s 30M s$n; echo end >>s$n; done
        head -c 8M /dev/urandom >big; for n in $(seq 40); do ln big link$n; done
    """
    report = own_sfw.report("--cow", "--tmp-mib=32", "sh", "-c", script)
    assert report["changes"].keys() == {"id", "count", "added", "changed", "deleted"}
    assert own_sfw("apply").returncode == 0
    assert (own_sfw.project / "s6").read_bytes() == b"6\n".ljust(30 << 20, b"\0") + b"end\n"
    assert (own_sfw.project / "link40").samefile(own_sfw.project / "big")
    assert max(disk_usage(own_sfw.state), disk_usage(own_sfw.project)) < 10 << 20


def test_the_latest_run_counts_even_if_it_changed_nothing(own_sfw):
    own_sfw.write("f", "good")
    rejected = own_sfw.report("--cow", "sh", "-c", "echo rejected >f")["changes"]["id"]
    own_sfw.sh("true", "--cow")
    for verb in ("diff", "apply"):
        done = own_sfw(verb)
        assert (done.returncode, "changed nothing" in done.stderr) == (0, True)
    facts = own_sfw.json("diff", "--json")
    assert own_sfw("apply", facts["id"], "--digest", facts["digest"]).returncode == 0
    assert (own_sfw.project / "f").read_text() == "good"
    own_sfw("apply", rejected)
    assert (own_sfw.project / "f").read_text() == "rejected\n"
    own_sfw("prune")
    assert list(own_sfw.state.glob("unchanged/*")) == []


def test_the_latest_run_counts_while_it_runs_and_if_it_was_killed(own_sfw):
    own_sfw.sh("touch older", "--cow")
    with own_sfw.start("run", "--cow", "sh", "-c", "touch a; echo; sleep 600") as run:
        try:
            run.stdout.readline()
            run_id = own_sfw.json("ps", "--json")[-1]["id"]
            assert own_sfw.json("diff", "--json")["id"] == run_id
            for args in (["rm", "-f", run_id], ["kill", run_id]):
                assert_refused(own_sfw(*args), "foreground")
        finally:
            run.kill()
    assert own_sfw.json("apply", "--json")["applied"] == ["a"]


def test_changes_are_kept_when_the_caller_fails(project):
    def fail(chunk):
        raise KeyError

    with pytest.raises(KeyError):
        argv = ["sh", "-c", "touch a; echo; sleep 600"]
        sfw_sandbox.run(argv, sfw_sandbox.Config(cow=True), on_stdout=fail)
    assert sfw_sandbox.Changes().apply()["applied"] == ["a"]


def test_a_digest_pins_what_was_reviewed(own_sfw):
    own_sfw("create", "--id=box", "--cow")
    own_sfw("exec", "box", "touch", "seen")
    digest = own_sfw.json("diff", "--json")["digest"]
    own_sfw("exec", "box", "touch", "unseen")
    assert_refused(own_sfw("apply", "--force", "--digest", digest), "digest")
    assert tree(own_sfw.project) == {}
    own_sfw("exec", "box", "rm", "unseen")
    assert own_sfw.json("apply", "--json", "--digest", digest)["applied"] == ["seen"]


def test_on_a_terminal_apply_stops_at_what_diff_has_not_shown(own_sfw):
    own_sfw("create", "--id=box", "--cow")
    shell = own_sfw.terminal()
    for command, code in (
        ("exec box touch a b", 0),
        ("diff", 0),
        ("apply --only a", 0),
        ("apply --only b", 0),
        ("exec box touch c", 0),
        ("apply", 125),
        ("diff --stat", 0),
        ("apply", 0),
    ):
        shell.sendline(f"sfw-sandbox {command}; echo code-$?")
        shell.expect(r"code-(\d+)")
        assert int(shell.match[1]) == code, command
    shell.close(force=True)


def lose_a_sandbox(sfw, written):
    sfw("create", "--id=lost", "--cow")
    sfw("exec", "lost", "touch", written)
    sfw("diff")
    role(sfw.processes(), SUPERVISOR).kill()
    eventually(lambda: not sfw.processes())


def test_the_snapshot_of_a_sandbox_that_an_earlier_release_lost_is_marked(own_sfw):
    lose_a_sandbox(own_sfw, "a")
    listing = own_sfw.state / "runs/lost/changes.json"
    listing.write_text(json.dumps(json.loads(listing.read_text()) | {"version": 2}))
    assert "lost, and this is an older snapshot" in own_sfw("diff").stderr
    assert_refused(own_sfw("apply"), "incomplete")
    assert own_sfw.json("apply", "--force", "--json")["applied"] == ["a"]


def test_a_supervisor_that_gets_hup_saves_the_changes(own_sfw):
    own_sfw("create", "--id=box", "--cow")
    own_sfw("exec", "box", "touch", "a")
    role(own_sfw.processes(), SUPERVISOR).send_signal(signal.SIGHUP)
    eventually(lambda: not own_sfw.processes())
    assert own_sfw.json("apply", "--json")["applied"] == ["a"]


def test_prune_keeps_work_that_was_not_applied(own_sfw):
    lose_a_sandbox(own_sfw, "snapshot")
    partly = own_sfw.report("--cow", "touch", "a", "b")["id"]
    own_sfw("apply", "--only=a")
    applied = own_sfw.report("--cow", "touch", "c")["id"]
    own_sfw("apply")
    kept = sorted(["lost", partly])
    assert own_sfw.json("prune", "--json") == {"removed": [applied], "kept": kept}
    assert f"kept {partly} for work" in own_sfw("prune").stderr
    assert_refused(own_sfw("apply"), applied, "pruned")
    assert own_sfw.json("apply", "--json", partly)["applied"] == ["b"]
    assert own_sfw("prune").stdout.split() == [partly]
    assert own_sfw("prune", "--force").stdout == "lost\n"
    assert list(own_sfw.state.glob("applied/*")) == []


def test_a_record_holds_the_verdict_and_none_of_what_was_brought_back(project, state):
    code = """def main():
        artifacts = __file__.rpartition("/")[0] + "/artifacts/"
        for name in ("kept", artifacts + "a.csv", artifacts + "the changes were not kept: x"):
            open(name, "w").write("1")
        return "canary"
    """
    result = sfw_sandbox.run_code(code, sfw_sandbox.Config(cow=True), workdir=".", fetch=["kept"])
    assert (result.value, result.files, len(result.artifacts)) == ("canary", {"kept": b"1"}, 1)
    assert "were not kept" in result.message
    (record,) = state.glob("runs/*/record.json")
    assert not re.search("canary|content_b64", record.read_text())
    assert sfw_sandbox.Changes().incomplete is None
    # Release 0.1.0 had only the message.
    fields = json.loads(record.read_text())
    del fields["project"], fields["result"]["changes"]
    record.write_text(json.dumps(fields))
    assert "older snapshot" in sfw_sandbox.Changes().incomplete


def test_no_answer_is_an_error(project, state, monkeypatch):

    monkeypatch.setattr(client, "PATIENCE", 0.2)
    with sfw_sandbox.Sandbox(sfw_sandbox.Config(cow=True), id="box") as box:
        box.run(["touch", "a"])
        (state / "runs/box/socket").rename(state / "away")
        with pytest.raises(sfw_sandbox.SandboxError, match="does not answer"):
            sfw_sandbox.Changes()
        (state / "away").rename(state / "runs/box/socket")
        assert sfw_sandbox.Changes().to_dict()["added"] == 1


def test_a_failed_save_is_told_at_once_and_the_sandbox_stays_until_it_is_safe(own_sfw):
    script = """
        sfw-sandbox create --id box --cow --disk 1g
        sfw-sandbox exec box sh -c 'echo a >a; head -c 5M /dev/urandom >big'; echo $?
        sfw-sandbox rm --force box; echo $?
        sfw-sandbox kill box; sleep 1; sfw-sandbox ps 2>&1 | grep -c 'not saved'
        mount -o remount,size=20m "$SFW_SANDBOX_STATE_DIR"; sfw-sandbox wait box
        sfw-sandbox apply >/dev/null; wc -c <big
    """
    done = on_a_small_disk(own_sfw, script)
    assert done.stdout.split() == ["box", "125", "125", "1", str(5 << 20)], done.stderr
    assert "cannot save the changes: No space left" in done.stderr
    assert "sfw-sandbox kill -s KILL box" in done.stderr


def test_a_shell_whose_work_is_saved_stops_on_a_full_disk(own_sfw):
    script = """
        sfw-sandbox shell touch a; sfw-sandbox shell touch b
        cat /dev/zero >"$SFW_SANDBOX_STATE_DIR/filler"
        timeout 60 sfw-sandbox shell --stop; echo $?
        rm "$SFW_SANDBOX_STATE_DIR/filler"; sfw-sandbox apply >/dev/null; ls
    """
    assert on_a_small_disk(own_sfw, script).stdout.split() == ["0", "a", "b"]


def test_the_wait_for_an_end_says_so_when_the_last_writes_do_not_fit(own_sfw):
    # The disk fills between the save that `rm` asks for and the last one.
    own_sfw.write(
        "../remove.py",
        """import sfw_sandbox
from sfw_sandbox._daemon import client
client.save_changes = lambda record: None
sfw_sandbox.Run("box").remove(force=True)""",
    )
    script = f"""
        sfw-sandbox create --id box --cow --disk 1g
        sfw-sandbox exec box sh -c 'head -c 5M /dev/urandom >big'
        timeout 60 {own_sfw.python} ../remove.py; echo $?
        mount -o remount,size=20m "$SFW_SANDBOX_STATE_DIR"; sfw-sandbox wait box
        sfw-sandbox apply >/dev/null; wc -c <big
    """
    done = on_a_small_disk(own_sfw, script)
    assert done.stdout.split() == ["box", "1", str(5 << 20)], done.stderr
    assert "box is ending, but its changes are not saved" in done.stderr


def test_a_sandbox_whose_work_does_not_fit_can_be_given_up(own_sfw):
    script = """
        sfw-sandbox create --id box --cow --disk 1g
        sfw-sandbox exec box touch a; sfw-sandbox exec box sh -c 'head -c 5M /dev/urandom >big'
        sfw-sandbox kill -s KILL box; sfw-sandbox wait box
        sfw-sandbox apply; echo $?; sfw-sandbox apply --force >/dev/null; ls a
    """
    assert on_a_small_disk(own_sfw, script).stdout.split() == ["box", "125", "a"]


def test_a_full_disk_keeps_what_fits_of_a_run(own_sfw):
    own_sfw.write("old", "precious")
    script = """
        sfw-sandbox run --cow --disk 1g sh -c \
            'head -c 5M /dev/urandom | cat - old >big; rm old; touch a z'
        echo $?; sfw-sandbox apply; echo $?; sfw-sandbox apply --force >/dev/null; ls a old z
    """
    done = on_a_small_disk(own_sfw, script)
    assert done.stdout.split() == ["125", "125", "a", "old", "z"]
    assert "INCOMPLETE" in done.stderr


def test_superseded_content_goes_once_nobody_holds_it(project, state):
    def stored():
        return {path.read_bytes()[:1] for path in state.glob("runs/*/blobs/*")}

    def write(letter):
        code = f"open('b', 'w').write('{letter}' * (70 << 20))"
        box.run(["sh", "-c", 'python3 -c "$0"; mv b a', code], check=True)

    with sfw_sandbox.Sandbox(sfw_sandbox.Config(cow=True)) as box:
        box.files.write("a", "0\n")
        held = sfw_sandbox.Changes(box.id)
        write("x")
        assert (b"0" in stored(), b"+0\n" in held.patch()) == (True, True)
        del held
        box.files.write("a", "1\n")
    assert stored() == {b"1"}


def test_hidden_originals_are_never_copied(own_sfw):
    for name in (".git/config", "keys/.git/config", "sub/.env"):
        own_sfw.write(name, "secret")
    own_sfw.write("shown", "public")
    own_sfw.sh(
        "rm -rf .git keys sub shown",
        "--cow",
        "--hide=.git/config",
        "--hide=keys",
        "--hide=sub/.env",
    )
    assert blobs(own_sfw) == [b"public"]


def test_what_a_mount_covered_is_not_deleted(own_sfw):
    covered = own_sfw.write("sub/data/a", "never seen inside")
    own_sfw.folder("../other")
    own_sfw.sh("mv sub moved", "--cow", f"--ro=../other:{covered.parent}")
    assert "sub/data: it is protected" in own_sfw("apply").stderr
    assert covered.exists()


def test_removing_the_package_under_live_runs_loses_nothing(own_sfw):
    copy = shutil.copytree(os.path.dirname(sfw_sandbox.__file__), own_sfw.base / "old/sfw_sandbox")
    old = [own_sfw.python, "-m", "sfw_sandbox"]
    env = {"PYTHONPATH": str(copy.parent)}
    script = "touch $0; echo; until [ -e /data/go ]; do sleep 0.05; done; echo failed; exit 3"
    options = ["--cow", f"--ro={own_sfw.folder('../data')}:/data", "sh", "-c", script]
    own_sfw.host(*old, "create", "--id=box", "--cow", env=env)
    own_sfw("exec", "box", "touch", "box")
    own_sfw.host(*old, "run", "-d", "--id=background", *options, "background", env=env)
    with own_sfw.popen([*old, "run", *options, "foreground"], env=env) as run:
        run.stdout.readline()
        assert sum(str(copy.parent) in p.info["cmdline"] for p in own_sfw.processes()) == 2
        shutil.rmtree(copy)
        own_sfw.write("../data/go")
        assert run.wait() == own_sfw("wait", "background").returncode == 3
    own_sfw("rm", "--force", "box")
    for entry in own_sfw.json("ps", "--json"):
        own_sfw("apply", entry["id"])
    assert sorted(tree(own_sfw.project)) == ["background", "box", "foreground"]


def test_another_build_runs_no_job_in_a_sandbox_but_saves_its_work(own_sfw):
    copy = shutil.copytree(os.path.dirname(sfw_sandbox.__file__), own_sfw.base / "old/sfw_sandbox")
    with open(copy / "_job/execute.py", "a") as module:
        module.write("# An older build.\n")
    for words in (["create", "--id=box", "--cow"], ["exec", "box", "touch", "work"]):
        own_sfw.host(own_sfw.python, "-m", "sfw_sandbox", *words, env={"PYTHONPATH": copy.parent})
    assert_refused(own_sfw("exec", "box", "true"), "another version", "rm --force box")
    assert "work" in own_sfw("diff", "box").stdout
    own_sfw("rm", "--force", "box")
    assert own_sfw.json("apply", "--json")["applied"] == ["work"]


def test_a_set_keeps_the_project_that_it_was_opened_for(project, monkeypatch):
    result = sfw_sandbox.run(["true"], sfw_sandbox.Config(cow=True))
    monkeypatch.chdir(project.parent)
    assert sfw_sandbox.Changes(project=project).accept_snapshot().id == result.id
