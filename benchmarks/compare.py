"""Time start-up against another installation. Usage: python benchmarks/compare.py PYTHON [ROUNDS]

PYTHON is the interpreter of a virtual environment with the other version, on the same base Python.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from common import call, command, medians, scratch_project, show

# Times one job for each line that it reads.
TIMER = """
import sys, time, sfw_sandbox as sfw
with (sfw.Pool(size=1) if sys.argv[1] == "Pool" else sfw.Sandbox()) as holder:
    for _ in sys.stdin:
        began = time.perf_counter()
        holder.run(["true"], check=True)
        print(time.perf_counter() - began, flush=True)
"""


def case(name: str, python: str, env: dict[str, str], stack: ExitStack) -> Callable[[], float]:
    program = Path(python).with_name("sfw-sandbox")
    if name.startswith("run"):
        stack.callback(call, program, "prune", env=env)
        return command(program, *name.split(), "--", "true", env=env)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    timer = stack.enter_context(subprocess.Popen([python, "-c", TIMER, name], env=env, **pipes))

    def measure() -> float:
        print(file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    return measure


def main() -> None:
    pythons = {"other": os.path.abspath(sys.argv[1]), "this": sys.executable}
    rounds = int(sys.argv[2]) if sys.argv[2:] else 61
    with scratch_project() as project:
        # The rest lets the next sandbox boot, where one is booted ahead.
        for name, rest in (("run", 0.05), ("run --warm", 0.5), ("Pool", 0.5), ("Sandbox", 0.05)):
            with ExitStack() as stack:
                cases = {}
                for label, python in pythons.items():
                    env = os.environ | {"SFW_SANDBOX_STATE_DIR": f"{project.parent}/{label}"}
                    cases[f"{name}: {label}"] = case(name, python, env, stack)
                show(medians(cases, rounds, rest))
            time.sleep(rest)


if __name__ == "__main__":
    main()
