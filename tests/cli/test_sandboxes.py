import os
import subprocess

import pytest
from harness import assert_refused, eventually, tree


@pytest.fixture
def box(sfw):
    assert sfw("create", "--id", "box", "-e", "A=sandbox").stdout == "box\n"
    return sfw


def inside(box, script, *flags, **options):
    return box("exec", "box", *flags, "--", "sh", "-c", script, **options)


def sleepers(box):
    return inside(
        box, "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -o 'sleep 60[0-9]'"
    ).stdout.split()


def test_each_exec_has_its_own_settings_and_tmp_persists(box):
    assert inside(box, "cat >/tmp/a; exit 3", input="kept").returncode == 3
    assert inside(box, "cat a; echo $A", "-w", "/tmp", "-e", "A=job").stdout == "keptjob\n"
    assert inside(box, "pwd; echo $A").stdout == f"{box.project}\nsandbox\n"
    assert box("exec", "-eA=1", "box", "-eB=2", "printenv", "A", "B").stdout == "1\n2\n"
    verdict = box.json("exec", "--json", "box", "echo", "hi")
    assert (verdict["id"], verdict["status"], verdict["stdout"]) == ("box", "exited", "hi\n")
    assert inside(box, "grep ^Cap /proc/self/status | cut -f2 | sort -u").stdout == "0" * 16 + "\n"


def test_a_timeout_ends_all_of_one_job_and_nothing_else(box):
    # A background process that goes on writing after its job has ended.
    late = "mkfifo /tmp/go; (read x </tmp/go; echo late && exec sleep $((600 + 1))) &"
    assert inside(box, late).returncode == inside(box, "echo >/tmp/go").returncode == 0
    eventually(lambda: sleepers(box))
    with box.start("exec", "box", "sh", "-c", "echo; cat", stdin=subprocess.PIPE) as other:
        other.stdout.readline()
        script = "trap '' TERM; (setsid env -i sleep 602 &); sleep 603"
        assert inside(box, script, "-t1", "--kill-after=0.1").returncode == 124
        assert sleepers(box) == ["sleep", "601"]
        assert other.communicate(b"alive")[0] == b"alive"


def test_a_killed_exec_takes_its_job_along(box):
    with box.start("exec", "box", "sh", "-c", "(setsid sleep 602 &); echo; sleep 603") as job:
        job.stdout.readline()
        job.kill()
    eventually(lambda: sleepers(box) == [])


def test_a_job_cannot_end_the_sandbox(box):
    # The worker can be signalled for the instant in which it starts a job.
    script = "while kill -0 1; do sleep 0.02; done; echo trying; kill -KILL -1; kill -KILL 1"
    assert inside(box, script, "-t20").stdout == "trying\n"
    assert inside(box, "echo alive").stdout == "alive\n"


@pytest.mark.parametrize("flags", ["--show=.env", "--hide=.env"])
def test_host_edits_are_seen_fresh(sfw, flags):
    for name in ("a", "b", ".env"):
        sfw.write(name, "old")
    sfw("create", "--id=box", flags)
    assert inside(sfw, "cat a b").stdout == "oldold"
    sfw.write("a", "longer")
    for name in ("b", ".env"):
        sfw.write("saved", "new").rename(sfw.project / name)
    assert inside(sfw, "cat a b .env").stdout == "longernew" + ("new" if "show" in flags else "")


@pytest.mark.parametrize(
    ("flag", "script", "code"),
    [("-t3", "sleep 600", 124), ("--cpu-time=0.5", "while :; do :; done", 152)],
)
def test_the_sandboxs_own_limits_end_its_jobs(sfw, flag, script, code):
    sfw("create", "--id=box", flag)
    assert inside(sfw, script).returncode == sfw("wait", "box").returncode == code
    assert_refused(inside(sfw, "true"), "has ended")


def test_exec_has_a_terminal(box):
    shell = box.terminal()
    shell.sendline(
        "sfw-sandbox exec box sh -c 'echo tty$((1+1)) >/dev/tty; exec sleep 600'; echo code-$?"
    )
    shell.expect_exact("tty2")
    shell.sendcontrol("c")
    shell.expect_exact("code-130")
    shell.close(force=True)


def test_cp_both_ways(box):
    box.write("src/sub/run", os.urandom(3_000_000), 0o755)
    box.write(os.fsdecode(b"src/\xff \n"), "")
    box.folder("src/empty")
    (box.project / "src/link").symlink_to("sub/run")
    assert box("cp", "src", "box:/tmp").returncode == 0
    assert box("cp", "box:/tmp/src", "back").stderr == ""
    assert tree(box.project / "back") == tree(box.project / "src")
    assert box("cp", "box:/tmp/src/sub/run", "one").returncode == 0
    assert (box.project / "one").stat().st_size == 3_000_000
    assert_refused(box("cp", "box:/tmp/none", "x"), "/tmp/none", "No such file")
    assert_refused(box("cp", "none", "box:/tmp"), "none", "No such file")
    assert_refused(box("cp", "src", "box:/usr"), "Read-only")
    assert_refused(box("cp", "a", "b"), "ID:PATH")


def test_nothing_from_inside_lands_outside_the_destination(box):
    victim = box.folder("victim")
    box.folder("out")
    inside(box, f"cd /tmp; mkdir -p d/trap; ln -s {victim} d/out; mkfifo d/fifo; echo x >d/trap/a")
    done = box("cp", "box:/tmp/d/.", "out")
    assert sorted(tree(box.project / "out")) == ["trap", "trap/a"]
    assert done.stderr.count("left out") == 2
    (box.folder("planted") / "trap").symlink_to(victim)
    assert_refused(box("cp", "box:/tmp/d/.", "planted"), "trap")
    assert tree(victim) == {}


def test_transfers_have_a_raisable_cap(box):
    inside(box, "mkdir /tmp/d; cd /tmp/d; touch a b; truncate -s 2M c; truncate -s 1500M /tmp/big")
    assert_refused(box("cp", "box:/tmp/big", "out"), "1 GiB", "--max-size")
    assert_refused(box("cp", "--max-files=2", "box:/tmp/d", "out"), "--max-files")
    assert not (box.project / "out").exists()
    assert box.json("cp", "--json", "--max-size=2m", "box:/tmp/d", "out")["bytes"] == 2 << 20
    assert_refused(box("cp", "--max-size=1m", "out", "box:/tmp"), "--max-size")


def test_rm_force_destroys_it_and_is_safe_to_repeat(box):
    assert box("create", "--id=box").stdout == "box\n"
    with box.start("exec", "box", "sh", "-c", "echo; sleep 600") as job:
        job.stdout.readline()
        assert [box("rm", "--force", "box").returncode for _ in range(2)] == [0, 0]
        assert job.wait(20) in (125, 137)
    assert box.processes() == []
    assert_refused(inside(box, "true"), "unknown id")
