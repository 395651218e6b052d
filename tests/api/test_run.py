import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from harness import ROOT

import sfw_sandbox as sfw
from sfw_sandbox._job.commands import Command
from sfw_sandbox._job.io import Captured
from sfw_sandbox._job.sources import Cold, prepare

TOOL = """
import sys
import sfw_sandbox as sfw
import helper

print("outside" if not sfw.is_sandboxed() else "inside", flush=True)
sfw.reexec(sfw.Config(limits=sfw.Limits(timeout=60)))
print(helper.WORD, sys.argv[1:], input())
sys.exit(7)
"""


def test_run_captures(project):
    (project.parent / "data").mkdir()
    config = sfw.Config(mounts=[f"{project.parent}/data:/data"], workdir="/data", env={"A": "1"})
    result = sfw.run(["sh", "-c", "pwd; cat; echo $A >&2; exit 3"], config, input=b"\xff")
    assert (result.status, result.exit_code, result.ok) == ("exited", 3, False)
    assert (result.stdout, result.stderr) == (b"/data\n\xff", b"1\n")
    assert result.limits.max_output == 100 << 20
    assert sfw.run(["cat"], input="é", text=True).stdout == "é"


def test_a_limit_is_a_result_unless_checked(project):
    config = sfw.Config(limits=sfw.Limits(timeout=0.5))
    assert sfw.run(["sleep", "600"], config).status == "timeout"
    with pytest.raises(sfw.CommandError) as failure:
        sfw.run(["sh", "-c", "echo a; sleep 600"], config, check=True)
    assert failure.value.result.stdout == b"a\n"


def test_plain_mounts_are_read_only(project):
    assert not sfw.run(["touch", "a"], sfw.Config(mounts=[project])).ok
    assert sfw.run(["touch", "a"], sfw.Config(mounts=[sfw.Mount(project, writable=True)])).ok


@pytest.mark.parametrize(
    "call",
    [
        lambda: sfw.run("ls -l"),
        lambda: sfw.run([]),
        lambda: sfw.run(["a\0"]),
        lambda: sfw.run(["true"], sfw.Limits()),
        lambda: sfw.run(["true"], sfw.Config(mounts=["/missing"])),
        lambda: sfw.run(["true"], sfw.Config(workdir="/missing")),
        lambda: sfw.Config(mounts="/data"),
        lambda: sfw.Config(env={"A": 1}),
    ],
)
def test_the_launchers_own_failures_raise(project, call):
    with pytest.raises(sfw.SandboxError):
        call()


def test_a_failing_observer_ends_the_job_and_is_raised(project):
    def observe(chunk):
        raise KeyError(chunk)

    with pytest.raises(KeyError, match="a"):
        sfw.run(["sh", "-c", "echo a; sleep 600"], on_stdout=observe)


def test_many_threads_and_nothing_changed_in_the_caller(project):
    def snapshot():
        me = psutil.Process()
        handlers = [signal.getsignal(number) for number in range(1, 32)]
        return me.num_fds(), me.children(), handlers, dict(os.environ), os.getcwd()

    gc.collect()
    gc.disable()
    try:
        before = snapshot()
        with ThreadPoolExecutor(6) as threads:
            results = list(threads.map(lambda n: sfw.run(["cat"], input=str(n)), range(12)))
        assert snapshot() == before
    finally:
        gc.enable()
    assert [int(result.stdout) for result in results] == list(range(12))
    assert len({result.id for result in results}) == 12


def test_a_sandbox_outlives_the_thread_that_booted_it(project):
    containers = []
    thread = threading.Thread(target=lambda: containers.append(Cold(prepare(None)).acquire()))
    thread.start()
    thread.join()
    with containers[0] as lease:
        assert Command(["true"]).run_in(lease, Captured()).ok


def test_is_sandboxed_needs_the_marker(project, monkeypatch):
    monkeypatch.setenv("SFW_SANDBOX_ID", "abc")
    assert not sfw.is_sandboxed()
    check = f"PYTHONPATH={ROOT} python3 -c 'import sfw_sandbox as s; print(s.is_sandboxed())'"
    result = sfw.run(
        ["sh", "-c", f"{check}; SFW_SANDBOX_ID=abc {check}"], sfw.Config(mounts=[ROOT])
    )
    assert result.stdout == b"True\nFalse\n"


def test_reexec(sfw):
    sfw.write("../tool/main.py", TOOL)
    sfw.write("../tool/helper.py", "WORD = 'helped'")
    done = sfw.host(sfw.python, "../tool/main.py", "a b", input="typed\n")
    assert (done.returncode, done.stdout) == (7, "outside\ninside\nhelped ['a b'] typed\n"), done
