import json
import os
import time

import psutil
import pytest
from harness import assert_refused, eventually, role

SUPERVISOR = "sfw_sandbox._daemon.supervisor"


def start(sfw, run_id, script, *flags):
    done = sfw.sh(script, "-d", "--id", run_id, *flags)
    assert (done.returncode, done.stdout) == (0, run_id + "\n"), done
    return run_id


def status(sfw, run_id):
    return sfw.json("status", "--json", run_id)


def logged(sfw, run_id, text):
    return eventually(lambda: text in sfw("logs", run_id).stdout)


def test_the_life_of_a_run(sfw):
    read, write = os.pipe()
    script = (
        "echo $PYTHONUNBUFFERED; printf '\\377' >&2; until [ -e go ]; do sleep 0.1; done; exit 3"
    )
    run_id = sfw.sh(script, "-d", "--report=r", pass_fds=[write]).stdout.strip()
    os.close(write)
    assert os.read(read, 1) == b""
    assert status(sfw, run_id)["status"] == "running"
    assert sfw("ps").stdout.splitlines()[1].split()[:2] == [run_id, "running"]
    assert sfw("wait", "--timeout=0.1", run_id).returncode == 124
    assert_refused(sfw("rm", run_id), "--force")
    sfw.write("go")
    followed = sfw("logs", "-f", run_id)
    assert (followed.stdout, followed.stderr) == ("1\n", "\udcff")
    assert sfw("wait", run_id).returncode == 3
    final = status(sfw, run_id)
    assert (final["status"], final["stdout_bytes"], final["stderr_bytes"]) == ("exited", 2, 1)
    assert json.loads((sfw.project / "r").read_text())["id"] == run_id
    assert "already ended" in sfw("kill", run_id).stderr
    assert sfw("rm", run_id).returncode == 0
    assert_refused(sfw("status", run_id), "unknown id")
    assert status(sfw, run_id)["error"] == "unknown_id"


def test_a_run_outlives_its_terminal_under_its_limits(sfw):
    shell = sfw.terminal()
    shell.sendline("sfw-sandbox run -d --id a -t 2 sleep 600; echo code-$?")
    shell.expect_exact("code-0")
    shell.close(force=True)
    assert sfw("wait", "a").returncode == 124
    assert sfw("wait", start(sfw, "b", "yes", "--max-output=1k")).returncode == 153
    assert status(sfw, "b")["stdout_bytes"] == 1024


def test_logs_by_offset(own_sfw):
    own_sfw("wait", start(own_sfw, "a", "printf 0123456789; printf 'e\\377' >&2"))
    assert own_sfw("logs", "a", "--offset=3", "--max-bytes=4").stdout == "3456"
    assert own_sfw("logs", "a", "--offset=99").stdout == ""
    chunk = own_sfw.json("logs", "a", "--stream=stderr", "--offset=1", "--json")
    assert (chunk["data_b64"], chunk["next_offset"]) == ("/w==", 2)
    assert_refused(own_sfw("logs", "a", "--offset=-1"), "--offset")


def test_racing_starts_run_the_command_once(sfw):
    args = ["run", "-d", "--id=a", "--rw=.", "sh", "-c", "echo ran >>count"]
    racers = [sfw.start(*args) for _ in range(6)]
    assert [racer.communicate() for racer in racers] == [(b"a\n", b"")] * 6
    assert sfw("wait", "a").returncode == sfw(*args).returncode == 0
    assert_refused(sfw("run", "-d", "--id=a", "true"), "another command")
    assert sfw("rm", "a").returncode == sfw("rm", "a").returncode == 0
    assert_refused(sfw(*args), "removed")
    assert (sfw.project / "count").read_text() == "ran\n"


def test_a_start_can_be_abandoned_and_its_tombstone_expires(own_sfw):
    assert_refused(own_sfw("rm", "a"), "unknown id")
    assert own_sfw("rm", "--force", "a", "b").returncode == 0
    assert_refused(own_sfw("run", "-d", "--id=a", "true"), "removed")
    for tombstone in (own_sfw.state / "tombstones").iterdir():
        os.utime(tombstone, (0, time.time() - 3601))
    start(own_sfw, "a", "true")
    assert (own_sfw.state / "tombstones/b").exists()  # A start does not look at the others.
    own_sfw("rm", "--force", "a")
    assert [path.name for path in own_sfw.state.glob("tombstones/[!.]*")] == ["a"]


def test_kill_reaches_every_process(sfw):
    child = "trap 'echo child' USR1; echo up; while :; do sleep 0.1; done"
    start(sfw, "a", f'trap : USR1; setsid sh -c "{child}" & while :; do sleep 0.1; done')
    logged(sfw, "a", "up")
    for name in ("STOP", "SIGUSR1"):
        assert sfw("kill", "-s", name, "a").returncode == 0
    assert "child" not in sfw("logs", "a").stdout
    sfw("kill", "-s", "cont", "a")
    logged(sfw, "a", "child")
    assert_refused(sfw("kill", "-s", "SEGV", "a"), "SEGV")
    sfw("kill", "a")
    assert sfw("wait", "a").returncode == 143
    sfw("kill", "-s", "KILL", start(sfw, "b", "trap '' TERM; sleep 600"))
    assert sfw("wait", "b").returncode == 137


@pytest.mark.parametrize("stage", ["spawned", "claimed", "booting", "running"])
def test_a_supervisor_killed_at_each_stage(own_sfw, stage):
    sfw = own_sfw
    reached = {
        "spawned": lambda: True,
        "claimed": (sfw.state / "runs/a").exists,
        "booting": lambda: list(sfw.state.glob("live/*/config.json")),
        "running": (sfw.project / "count").exists,
    }[stage]
    args = ["run", "-d", "--id=a", "--rw=.", "sh", "-c", "echo ran >>count; sleep 600"]
    with sfw.start(*args) as starter:
        supervisors = eventually(
            lambda: reached() and [p for p in sfw.processes() if SUPERVISOR in p.info["cmdline"]]
        )
        for supervisor in supervisors:
            try:
                supervisor.kill()
            except psutil.NoSuchProcess:
                continue
        assert b"Traceback" not in starter.communicate()[1]
    if stage != "spawned":
        eventually(lambda: not sfw.processes())
        assert status(sfw, "a")["status"] == "lost"
        assert_refused(sfw("wait", "a"), "lost")
    sfw(*args)
    sfw("rm", "--force", "a")
    count = sfw.project / "count"
    assert not count.exists() or count.read_text() in ("", "ran\n")
    sfw("prune")
    assert list(sfw.state.glob("live/*")) + list(sfw.state.glob("runs/*")) == []


def test_a_stopped_supervisor_can_be_removed(own_sfw):
    start(own_sfw, "a", "sleep 600")
    role(own_sfw.processes(), SUPERVISOR).suspend()
    assert status(own_sfw, "a")["status"] == "running"
    assert own_sfw("rm", "--force", "a").returncode == 0
    assert own_sfw.processes() == []


def test_a_reused_pid_is_harmless(own_sfw):
    start(own_sfw, "a", "sleep 600")
    role(own_sfw.processes(), SUPERVISOR).kill()
    eventually(lambda: not own_sfw.processes())
    # Wherever a pid was left on disk, it now names an innocent process.
    with own_sfw.popen(["sleep", "600"]) as innocent:
        (folder,) = own_sfw.state.glob("live/*")
        old = (folder / "pid").read_text()
        for path in (folder / "pid", *folder.glob("*.state")):
            path.write_text(path.read_text().replace(old, str(innocent.pid)))
        for args in (["kill", "-sKILL", "a"], ["rm", "-f", "a"], ["prune"], ["run", "true"]):
            assert own_sfw(*args).returncode == 0
        assert innocent.poll() is None
        innocent.kill()


def test_twenty_runs_at_once(own_sfw):
    starters = [own_sfw.start("run", "-d", f"--id=r{n}", "seq", str(n)) for n in range(20)]
    assert [starter.communicate()[1] for starter in starters] == [b""] * 20
    eventually(lambda: not own_sfw.processes())
    found = {entry["id"]: entry for entry in own_sfw.json("ps", "--json")}
    for n in range(20):
        expected = "".join(f"{i + 1}\n" for i in range(n))
        assert (own_sfw.state / f"runs/r{n}/stdout").read_text() == expected
        assert (found[f"r{n}"]["exit_code"], found[f"r{n}"]["stdout_bytes"]) == (0, len(expected))
    assert own_sfw("prune", "--older-than=1h").stdout == ""
    assert len(own_sfw("prune").stdout.split()) == 20
    assert list(own_sfw.state.glob("live/*")) + list(own_sfw.state.glob("runs/*")) == []


def test_a_command_that_cannot_start_is_an_error(own_sfw):
    assert_refused(own_sfw("run", "-d", "--id=a", "missing"), "not found")
    assert own_sfw("wait", "a").returncode == 127
