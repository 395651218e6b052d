"""A caller may fork, and its own faults or ours reach it."""

import subprocess
import sys
import textwrap

import pytest
from harness import eventually, processes_of

import sfw_sandbox as sfw

PRELUDE = """
import os, signal, sys, threading, time
import sfw_sandbox as sfw

def idle_child():
    '''It holds all that it inherited until the test closes our stdin.'''
    if not os.fork():
        os.close(1); os.read(0, 1); os._exit(0)
"""


def caller(code):
    argv = [sys.executable, "-uc", PRELUDE + textwrap.dedent(code)]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "start",
    [
        "sfw.run(argv, on_stdout=die)",
        "sfw.Pool(size=2).run(argv, on_stdout=die)",
        "sfw.Sandbox().run(argv, on_stdout=die)",
    ],
)
def test_a_child_keeps_no_sandbox_alive(project, state, start):
    code = f"""
        argv = ["sh", "-c", "echo; sleep 600"]
        def die(chunk): idle_child(); os.kill(os.getpid(), 9)
        {start}
    """
    with caller(code) as process:
        assert process.wait(60) == -9
        eventually(lambda: not processes_of(state))
        sfw.prune()
        assert list(state.glob("live/*")) == []


@pytest.mark.parametrize(
    "importer",
    ["Pool(size=1)", "threading.Thread(target=__import__, args=['asyncio']).start()"],
)
def test_a_child_can_import_what_another_thread_was_importing(project, importer):
    code = f"""
        parent, paused, forked = os.getpid(), threading.Event(), threading.Event()
        def pause(event, arguments):
            if event == "exec" and threading.get_native_id() != parent == os.getpid():
                if any(part in str(arguments) for part in ("sfw_sandbox/", "asyncio/locks")):
                    paused.set(); forked.wait()
        Pool = sfw.Pool
        sys.addaudithook(pause)
        kept = {importer}
        assert paused.wait(60)
        if not os.fork():
            signal.alarm(60)
            import asyncio
            with kept or Pool(size=1) as pool:
                code = pool.run(["sh", "-c", "exit 7"]).exit_code
            print(code, asyncio.run(asyncio.sleep(0, 8)))
            os._exit(0)
        forked.set(); os.wait()
    """
    with caller(code) as process:
        assert process.stdout.read() == "7 8\n"


def test_a_child_does_not_hold_a_jobs_stdin_open(project):
    code = """
        argv = ["sh", "-c", "echo; until [ -e forked ]; do sleep 0.05; done; wc -c >&2"]
        def fork(chunk): idle_child(); open("forked", "w")
        config = sfw.Config(limits=sfw.Limits(timeout=20))
        print(sfw.run(argv, config, input=bytes(5 << 20), on_stdout=fork, text=True).stderr)
    """
    with caller(code) as process:
        assert process.stdout.readline() == f"{5 << 20}\n"


@pytest.mark.parametrize("kind", ["Pool(size=1)", "Sandbox()"])
@pytest.mark.parametrize("use", ["pass", "assert shared.run(['true']).ok"])
def test_a_child_leaves_its_parents_sandboxes_alone(project, kind, use):
    code = f"""
        with sfw.{kind} as shared:
            shared.run(["true"])
            if not (child := os.fork()):
                signal.alarm(60)
                {use}
                sys.exit()
            print(os.waitpid(child, 0)[1], shared.run(["true"]).ok)
    """
    with caller(code) as process:
        assert process.stdout.read() == "0 True\n"


def test_a_callback_starts_programs_with_a_normal_signal_mask(project):
    seen = []

    def look(*_):
        seen.append(subprocess.check_output(["grep", "SigBlk", "/proc/self/status"]))

    look()
    (project / "a").write_text("x")
    with sfw.Sandbox() as box:
        box.run(["echo"], on_stdout=look)
        box.files.upload("a", "/tmp/a", progress=look)
        box.files.download("/tmp/a", "b", progress=look)
    assert seen == [seen[0]] * 4


def test_a_fault_in_a_pools_thread_reaches_the_callers(project, monkeypatch):
    from sfw_sandbox._runsc.boot import RunscProcess

    monkeypatch.setattr(RunscProcess, "ready", lambda self, cancel: 1 / 0)
    with sfw.Pool(size=1) as pool, pytest.raises(sfw.SandboxError, match="ZeroDivisionError"):
        pool.run(["true"])


def test_a_fault_in_a_supervisor_reaches_its_record_and_keeps_the_changes(own_sfw):
    own_sfw.host("cp", "-r", sfw.__path__[0], own_sfw.folder("../faulty"))
    with open(own_sfw.home / "faulty/sfw_sandbox/_explain/hints.py", "a") as module:
        module.write("def for_failure(*args, **keywords): 1 / 0\n")
    command = ["run", "-d", "--id=a", "--cow", "sh", "-c", "touch a; echo failed; false"]
    own_sfw.host(own_sfw.python, "-m", "sfw_sandbox", *command, env={"PYTHONPATH": "../faulty"})
    final = own_sfw.json("wait", "--json", "a")
    assert (final["status"], final["changes"]["added"]) == ("error", 1)
    assert "ZeroDivisionError" in final["message"]


def test_a_failed_file_call_leaks_no_descriptor(project):
    code = """
        import gc; gc.disable()
        with sfw.Sandbox() as box:
            for count in (1, 30):
                for _ in range(count): box.files.exists("/nope")
                print(len(os.listdir("/proc/self/fd")))
    """
    with caller(code) as process:
        few, many = map(int, process.stdout)
        assert many <= few + 4


def test_a_childs_own_files_stay_its_own(project):
    code = """
        sfw.run(["touch", "a"], sfw.Config(cow=True)); sfw.Changes().apply(); sfw.prune()
        files = [open(f"out{n}", "w") for n in range(12)]
        if not os.fork():
            for file in files: print("kept", file=file, flush=True)
            os._exit(0)
        os.wait()
    """
    with caller(code) as process:
        assert process.wait() == 0
    assert [path.read_text() for path in project.glob("out*")] == ["kept\n"] * 12
