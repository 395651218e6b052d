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

import psutil

import sfw_sandbox
from sfw_sandbox._config.caller import Caller
from sfw_sandbox._runsc import runsc

SFW = str(Path(sys.executable).with_name("sfw-sandbox"))
RUNSC = [runsc.find(Caller()).path, "--rootless", "--ignore-cgroups", "--network=none"]
DO = [*RUNSC, "do"]


@contextmanager
def scratch_project() -> Iterator[Path]:
    """Outside /tmp, which `runsc do` covers with a tmpfs of its own."""
    compileall.compile_dir(Path(sfw_sandbox.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="sfw-bench-", dir="/var/tmp") as name:
        project = Path(name, "project")
        project.mkdir()
        os.chdir(project)
        os.environ["SFW_SANDBOX_STATE_DIR"] = f"{name}/state"
        try:
            yield project
        finally:
            call(SFW, "prune", "--force")


def call(*argv: object, **options: object) -> str:
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    done = subprocess.run(list(map(str, argv)), check=True, text=True, **streams | options)
    return done.stdout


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
