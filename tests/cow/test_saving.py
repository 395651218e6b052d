"""The workspace is on disk, and its work is saved as the run goes along."""

import json
import subprocess

import pytest
from harness import assert_refused, eventually, role, tree

import sfw_sandbox
from sfw_sandbox._cow import changeset
from sfw_sandbox._cow.blobs import Blobs


def test_a_killed_supervisor_takes_no_finished_work_with_it(sfw):
    sfw.write("old")
    sfw("create", "--id=b", "--cow")
    sfw("exec", "b", "sh", "-c", "mv old new")
    role(sfw.processes(), "-IS").kill()
    eventually(lambda: not sfw.processes())
    assert sfw("apply").returncode == 0
    assert list(tree(sfw.project)) == ["new"]


def test_a_run_in_the_foreground_is_saved_shown_and_gone_on_from(sfw):
    script = "echo x >f; echo; read _; echo y >g; sleep 600"
    with sfw.start("run", "--cow", "sh", "-c", script, stdin=subprocess.PIPE) as run:
        run.stdout.readline()
        assert "+x" in sfw("diff").stdout
        (listing,) = sfw.state.glob("runs/*/changes.json")
        run.stdin.close()
        eventually(lambda: b'"path": "g"' in listing.read_bytes())
        assert sfw.sh("cat f g", "--from", listing.parent.name).stdout == "x\ny\n"
        run.kill()
    assert sfw.json("apply", "--json", listing.parent.name)["applied"] == ["f", "g"]


@pytest.mark.without_unshare
def test_the_layer_is_outside_the_other_limits_and_has_its_own(sfw):
    fill = "touch first; dd if=/dev/urandom of=big bs=1M count=150; mv big moved"
    assert sfw.sh(fill, "--cow", "-m100", "--tmp-mib=8").returncode == 0
    report = sfw.report("--cow", "--disk=20m", "sh", "-c", f"{fill}; sleep 600")
    assert (report["status"], report["limits"]["disk"]) == ("disk", 20)
    assert "first" in sfw.json("apply", "--json")["applied"]


def test_a_job_that_fills_the_disk_leaves_the_sandbox_to_make_room(project):
    config = sfw_sandbox.Config(cow=True, limits=sfw_sandbox.Limits(disk="8m"))
    with sfw_sandbox.Sandbox(config) as box:
        assert box.run(["sh", "-c", "yes | head -c 12M >big; sleep 600"]).status == "disk"
        assert box.run(["sh", "-c", "sleep .2; rm big; touch small"]).ok
    assert sfw_sandbox.Changes().apply()["applied"] == ["small"]


def test_a_write_through_a_mapping_or_another_name_is_saved(project):
    mapping = "import mmap; f = open('a', 'r+b'); mmap.mmap(f.fileno(), 0)[:] = b'mapped'"
    with sfw_sandbox.Sandbox(sfw_sandbox.Config(cow=True)) as box:
        box.run(["sh", "-c", "printf before >a; mkdir d; ln a d/b"], check=True)
        box.run(["python3", "-c", mapping], check=True)
        sfw_sandbox.Changes(box.id).apply()
    assert (project / "d/b").read_text() == "mapped"
    assert (project / "a").samefile(project / "d/b")


def test_only_what_changed_is_saved(project, state):
    with sfw_sandbox.Sandbox(sfw_sandbox.Config(cow=True)) as box:
        box.run(["sh", "-c", "for n in $(seq 300); do echo $n >$n; done"], check=True)
        listing = state / "runs" / box.id / "changes.json"
        before = listing.read_bytes()
        box.files.write("7", "new")
        added = listing.read_bytes().removeprefix(before)
        assert [change["path"] for change in json.loads(added)["changes"]] == ["7"]
        # A kill may leave half of a line.
        assert changeset.decode(before + added[:-9]) == changeset.decode(before)
    assert len(sfw_sandbox.Changes().apply()["applied"]) == 300
    assert (project / "7").read_text() + (project / "300").read_text() == "new300\n"


def test_packs_are_swept_and_checked(tmp_path):
    blobs = Blobs(str(tmp_path))
    names = [blobs.add([b"%d" % number]) for number in range(200)]
    blobs.sweep(set(names[-10:]))
    (pack,) = (tmp_path / "blobs").iterdir()
    again = Blobs(str(tmp_path))
    assert (again.content(names[-1]), again.has(names[100])) == (b"199", False)
    pack.write_bytes(pack.read_bytes().replace(b"199", b"bad"))
    with pytest.raises(sfw_sandbox.SandboxError, match="damaged"):
        again.content(names[-1])


def test_one_process_uses_many_projects(own_sfw):
    other = own_sfw.write("../other/a", "other").parent.resolve()
    assert own_sfw.sh("cat a; pwd >b", "--cow", "--project=../other").stdout == "other"
    assert_refused(own_sfw("diff"), "no change set")
    assert own_sfw("apply", "--project", other).returncode == 0
    assert (other / "b").read_text() == f"{other}\n"
    (own_sfw.project / "link").symlink_to(other)
    assert_refused(own_sfw("run", "--project=link", "true"), "untrusted link")
    (other / "out").symlink_to(own_sfw.home)
    report = ["--project=../other", "--report=../other/out/report"]
    assert_refused(own_sfw("run", *report, "true"), "link")
    assert own_sfw.sh("pwd", "--project=../other", "--warm").stdout == f"{other}\n"
    assert_refused(own_sfw("run", "--project=missing", "true"), "not a directory")


def test_the_workers_thread_takes_none_of_the_jobs_processes(own_sfw):
    script = "import os, time\nfor n in range(9): print(n, flush=True); os.fork() or time.sleep(9)"
    plain, cow = (own_sfw.py(script, "--max-processes=3", flag).stdout for flag in ("-q", "--cow"))
    assert cow == plain == "0\n1\n2\n"
