"""The soak's longer cases. Each has a directory of its own, and asserts what a user expects."""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from common import PATIENCE, SFW, call, find
from mcp import Client, StdioServerParameters
from mishaps import build, full_disk, pull, token
from serve import post, serving
from workday import workday

import sfw_sandbox as sfw

HOG = ["/usr/bin/python3", "-c", "a = [b'x' * n for n in [1 << 20] * 999]"]
SMALL = sfw.Config(cwd=False, limits=sfw.Limits(total_memory_mib=128))
QUIET = {"stderr": subprocess.DEVNULL}

FORKING = """
import os, sys, time, sfw_sandbox as sfw
with sfw.Sandbox() as box, sfw.Pool(size=1) as pool:
    time.sleep(float(sys.argv[1]))
    if not (child := os.fork()):
        with box, pool:
            code = box.run(["true"]).exit_code + pool.run(["sh", "-c", "exit 7"]).exit_code
        os._exit(code)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert box.run(["true"]).ok and pool.run(["true"]).ok
"""


def job(directory: Path, chance: random.Random) -> None:
    with sfw.Sandbox(SMALL) as box:
        kept = box.start(["cat"], stdin=True)
        assert box.run(HOG).status == "memory"
        kept.write("alive")
        if chance.random() < 0.5:
            kept.close_stdin()
            assert kept.wait(120).stdout == b"alive"
            return
    assert kept.wait(120).status == "signaled"


def session(directory: Path, chance: random.Random) -> None:
    with sfw.Sandbox(SMALL) as box, box.session(interpreter="/usr/bin/python3") as kept:
        kept.run("import os, time; a = 7", check=True)
        code, status = chance.choice(
            [("time.sleep(99)", "timeout"), ("os._exit(1)", "exited"), (HOG[2], "memory")]
        )
        result = kept.run(code, timeout=1 if status == "timeout" else 120)
        assert result.status == status, result
        assert kept.run("a").value == (None if result.restarted else 7)


def cache(directory: Path, chance: random.Random) -> None:
    run = [SFW, "run", "--cache", "--", "sh", "-c"]
    call(*run, "echo kept >~/a", cwd=directory)
    with subprocess.Popen([*run, "sleep 99"], cwd=directory, stdin=subprocess.DEVNULL) as killed:
        time.sleep(chance.uniform(0, 1.5))
        killed.kill()
    assert call(*run, "cat ~/a", cwd=directory) == "kept\n"
    call(SFW, "cache", "rm", cwd=directory)


def stacked(directory: Path, chance: random.Random) -> None:
    (directory / "old").write_text("1")
    call(SFW, "run", "--cow", "--", "mv", "old", "new", cwd=directory, **QUIET)
    script = "printf 2 >>new; " + chance.choice(["true", "kill -9 $$", "yes"])
    argv = [SFW, "run", "--json", "--continue", "--max-output=1k", "--", "sh", "-c", script]
    subprocess.run(argv, cwd=directory, input=b"", capture_output=True)
    call(SFW, "apply", cwd=directory)
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"new": "12"}


def port(directory: Path, chance: random.Random) -> None:
    code = """import socket
server = socket.create_server(("", 8000)); print(flush=True); server.accept()[0].send(b"hi")"""
    with sfw.Sandbox(SMALL.replace(publish=["0:8000"])) as box:
        next(box.start(["/usr/bin/python3", "-c", code]).follow())
        with socket.create_connection(("127.0.0.1", box.ports[0]["host_port"]), 120) as client:
            assert client.recv(2) == b"hi"


def http(directory: Path, chance: random.Random) -> None:
    with serving("-j1") as (_, place):
        status, limits = chance.choice(
            [("timeout", {"timeout": 0.2}), ("output", {"max_output": 1})]
        )
        job = {"argv": ["sh", "-c", "echo ab; sleep 99"], "limits": limits}
        assert post(place, job)[1]["status"] == status
        assert post(place, {"code": "def main(): return 7"})[1]["value"] == 7


def mcp(directory: Path, chance: random.Random) -> None:
    async def talk() -> None:
        argv = ["mcp", f"--id={directory.name}"]
        server = StdioServerParameters(command=SFW, args=argv, env=dict(os.environ), cwd=directory)
        async with Client(server) as client:
            await client.call_tool("write_file", {"path": "a", "content": "kept"})
            if chance.random() < 0.5:
                call(SFW, "kill", "-sKILL", directory.name)
                sfw.Run(directory.name).wait(120)
            reply = await client.call_tool("read_file", {"path": "a"})
            assert reply.content[-1].text == "1\tkept", reply
            if (process := find(argv[1], psutil.Process().children())) and chance.random() < 0.5:
                process.kill()

    asyncio.run(talk())
    set_id = json.loads(call(SFW, "diff", "--json", cwd=directory))["id"]
    sfw.Run(set_id).wait(120)
    call(SFW, "apply", cwd=directory)
    assert (directory / "a").read_text() == "kept"


def forking(directory: Path, chance: random.Random) -> None:
    delay = chance.random() ** 4  # Mostly while the pool's thread is starting a sandbox.
    call(sys.executable, "-c", FORKING, delay, cwd=directory, timeout=PATIENCE)


# With how often each comes, beside the soak's other cases.
STORIES = {
    job: 3,
    session: 3,
    cache: 2,
    stacked: 3,
    port: 2,
    http: 1,
    mcp: 1,
    forking: 1,
    workday: 7,
    token: 2,
    pull: 1,
    build: 1,
    full_disk: 3,
}
