"""A scratch project, the commands under test, and interleaved timing."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import sfw_sandbox
from sfw_sandbox._config.caller import Caller
from sfw_sandbox._runsc import runsc

SFW = str(Path(sys.executable).with_name("sfw-sandbox"))
# Long enough for a busy machine, so that only a hang reaches it.
PATIENCE = 300
RUNSC = [runsc.find(Caller()).path, "--rootless", "--ignore-cgroups", "--network=none"]
DO = [*RUNSC, "do"]
# For the tests' makers of images and servers.
sys.path.append(str(Path(__file__).parents[1] / "tests"))


class Outcome(NamedTuple):
    exit_code: int
    seconds: float
    peak_mib: float
    stderr: str


@contextmanager
def scratch_project() -> Iterator[Path]:
    """Outside /tmp, which `runsc do` covers with a tmpfs of its own."""
    compileall.compile_dir(Path(sfw_sandbox.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="sfw-bench-", dir="/var/tmp") as name:
        project = Path(name, "project")
        project.mkdir()
        os.chdir(project)
        os.environ["SFW_SANDBOX_RUNSC"] = RUNSC[0]
        os.environ["SFW_SANDBOX_STATE_DIR"] = f"{name}/state"
        for kind in ("cache", "data", "config"):
            os.environ[f"XDG_{kind.upper()}_HOME"] = f"{name}/{kind}"
        try:
            yield project
        finally:
            call(SFW, "prune", "--force")


def call(*argv: object, **options: object) -> str:
    usual = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "check": True}
    return subprocess.run(list(map(str, argv)), text=True, **usual | options).stdout


def watched(words: list[str], most_seconds: float = 300, most_mib: float = 1024) -> Outcome:
    """Run sfw-sandbox, or Python if `words` start with -c, and end it if it passes a cap."""
    program = sys.executable if words[0] == "-c" else SFW
    began, peak = time.perf_counter(), 0.0
    with tempfile.TemporaryFile("w+", errors="replace") as said:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": said}
        with subprocess.Popen([program, *words], **streams) as process:
            while process.poll() is None:
                # Not the kernel's own total for children, which would count runsc too.
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = max(peak, int(status.split()[0]) / 1024 if status else 0)
                if peak > most_mib or time.perf_counter() > began + most_seconds:
                    process.kill()
                time.sleep(0.02)
        said.seek(0)
        return Outcome(process.returncode, time.perf_counter() - began, peak, said.read())


def over_mcp(calls: str) -> list[list[str]]:
    """The words for a client. `calls` is Python for a list of tools with their arguments."""
    script = f"""import asyncio, os, sys, mcp
async def talk():
    server = mcp.StdioServerParameters(command={SFW!r}, args=["mcp"], env=dict(os.environ))
    async with mcp.Client(server) as client:
        for tool, arguments in {calls}:
            if (reply := await client.call_tool(tool, arguments)).is_error:
                return reply.content[-1].text
sys.exit(asyncio.run(talk()))"""
    return [["-c", script]]


def find(word: str, among: list[psutil.Process]) -> psutil.Process | None:
    for process in among:
        with suppress(psutil.Error):
            if word in process.cmdline():
                return process
    return None


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return measure


def command(*argv: object, **options: object) -> Callable[[], float]:
    return timed(lambda: call(*argv, **options))


def medians(
    cases: dict[str, Callable[[], float]], rounds: int, rest: float = 0.05
) -> dict[str, float]:
    """Each round runs every case once, so that all see the same noise. The first is dropped."""
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, measure in cases.items():
            samples[name].append(measure())
            time.sleep(rest)
    return {name: statistics.median(values[1:]) for name, values in samples.items()}


def show(times: dict[str, float]) -> None:
    """The first case is the baseline."""
    baseline = next(iter(times.values()))
    for name, seconds in times.items():
        print(f"  {name:<46}{seconds * 1000:9.1f} ms {seconds / baseline:8.3f} x", flush=True)
