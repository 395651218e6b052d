"""Code against the same code in a new native interpreter. Usage: python benchmarks/snippets.py"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import SFW, call, command, medians, scratch_project, show, timed

import sfw_sandbox as sfw

PANDAS = """import pandas as pd
print(pd.DataFrame({"a": range(100), "b": [0, 1] * 50}).groupby("b").sum())"""
# It starts sooner than one in a virtual environment, and so is the harder one to match.
SYSTEM_PYTHON = "/usr/bin/python3"
SMALL = "print(sum(n * n for n in range(1000)))"
JUDGED = {
    "empty": "",
    "computing": "for (volatile long i = 0; i < 500000000; i++);",
    "100 MiB": "memset(p = malloc(100 << 20), 1, 100 << 20);",
    "100,000 buffered lines": 'for (int i = 0; i < 100000; i++) printf("%d\\n", i);',
    "100,000 flushed lines": 'for (int i = 0; i < 100000; i++) printf("%d\\n", i), fflush(stdout);',
}


def native(code: str, python: str = sys.executable) -> Callable[[], float]:
    return command(python, "-c", code)


def on_ready(pool: sfw.Pool, code: str) -> Callable[[], float]:
    """The pool's refill is waited for, so that it disturbs no other case."""
    measure = timed(lambda: pool.run_code(code, check=True))
    return lambda: (measure(), time.sleep(0.05), pool.wait_ready())[0]


def pools() -> None:
    for name, code, preload, rounds in (
        ("print(1)", "print(1)", [], 31),
        ("pandas", PANDAS, ["pandas"], 11),
    ):
        with (
            sfw.Pool(size=1, preload=preload) as single,
            sfw.Pool(size=1, preload=preload, reuse=100) as reused,
        ):
            cases = {
                f"{name}: native": native(code),
                f"{name}: a ready pool": on_ready(single, code),
                f"{name}: a ready pool with reuse": on_ready(reused, code),
            }
            show(medians(cases, rounds))


def batch(project: Path) -> None:
    (project / "jobs").write_text((json.dumps({"code": SMALL}) + "\n") * 200)

    def natively() -> None:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list(threads.map(lambda _: native(SMALL, SYSTEM_PYTHON)(), range(200)))

    def batched() -> None:
        answers = call(SFW, "batch", "--reuse=100", f"--python={SYSTEM_PYTHON}", "jobs")
        assert answers.count('"exit_code": 0') == 200

    cases = {"200 snippets: native": natively, "200 snippets: batch --reuse 100": batched}
    show(medians({name: timed(work) for name, work in cases.items()}, 5))


def session() -> None:
    with sfw.Sandbox() as box, box.session() as kept:
        cases = {
            "a call: native": native(SMALL),
            "a call: in a session": timed(lambda: kept.run(SMALL, check=True)),
        }
        show(medians(cases, 41))


def judged(project: Path) -> None:
    """What a judge is told about a C program, beside what the host's kernel would say."""
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
    with sfw.Pool(size=1) as pool:
        for name, body in JUDGED.items():
            source = f"{headers}void *volatile p; int main() {{ {body} }}"
            subprocess.run(["cc", "-O2", "-xc", "-"], input=source, text=True, check=True)
            rows = []
            for _ in range(7):
                pool.wait_ready()
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                clocked = ["/usr/bin/time", "-f%M", "./a.out"]
                kib = int(subprocess.run(clocked, capture_output=True, check=True).stderr)
                cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
                inside = pool.run(["./a.out"], check=True)
                rows.append((cpu, inside.cpu_seconds, kib / 1024, inside.peak_memory_mib))
            figures = map(statistics.median, zip(*rows, strict=True))
            print("  {:<26}CPU {:.3f} -> {:.3f} s, {:.0f} -> {:.0f} MiB".format(name, *figures))


if __name__ == "__main__":
    with scratch_project() as folder:
        pools()
        batch(folder)
        session()
        judged(folder)
