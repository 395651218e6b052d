import asyncio
import errno
import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from harness import eventually, processes_of

import sfw_sandbox as sfw
from sfw_sandbox import aio


def test_a_failed_write_leaves_the_old_content(project):
    look = "cd /tmp/d; ls -A; stat -c %a plain; cat plain twin"
    (project / "mounted").write_text("old")
    mounts = [sfw.Mount("mounted", "/mounted", writable=True)]
    with sfw.Sandbox(sfw.Config(mounts=mounts, limits=sfw.Limits(tmp_mib=2))) as box:
        making = """mkdir /tmp/d; cd /tmp/d; printf old | tee plain linked ../closed
            chmod 750 plain; chmod 444 ../closed; ln linked twin; ln -s plain link"""
        box.run(["sh", "-c", making], check=True)
        before = box.run(["sh", "-c", look]).stdout
        for name in ("link", "linked", "absent"):
            with pytest.raises(OSError, match="No space"):
                box.files.write(f"/tmp/d/{name}", b"x" * 3_000_000)
        with pytest.raises(PermissionError):
            box.files.write("/tmp/closed", "new")
        assert box.run(["sh", "-c", look]).stdout == before
        for path in ("/tmp/d/link", "/tmp/d/linked", "/mounted", "/dev/null"):
            box.files.write(path, "ok")
        assert box.run(["sh", "-c", look]).stdout == before.replace(b"old", b"ok")
        assert (project / "mounted").read_text() == "ok"


@pytest.mark.parametrize("call", ["write('/tmp/d/a', data)", "upload('large', '/tmp/d/a')"])
def test_a_caller_that_dies_halfway_leaves_the_old_content_and_nothing_else(project, box, call):
    dying = f"""if True:
        import os, sys, sfw_sandbox
        from sfw_sandbox._job.inputs import Fed
        def half(self, data, put=Fed._put):
            return put(self, data) if len(data) < 99 else (put(self, data[:-9]), os._exit(9))
        Fed._put, data = half, b"x" * 3_000_000
        sfw_sandbox.Sandbox.connect(sys.argv[1]).files.{call}"""
    (project / "large").write_bytes(b"x" * 3_000_000)
    box.files.write("/tmp/d/a", "old")
    assert subprocess.run([sys.executable, "-c", dying, box.id]).returncode == 9
    eventually(lambda: len(box.files.list("/tmp/d")) == 1)
    assert box.files.read("/tmp/d/a") == b"old"


def test_notices_reach_the_logger_unless_the_caller_takes_them(project, monkeypatch, caplog):
    async def in_asyncio():
        async with aio.Sandbox(on_notice=taken.append):
            pass

    monkeypatch.chdir("/")
    taken = []
    asyncio.run(in_asyncio())
    assert (len(taken), "not mounted" in taken[0], caplog.messages) == (1, True, [])
    sfw.Sandbox().close()
    sfw.start(["true"]).remove(force=True)
    assert caplog.messages == taken * 2


def test_no_job_runs_on_a_mount_that_the_host_has_replaced(project):
    (project / "out").mkdir()
    with sfw.Sandbox(sfw.Config(mounts=[sfw.Mount("out", "/out", writable=True)])) as box:
        box.files.write("/tmp/work", "1")
        (project / "out").rename(project / "away")
        (project / "out").mkdir()
        with pytest.raises(sfw.SandboxError, match="out has been replaced"):
            box.run(["touch", "/out/a"])
        assert box.files.read("/tmp/work") == b"1"
        (project / "away").replace(project / "out")
        box.run(["touch", "/out/a"], check=True)
    assert (project / "out/a").exists()


def test_files(project):
    with sfw.Sandbox() as box:
        files = box.files
        files.write("/tmp/d/a", b"\xff" * 3_000_000, mode=0o750)
        files.write("/tmp/d/empty", "")
        box.run(["ln", "-s", "a", "/tmp/d/link"], check=True)
        assert files.read("/tmp/d/link") == b"\xff" * 3_000_000
        listed = {info.name: info for info in files.list("/tmp/d")}
        assert [info.type for info in listed.values()] == ["file", "file", "symlink"]
        assert (listed["a"].size, listed["a"].mode) == (3_000_000, 0o750)
        assert listed["a"].mtime == pytest.approx(time.time(), abs=120)
        with pytest.raises(sfw.SandboxError, match="max_bytes"):
            files.read("/tmp/d/a", max_bytes=10)
        with pytest.raises(OSError, match="Read-only"):
            files.write("a", "x")
        with pytest.raises(sfw.SandboxError, match="not empty"):
            files.remove("/tmp/d")
        assert files.download("/tmp/d", project / "copy") == files.upload("copy", "/tmp/e") == []
        files.remove("/tmp/d", recursive=True)
        assert (files.exists("/tmp/d"), files.exists("/tmp/e/a")) == (False, True)
        with pytest.raises(FileNotFoundError):
            files.read("/tmp/d/a")


def test_file_calls_have_only_a_commands_rights(project):
    with sfw.Sandbox() as box:
        box.files.write("/tmp/a", "x", mode=0)
        with pytest.raises(OSError, match="Permission denied"):
            box.files.read("/tmp/a")
        box.run(["chmod", "600", "/tmp/a"])
        assert box.files.read("/tmp/a") == b"x"


def test_file_calls_cannot_open_the_workers_memory(project):
    with sfw.Sandbox() as box:
        assert box.files.read("/proc/1/status")
        with pytest.raises(OSError) as failure:
            box.files.read("/proc/1/mem")
        assert failure.value.errno == errno.EACCES


def test_output_streams_while_the_command_runs(project):
    with sfw.Sandbox() as box:
        script = "echo first; until [ -e /tmp/go ]; do sleep 0.05; done; echo second >&2"
        seen = []
        box.run(
            ["sh", "-c", script],
            on_stdout=lambda chunk: (seen.append(chunk), box.files.write("/tmp/go", "")),
            on_stderr=seen.append,
        )
    assert seen == [b"first\n", b"second\n"]


def test_many_jobs_at_once_leak_nothing(project):
    gc.collect()
    before = psutil.Process().num_fds()
    with sfw.Sandbox() as box:

        def held_by_the_worker():
            return len(box.run(["ls", "/proc/1/fd"], check=True).stdout.split())

        # The worker holds a few more for the moment in which it starts a job.
        inside = min(held_by_the_worker() for _ in range(5))
        with ThreadPoolExecutor(8) as threads:
            results = list(threads.map(lambda n: box.run(["cat"], input=str(n)), range(200)))
        assert [int(result.stdout) for result in results] == list(range(200))
        eventually(lambda: held_by_the_worker() <= inside)
    assert psutil.Process().num_fds() == before
    assert sfw.ps() == []


def test_connect_and_close(project):
    with sfw.Sandbox(id="a") as box:
        with sfw.Sandbox.connect("a") as again:
            again.files.write("/tmp/a", "shared")
        assert box.run(["cat", "/tmp/a"], text=True).stdout == "shared"
    box.close()
    with pytest.raises(sfw.SandboxError, match="has ended"):
        box.run(["true"])
    with pytest.raises(sfw.UnknownIdError):
        sfw.Sandbox.connect("a")


def test_a_sandbox_goes_with_its_owner_unless_detached(project, state):
    code = "import sfw_sandbox as s, os; a = s.Sandbox(); b = s.Sandbox(id='b', detach=True)"
    subprocess.run([sys.executable, "-c", code + "; os.kill(os.getpid(), 9)"])
    eventually(lambda: [entry.id for entry in sfw.ps()] == ["b"])
    sfw.Sandbox.connect("b").close()
    assert processes_of(state) == []


def test_start(project):
    run = sfw.start(["sh", "-c", "echo hi; sleep 600"], id="a")
    assert next(run.follow()) == b"hi\n"
    assert sfw.Run("a").status().memory_mib > 0
    with pytest.raises(TimeoutError):
        run.wait(0.05)
    assert run.kill("INT")
    assert (run.wait().signal, run.wait().stdout, run.logs(offset=1)) == (2, b"hi\n", b"i\n")
    assert sfw.prune() == ["a"]


def test_asyncio_forms_and_cancellation(project, state):
    async def cancel_once_started(run):
        started = asyncio.Event()
        argv = ["sh", "-c", "(setsid sleep 602 &); echo; sleep 603"]
        task = asyncio.create_task(run(argv, on_stdout=lambda chunk: started.set()))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def story():
        await cancel_once_started(aio.run)
        assert processes_of(state) == []
        async with aio.Sandbox() as box:
            await box.files.write("/tmp/a", "x")
            results = await asyncio.gather(*(box.run(["cat", "/tmp/a"]) for _ in range(20)))
            assert {result.stdout for result in results} == {b"x"}
            await cancel_once_started(box.run)
            assert b"sleep" not in (await box.run(["sh", "-c", "cat /proc/*/comm"])).stdout
        run = await aio.start(["echo", "hi"])
        assert [chunk async for chunk in run.follow()] == [b"hi\n"]
        assert (await run.wait()).ok

    asyncio.run(story())
