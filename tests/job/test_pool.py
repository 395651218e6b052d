import asyncio
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, processes_of, role

import sfw_sandbox as sfw
from sfw_sandbox import aio

LITTER = (
    "ls -A ~ | grep -v project; ls -A /dev/shm; ls /tmp/a /dev/a; cat /proc/*/comm | grep sleep; "
    "ipcs -m | grep 0x"
)
MESS = "touch ~/a /dev/shm/a /tmp/a /dev/a; chmod 0 ~; ipcmk -M 1000; setsid sleep 600 &"


def test_each_sandbox_is_used_once_and_callers_queue(project, state):
    with sfw.Pool(size=2) as pool, ThreadPoolExecutor(6) as threads:
        script = ["sh", "-c", "cat /tmp/a -; echo used >/tmp/a"]
        results = list(threads.map(lambda n: pool.run(script, input=str(n)), range(6)))
        assert [int(result.stdout) for result in results] == list(range(6))
        assert len({result.id for result in results}) == 6
        pool.wait_ready()
        assert pool.health().items() >= {"ok": True, "ready": 2, "served": 6}.items()
    assert processes_of(state) == []
    assert list((state / "live").iterdir()) == []
    with pytest.raises(sfw.SandboxError, match="closed"):
        pool.run(["true"])


def test_commands_see_the_callers_directory_and_snippets_do_not(project):
    (project / "a").write_text("x")
    code = f"import os\ndef main(): return os.path.exists('{project}/a')"
    with sfw.Pool(size=1) as pool:
        for _ in range(2):
            assert pool.run(["cat", "a"]).stdout == b"x"
            assert pool.run_code(code).value is False


def test_a_job_sees_host_files_as_they_are_when_it_starts(project):
    data = project.parent / "data"
    data.mkdir()
    config = sfw.Config(mounts=[f"{data}:/data"], hide=[".env"])
    with sfw.Pool(config, size=1) as pool:
        pool.wait_ready()
        (project / "a").write_text("new")
        assert pool.run(["cat", "a"]).stdout == b"new"
        pool.wait_ready()
        shutil.rmtree(data)
        data.mkdir()
        (data / "b").write_text("replaced")
        (project / ".env").write_text("secret")
        assert pool.run(["cat", "/data/b", ".env"]).stdout == b"replaced"


def test_a_dead_spare_is_replaced(project, state):
    with sfw.Pool(size=1) as pool:
        pool.wait_ready()
        sentry = role(processes_of(state), "boot")
        sentry.kill()
        eventually(lambda: not sentry.is_running())
        assert pool.run(["true"]).ok


def test_boot_failures_back_off_surface_and_pass(project, runsc, monkeypatch):
    broken, fake = project.parent / "broken", project.parent / "runsc"
    fake.write_text(
        f'#!/bin/sh\n[ $# -gt 2 -a -e {broken} ] && echo no >&2 && exit 1\nexec {runsc} "$@"'
    )
    fake.chmod(0o755)
    broken.touch()
    monkeypatch.setenv("SFW_SANDBOX_RUNSC", str(fake))
    with sfw.Pool(size=1) as pool:
        with pytest.raises(sfw.SandboxError, match=r"cannot boot.*runsc: no"):
            pool.run(["true"])
        assert not pool.health()["ok"]
        assert pool.health()["boot_failures"] < 8
        broken.unlink()
        eventually(lambda: pool.health()["ok"])
        assert pool.run(["true"]).ok


def test_closing_ends_a_running_job(project):
    with ThreadPoolExecutor(1) as threads, sfw.Pool(size=1) as pool:
        job = threads.submit(pool.run, ["sleep", "600"])
        eventually(lambda: pool.health()["busy"])
    assert isinstance(job.exception(), sfw.SandboxError)


def test_killing_the_owner_leaves_nothing(project, state):
    code = (
        "import sfw_sandbox as s, os; p = s.Pool(size=2); p.run(['true']); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    eventually(lambda: not processes_of(state))


def test_reuse_wipes_between_jobs(project):
    with sfw.Pool(size=1, reuse=3) as pool:
        clean = pool.run(["sh", "-c", LITTER])
        started = "until grep -q sleep /proc/*/comm; do :; done"
        messy = pool.run(["sh", "-c", f"{MESS} {started}; {LITTER}"])
        after = pool.run(["sh", "-c", LITTER])
        assert clean.id == messy.id == after.id != pool.run(["true"]).id
    assert clean.stdout == after.stdout != messy.stdout


def test_a_wipe_never_reaches_the_hosts_files(project):
    (project / "precious").touch()
    config = sfw.Config(mounts=[sfw.Mount(project, "/tmp/a/b", writable=True)])
    with sfw.Pool(config, size=1, reuse=5) as pool:
        first = pool.run(["sh", "-c", "mv /tmp/a /tmp/c && mkdir -p /tmp/a/b"], check=True)
        assert pool.run(["test", "-e", "/tmp/a/b/precious"], check=True).id != first.id


def test_asyncio_form(project):
    async def story():
        async with aio.Pool(size=2, reuse=10) as pool:
            code = "def main(n): return n * n"
            results = await asyncio.gather(*(pool.run_code(code, args={"n": n}) for n in range(6)))
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(pool.run(["sleep", "600"]), 1)
            assert pool.health()["busy"] == 0
        return [result.value for result in results]

    assert asyncio.run(story()) == [0, 1, 4, 9, 16, 25]
