"""Time and the launcher's peak memory at a usual size and at ten times that.

Fails if either grows faster than the job. Usage: python benchmarks/scaling.py
"""

import json
import os
import subprocess
import time
from pathlib import Path

from common import SFW, scratch_project


def output(project: Path, size: int) -> list[list[str]]:
    return [["run", "--", "dd", "if=/dev/zero", "bs=1M", f"count={size}", "status=none"]]


def mounts(project: Path, size: int) -> list[list[str]]:
    for n in range(size):
        (project / str(n)).mkdir()
    return [["run", *(f"--ro={n}:/data/{n}" for n in range(size)), "--", "true"]]


def jobs(project: Path, size: int) -> list[list[str]]:
    (project / "jobs").write_text((json.dumps({"argv": ["seq", "10000"]}) + "\n") * size)
    return [["batch", "--reuse=1000", "jobs"]]


def changed_files(project: Path, size: int) -> list[list[str]]:
    script = f"for n in $(seq {size}); do echo $n >$n; done"
    return [["run", "--cow", "--", "sh", "-c", script], ["diff"], ["apply"]]


def diff(project: Path, size: int) -> list[list[str]]:
    (project / "text").write_text("".join(f"line {n % 120}\n" for n in range(size * 1000)))
    return [["run", "--cow", "--", "sed", "-i", "1~2s/.*/x/", "text"], ["diff"]]


def measure(commands: list[list[str]]) -> tuple[float, float]:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    began, peak = time.perf_counter(), 0.0
    for words in commands:
        with subprocess.Popen([SFW, *words], **quiet) as process:
            while process.poll() is None:
                # Not the kernel's own total for children, which would count runsc too.
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = max(peak, int(status.split()[0]) / 1024 if status else 0)
                time.sleep(0.02)
        assert process.returncode == 0, words[:3]
    return time.perf_counter() - began, peak


if __name__ == "__main__":
    cases = {output: 500, mounts: 20, jobs: 200, changed_files: 2000, diff: 100}
    for case, usual in cases.items():
        figures = []
        for size in (usual, usual * 10):
            with scratch_project() as folder:
                figures.append(measure(case(folder, size)))
                os.chdir("/")
        (seconds, peak), (more_seconds, more_peak) = figures
        print(
            f"{case.__name__:<14}{usual:>5} -> {usual * 10:<6}"
            f"{seconds:6.2f} -> {more_seconds:5.2f} s{peak:6.0f} -> {more_peak:.0f} MiB",
            flush=True,
        )
        assert more_seconds < 12 * seconds and more_peak < 10 * peak
