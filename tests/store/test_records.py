import json
import os

import pytest
from harness import assert_refused

# As release 0.1.0 wrote it. Every later release must open it, so this text never changes.
VERSION_1 = """{"version": 1, "state": "ended", "created_at": 1798190000.5, "id": "old",
"kind": "run", "command": ["echo", "hi"], "directory": "/project", "limits": {"timeout": 1200.0},
"started_at": 1798190000.7, "ended_at": 1798190000.8, "result": {"version": 1, "id": "old",
"status": "exited", "exit_code": 3, "signal": null, "message": null, "wall_seconds": 0.01,
"cpu_seconds": 0.01, "peak_memory_mib": 11.0, "stdout_bytes": 3, "stderr_bytes": 0, "limits":
{"timeout": 1200.0, "memory_mib": 512, "tmp_mib": 2048, "total_memory_mib": 512, "cpu_time": null,
"max_processes": 1024, "max_open_files": 4096, "max_output": 104857600}, "hints": []}}"""


def store(sfw, run_id, text):
    sfw.write(sfw.state / "runs" / run_id / "record.json", text)


def test_a_version_1_record_opens(own_sfw):
    store(own_sfw, "old", VERSION_1)
    own_sfw.write(own_sfw.state / "runs/old/stdout", "hi\n")
    assert own_sfw("wait", "old").returncode == 3
    assert own_sfw("logs", "old").stdout == "hi\n"
    assert own_sfw.json("status", "--json", "old")["command"] == ["echo", "hi"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        VERSION_1[:99],
        VERSION_1.replace('"hints"', '"changes": 5, "hints"'),
        '{"version": 1}',
        VERSION_1.replace('"version": 1', '"version": 9'),
    ],
)
def test_a_damaged_record_breaks_no_other(own_sfw, text):
    store(own_sfw, "old", VERSION_1)
    store(own_sfw, "bad", text)
    states = {entry["id"]: entry["status"] for entry in own_sfw.json("ps", "--json")}
    assert states == {"old": "exited", "bad": "damaged"}
    assert_refused(own_sfw("status", "bad"), "bad")
    assert own_sfw("prune").stdout == "old\n"
    assert own_sfw("rm", "bad").returncode == 0


def test_a_run_from_before_a_restart_is_lost(own_sfw):
    store(own_sfw, "old", json.dumps(json.loads(VERSION_1) | {"state": "running"}))
    assert own_sfw("status", "old").stdout.startswith("lost\n")


@pytest.mark.parametrize("run_id", ["..", "../x", "a/b", ".new", "", "a b", "a\n", "x" * 129])
def test_ids_are_validated(own_sfw, run_id):
    assert_refused(own_sfw("run", "-d", "--id", run_id, "true"), "invalid id")
    assert_refused(own_sfw("rm", "--force", run_id), "invalid id")


def test_records_are_private_and_hold_no_value(sfw):
    sfw.folder(sfw.state).chmod(0o755)
    assert sfw("create", "--id=a", "-e", "TOKEN=hunter2").returncode == 0
    assert sfw("exec", "a", "printenv", "TOKEN").stdout == "hunter2\n"
    assert sfw.state.stat().st_mode & 0o777 == 0o700
    assert sfw.host("grep", "-rl", "hunter2", sfw.state).stdout == ""
    assert not [process for process in sfw.processes() if "hunter2" in str(process.cmdline())]


def test_another_users_state_folder_is_refused(own_sfw):
    foreign = "/usr"
    if os.geteuid() == 0:
        os.chown(foreign := own_sfw.folder("foreign"), 23456, 23456)
    assert_refused(own_sfw("ps", env={"SFW_SANDBOX_STATE_DIR": str(foreign)}), "another user")


def test_a_full_disk_gives_a_verdict_and_loses_no_record(own_sfw):
    own_sfw.write(
        "script",
        """
        mount -t tmpfs -o size=4m,mode=700 tmpfs "$SFW_SANDBOX_STATE_DIR"
        sfw-sandbox wait $(sfw-sandbox run -d --id first echo kept)
        sfw-sandbox wait $(sfw-sandbox run -d --id big yes); echo $?
        cat /dev/zero >"$SFW_SANDBOX_STATE_DIR/filler" 2>/dev/null
        sfw-sandbox run -d true; echo $?
        sfw-sandbox logs first
        sfw-sandbox rm big; echo $?
        """,
    )
    own_sfw.folder(own_sfw.state)
    done = own_sfw.bash("unshare -Urm bash script")
    assert done.stdout.split() == ["125", "125", "kept", "0"]
    assert done.stderr.count("No space left") == done.stderr.count("\n") == 2
