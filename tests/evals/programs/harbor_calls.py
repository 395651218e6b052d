"""The calls that Harbor's agents and verifier make of an environment."""

import asyncio
import http.server
import os
import threading
from pathlib import Path

from harbor.environments.base import SandboxBuildFailedError
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

import sfw_sandbox as sfw
from sfw_sandbox.harbor import SfwEnvironment


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def environment(task, **options):
    paths, config = TrialPaths(Path("trial")), EnvironmentConfig()
    return SfwEnvironment(Path(task, "environment"), task, "session", paths, config, **options)


async def failure(call, kind):
    try:
        await call
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


async def main():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    mirror = os.environ["SFW_SANDBOX_EVAL_MIRRORS"] = f"127.0.0.1:{server.server_port}"
    write("task/environment/Dockerfile", "FROM base\nWORKDIR /app\nCOPY . .\nUSER app")
    for place in ("task/environment", "task/tests", "mine"):
        write(f"{place}/.env", "TOKEN=made-up\n")
    write("data/shared", "shared")
    mounts = [{"type": "bind", "source": "data", "target": "/data", "read_only": True}]
    offline = NetworkPolicy(network_mode="no-network")
    env, twin = environment("task", mounts=mounts, network_policy=offline), environment("task")
    await asyncio.gather(env.start(False), twin.start(False))
    await twin.stop(delete=True)
    assert len(sfw.list_images()) == 2

    async def said(command, **options):
        return (await env.exec(command, **options)).stdout

    assert await said("whoami; echo 2 >&2; echo $A; pwd", env={"A": "3"}) == "app\n2\n3\n/app\n"
    assert await said("id -u; pwd; cat /data/shared", user=0, cwd="/etc") == "0\n/etc\nshared"
    assert (await env.exec("true", user="nobody-here")).return_code
    assert "after 1 seconds" in await failure(env.exec("sleep 600", timeout_sec=1), RuntimeError)
    chunks = []

    async def hear(text, stream):
        chunks.append(text)

    with env.scoped_output_callback(hear):
        await env.exec(r"printf '\303'; sleep 0.2; printf '\251'")
    assert "".join(chunks) == "é"

    # A task's own secrets are part of it. The project's are not.
    await env.upload_dir("task/tests", "/tests")
    await env.upload_dir("mine", "/mine")
    assert await said("cat /app/.env /tests/.env; ls -A /mine") == "TOKEN=made-up\n" * 2
    await env.upload_file("data/shared", "/root/new/file")
    await env.download_file("/root/new/file", "got/file")
    await env.download_dir("/root", "got/all")
    assert Path("got/file").read_text() == Path("got/all/new/file").read_text() == "shared"

    fetch = f"wget -qO- http://{mirror}/data/shared"
    listed = NetworkPolicy(network_mode="allowlist", allowed_hosts=["*.example.com"])
    for policy, hosts in (
        (NetworkPolicy(), ["*", mirror]),
        (listed, ["*.example.com"]),
        (offline, []),
    ):
        await env.set_network_policy(policy)
        (box,) = sfw.ps()
        assert list(sfw.Run(box.id).status().allow_net or ()) == hosts
        assert (await said(fetch) == "shared") == (mirror in hosts)

    sfw.Run(box.id).remove(force=True)
    await failure(env.exec("true"), sfw.SandboxError)
    await env.stop(delete=True)

    write("bad/environment/Dockerfile", "FROM base\nRUN echo no such tool; false")
    bad = environment("bad")
    assert "no such tool" in await failure(bad.start(False), SandboxBuildFailedError)
    await bad.stop(delete=True)


asyncio.run(main())
