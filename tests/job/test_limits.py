import json
import signal
import time

import pytest
from harness import eventually, role


def test_the_timeout_is_graceful_for_every_process_then_final(sfw):
    child = "trap 'sleep 0.3; echo child; exit' TERM; sleep 600 & wait"
    script = f'echo first; setsid sh -c "{child}" & wait'
    report = sfw.report("-t", "1.5s", "--kill-after=1m", "sh", "-c", script)
    assert (report["status"], report["exit_code"]) == ("timeout", 124)
    assert report["stdout"] == "first\nchild\n"
    assert "timeout running program" in report["stderr"]
    assert "1.5s" in report["stderr"]
    assert sfw.sh("trap '' TERM; sleep 600", "-t", "0.5", "--kill-after=0.2").returncode == 124


def test_the_stop_signal_can_be_chosen(sfw):
    done = sfw.sh("trap 'echo usr1' USR1; sleep 600 & wait", "-t1", "--stop-signal=SIGUSR1")
    assert (done.returncode, done.stdout) == (124, "usr1\n")


@pytest.mark.without_unshare
def test_the_timeout_holds_when_the_worker_is_stopped(sfw):
    with sfw.start("run", "-t1", "--kill-after=0.1", "sh", "-c", "echo; sleep 600") as run:
        run.stdout.readline()
        role(sfw.processes(), "boot").suspend()
        try:
            assert run.wait(30) == 124
        finally:
            run.kill()


def test_the_command_cannot_talk_its_way_out_of_a_verdict(sfw):
    script = "trap 'exit 0' TERM; sleep $0 & wait"
    for seconds, timeout, verdict in (("600", "1", ("timeout", 124)), ("0", "60", ("exited", 0))):
        report = sfw.report("-t", timeout, "sh", "-c", script, seconds)
        assert (report["status"], report["exit_code"]) == verdict


@pytest.mark.parametrize("command", ["yes", "head -c 100000 /dev/zero"])
def test_the_timeout_holds_when_the_reader_has_stalled(sfw, command):
    with sfw.start("run", "-t1", *command.split()) as run:
        assert run.wait(30) == 124


def test_one_verdict_wins_a_race_with_the_deadline(own_sfw):
    for timeout in ("90ms", "105ms", "115ms", "130ms"):
        report = own_sfw.report("-t", timeout, "sleep", "0.1")
        verdict = (report["status"], report["exit_code"], "timeout" in report["stderr"])
        assert verdict in [("exited", 0, False), ("timeout", 124, True)]


def test_max_output_keeps_exactly_the_first_bytes(sfw):
    assert sfw.sh("printf 123; printf 45 >&2", "--max-output=5").returncode == 0
    assert sfw.sh("printf 123; printf 456 >&2", "--max-output=5").returncode == 153
    report = sfw.report("--max-output=1k", "yes")
    assert (report["status"], report["exit_code"], report["stdout"]) == ("output", 153, "y\n" * 512)
    assert "output too large" in report["stderr"]


@pytest.mark.parametrize(
    ("flag", "tight", "loose", "code"),
    [
        ("--memory-mib", "32", "400", "bytearray(200 << 20)"),
        ("--memory-mib", "200", "none", "bytearray(200 << 20)"),
        (
            "--tmp-mib",
            "2",
            "8",
            "[open(f'/tmp/{n}', 'wb').write(bytes(1 << 20)) for n in range(4)]",
        ),
        (
            "--tmp-mib",
            "2",
            "8",
            "[open(f'/dev/shm/{n}', 'wb').write(bytes(1 << 20)) for n in range(4)]",
        ),
        ("--tmp-mib", "2", "8", "open('big', 'wb').write(bytes(4 << 20))"),
        ("--max-open-files", "16", "64", "[open('/dev/null') for _ in range(30)]"),
        ("--max-processes", "1", "2", "import os; os.fork()"),
        (
            "--max-processes",
            "4",
            "16",
            "import subprocess as s; [s.Popen(['sleep', '600']) for _ in range(8)]",
        ),
    ],
)
def test_resource_limits(sfw, flag, tight, loose, code):
    done = sfw.py(f"print(1, flush=True); {code}", "--rw=.", flag, tight)
    assert (done.returncode, done.stdout) == (1, "1\n")
    assert sfw.py(code, "--rw=.", flag, loose).returncode == 0


def test_limits_come_from_variables_too(own_sfw):
    env = {"SFW_SANDBOX_MEMORY_MIB": "512", "SFW_SANDBOX_TMP_MIB": "3", "SFW_SANDBOX_TIMEOUT": "1s"}
    done = own_sfw.sh("ulimit -v; ulimit -f; ulimit -v unlimited || sleep 600", env=env)
    assert (done.returncode, done.stdout) == (124, "524288\n6144\n")


# Each child holds its share until the parent, having heard from all four, ends the run.
CHILDREN = """
import os, signal
heard, tell = os.pipe()
for _ in range(4):
    if not os.fork():
        share = b"x" * (120 << 20)
        os.write(tell, b".")
        signal.pause()
for _ in range(4):
    os.read(heard, 1)
"""
FILLERS = {
    "processes": CHILDREN,
    "tmpfs": "f = open('/tmp/a', 'wb'); [f.write(bytes(1 << 20)) for _ in range(400)]",
    # It holds at most half of the memory that is shown, so this goes over only if it is counted.
    "dev": "f = open('/dev/a', 'wb'); [f.write(bytes(1 << 20)) for _ in range(110)]\n"
    "more = b'x' * (200 << 20); import time; time.sleep(0.2)",
    "memfd": "import os; f = os.memfd_create('a'); [os.write(f, bytes(8<<20)) for _ in range(50)]",
    "pipes": "import os, fcntl\nfor _ in range(400):\n"
    " w = os.pipe()[1]; fcntl.fcntl(w, 1031, 1 << 20); os.write(w, b'x' * (1 << 20))",
}


@pytest.mark.parametrize("kind", FILLERS)
def test_total_memory_bounds_the_whole_sandbox(sfw, kind):
    report = sfw.report("-m", "256", "python3", "-c", FILLERS[kind])
    assert (report["status"], report["exit_code"]) == ("memory", 137)
    assert report["peak_memory_mib"] >= 256
    report = sfw.report("-m", "2g", "python3", "-c", FILLERS[kind])
    assert report["exit_code"] == 0
    assert report["peak_memory_mib"] > 300


@pytest.mark.without_unshare
def test_empty_files_count_as_memory(own_sfw):
    code = "import os\nfor n in range(400_000): os.mknod(f'/tmp/{n}')"
    report = own_sfw.report("-m", "64", "python3", "-c", code)
    # A newer runsc runs out of inodes first.
    assert report["status"] == "memory" or "or -m for more files" in report["hints"][0]


@pytest.mark.without_unshare
def test_cpu_time_counts_forked_children_but_not_sleep(sfw):
    spin = "while :; do (i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done); done"
    report = sfw.report("--cpu-time=1s", "-t30", "sh", "-c", spin)
    assert (report["status"], report["exit_code"]) == ("cpu", 152)
    assert 1 <= report["cpu_seconds"] < 2
    assert sfw.report("--cpu-time=1s", "sleep", "1.5")["cpu_seconds"] < 0.7


@pytest.mark.without_unshare
def test_stats_and_report(sfw):
    done = sfw.sh("echo ab; echo c >&2; exit 3", "--stats", "--report=r")
    report = json.loads((sfw.project / "r").read_text())
    assert set(report) == {
        *("version", "id", "status", "exit_code", "signal", "message", "wall_seconds", "hints"),
        *("cpu_seconds", "peak_memory_mib", "stdout_bytes", "stderr_bytes", "limits", "truncated"),
    }
    assert (report["version"], report["stdout_bytes"], report["stderr_bytes"]) == (1, 3, 2)
    assert (report["exit_code"], report["limits"]["timeout"]) == (3, 1200)
    assert "MiB peak memory" in done.stderr


def test_a_command_that_ended_in_time_has_not_timed_out_for_a_late_launcher(own_sfw):
    script = "echo; until [ -e go ]; do sleep 0.05; done; touch done; echo last"
    with own_sfw.start("run", "-t3", "--rw=.", "sh", "-c", script) as run:
        run.stdout.readline()
        overdue = time.monotonic() + 3.2
        run.send_signal(signal.SIGSTOP)
        own_sfw.write("go")
        eventually(lambda: (own_sfw.project / "done").exists() and time.monotonic() > overdue)
        run.send_signal(signal.SIGCONT)
        assert (run.stdout.read(), run.wait()) == (b"last\n", 0)


def test_only_a_chosen_address_space_limit_applies_and_the_stack_is_the_callers(own_sfw):
    done = own_sfw.bash(
        "show() { sfw-sandbox run \"$@\" sh -c 'echo $(ulimit -v) $(ulimit -s)'; }\n"
        "ulimit -Ss 20480; show; SFW_SANDBOX_MEMORY_MIB=512 show --stack-mib 4; show -m none"
    )
    default, chosen, uncapped = (line.split() for line in done.stdout.splitlines())
    assert (default, chosen) == (["unlimited", "20480"], ["524288", "4096"])
    assert uncapped[0].isdigit()
