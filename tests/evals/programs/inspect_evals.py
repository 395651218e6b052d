"""Evals that Inspect runs with its mock model. The argument names a group of them."""

import http.server
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, python
from inspect_ai.util import (
    ComposeConfig,
    ComposeService,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandbox,
)

import sfw_sandbox as sfw


@contextmanager
def raises(kind):
    caught = []
    try:
        yield caught
    except kind as error:
        caught.append(error)
    assert caught, f"no {kind.__name__}"


async def sh(script, **options):
    return await sandbox().exec(["sh", "-c", script], **options)


async def out(script, **options):
    result = await sh(script, **options)
    assert result.success, result
    return result.stdout.strip()


def task_of(body, config, *samples, **options):
    @solver
    def steps():
        async def solve(state, generate):
            await body(state)
            return state

        return solve

    spec = SandboxEnvironmentSpec("sfw", config)
    return Task(list(samples) or [Sample("go")], solver=steps(), sandbox=spec, **options)


def passes(*tasks, model="mockllm/model", **options):
    logs = eval(list(tasks), model=model, max_tasks=2, **options)
    for log in logs:
        assert log.status == "success", log.error and log.error.traceback
    assert len(logs) == len(tasks)
    return logs


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return os.path.abspath(path)


def compose(path, top=None, **service):
    return write(path, json.dumps({"services": {"default": service}, **(top or {})}))


def tools():
    """A model works on the host's system, where the project and our variables are not."""
    write("answers.txt", "42")
    os.environ["API_KEY"] = "made-up"
    calls = [
        (
            "bash",
            {"command": f"cat given.txt made; echo [$API_KEY]; cat {os.getcwd()}/answers.txt"},
        ),
        ("python", {"code": "print(6 * 7, open('given.txt').read())"}),
        ("bash", {"command": "echo early; sleep 600"}),
        ("bash", {"command": "echo " + "x" * 200_000}),
    ]
    outputs = [ModelOutput.for_tool_call("mockllm/model", *call) for call in calls]
    outputs.append(ModelOutput.from_content("mockllm/model", "It is 42."))
    for output in outputs:
        output.usage = ModelUsage()  # Or Inspect fetches a tokenizer.
    sample = Sample("go", target="42", files={"given.txt": "given "}, setup="echo set-up > made")
    steps = [use_tools(bash(timeout=3), python(timeout=60)), generate()]
    task = Task([sample], solver=steps, scorer=includes(), sandbox="sfw")
    (log,) = passes(task, model=get_model("mockllm/model", custom_outputs=outputs))
    shell, snippet, slow, long = (m for m in log.samples[0].messages if m.role == "tool")
    assert "given set-up\n[]\n" in shell.text and "No such file" in shell.text, shell
    assert snippet.text == "42 given \n", snippet
    assert (slow.error.type, slow.text) == ("timeout", "early\n"), slow
    assert "too long" in long.error.message, long
    assert log.samples[0].score.value == "C"


def environments():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    mirror = os.environ["SFW_SANDBOX_EVAL_MIRRORS"] = f"127.0.0.1:{server.server_port}"
    fetch = f"wget -qO- http://{mirror}/served"
    write("served", "from the mirror")
    write("built/.env", "API_KEY=made-up\n")
    write("data/shared", "shared")
    lines = f"FROM base\nWORKDIR /app\nCOPY . .\nRUN {fetch} > got; mktemp > id"
    builds = set()

    async def named(state):
        assert await out("whoami") == "root"
        assert await out("whoami", user="app") == "app"
        assert not (await sh(fetch)).success
        lost = await sh("true", cwd="/nowhere")
        assert not lost.success and "/nowhere" in lost.stderr
        with raises(SandboxUserUnsupportedError):
            await sandbox().read_file("/etc/passwd", user="nobody-here")
        flood = await sh("head -c 110000000 /dev/zero; echo last")
        assert flood.success and len(flood.stdout) == 10 << 20 and flood.stdout.endswith("last\n")
        with raises(SandboxTimeoutError):
            await sh("sleep 600", timeout=1)
        assert (await sh("exit 126")).returncode == 126
        # A service that one command starts is there for the next.
        await out("httpd -p 8000 -h /etc")
        assert "root" in await out("wget -qO- http://localhost:8000/passwd")
        connection = await sandbox().connection()
        assert connection.command == f"sfw-sandbox exec {connection.container} -- bash -l"
        assert sfw.Run(connection.container).status().limits["timeout"] is None
        sfw.Run(connection.container).remove(force=True)
        with raises(SandboxUnavailableError):
            await sh("true")

    async def built(state):
        assert await out("pwd; cat got .env; ls mine || true") == "/app\nfrom the mirror"
        await sandbox().write_file("mine", "")
        builds.add(await out("cat id"))
        assert not (await sh(fetch)).success

    async def composed(state):
        said = await out('whoami; pwd; echo "$WORD"; cat /tmp/ready /data/shared /app/.env')
        assert said == f"app\n/srv\n{state.metadata['word']}\nup\nsharedAPI_KEY=made-up", said
        assert await out(fetch) == "from the mirror"
        assert not (await sh("echo > /data/shared")).success
        assert Path("data/shared").read_text() == "shared"
        await out("touch /scratch/a; ls /kept")

    async def limited(state):
        assert (await sh("dd if=/dev/zero of=/dev/null bs=120M count=1")).success
        greedy = await sh("dd if=/dev/zero of=/dev/null bs=330M count=1000")
        assert greedy.returncode == 137 and "out of memory" in greedy.stderr, greedy
        assert await out("echo still here") == "still here"
        assert not (await sh(fetch)).success

    dockerfile = write("built/Dockerfile", lines)
    service = compose(
        "compose.yaml",
        {"x-sfw": {"show": ["built/.env"]}},
        build="built",
        user="app",
        working_dir="/srv",
        environment=["WORD=${SAMPLE_METADATA_WORD}"],
        command="sh -c 'sleep 2; echo up > /tmp/ready; sleep 600'",
        healthcheck={"test": "test -s /tmp/ready"},
        volumes=["./data:/data:ro", "kept:/kept"],
        tmpfs="/scratch",
    )
    small = ComposeService(image="base", mem_limit="128m", network_mode="none")
    passes(
        task_of(named, "base"),
        task_of(built, dockerfile, epochs=3),
        task_of(composed, service, *(Sample("go", metadata={"word": w}) for w in ("a", "b: $c"))),
        task_of(limited, ComposeConfig(services={"default": small})),
    )
    assert len(builds) == 1


def endings():
    async def nothing(state):
        pass

    async def slow(state):
        await sh("sleep 600")

    async def failing(state):
        await sandbox().write_file("/note", "left behind")
        raise RuntimeError("the solver broke")

    def failure(config, body=nothing, **options):
        try:
            (log,) = eval(task_of(body, config), model="mockllm/model", **options)
        except Exception as error:
            return str(error)
        return log.error.message

    two = write("two/compose.yaml", "services: {default: {image: base}, db: {image: base}}")
    assert "several services (default, db)" in failure(two)
    assert "gpus needs a GPU" in failure(compose("gpu.yaml", image="base", gpus="all"))
    assert "privileged needs more" in failure(compose("root.yaml", image="base", privileged=True))
    assert "no such tool" in failure(
        write("bad/Dockerfile", "FROM base\nRUN echo no such tool; false")
    )
    assert "code 3" in failure(compose("dies.yaml", image="base", command="sh -c 'exit 3'"))
    dockerfile = write("good/Dockerfile", "FROM base\nENV A=1")
    assert "the solver broke" in failure(dockerfile, failing)
    passes(task_of(slow, dockerfile), time_limit=1)
    assert sfw.ps() == [] and len(sfw.list_images()) == 1

    async def removing(state):
        sfw.Run((await sandbox().connection()).container).remove(force=True)
        (name,) = (entry["name"] for entry in sfw.list_images() if "sfw-eval" in entry["name"])
        sfw.remove_image(name)

    # As when another eval of the same task ends first.
    passes(task_of(removing, dockerfile, epochs=2), max_samples=1)

    failure("base", failing, sandbox_cleanup=False)
    (kept,) = (entry["name"] for entry in sfw.list_images() if "sfw-eval" in entry["name"])
    assert sfw.run(["cat", "/note"], sfw.Config(image=kept, cwd=False)).stdout == b"left behind"
    subprocess.run(["inspect", "sandbox", "cleanup", "sfw"], check=True)


def waiting():
    """For the test to interrupt."""

    async def wait(state):
        print("ready", flush=True)
        await sh("sleep 600")

    dockerfile = write("Dockerfile", "FROM base\nENV A=1")
    eval(task_of(wait, dockerfile, epochs=8), model="mockllm/model", max_sandboxes=3)


globals()[sys.argv[1]]()
