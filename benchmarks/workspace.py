"""What a person waits for while working under --cow. Usage: workspace.py [PART]..."""

import sys
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL

import psutil
from common import SFW, call, command, medians, scratch_project, show, timed
from searching import fill

# As much as a small web project's dependencies: 5,000 files of 4 KiB, all different.
INSTALL = """
import os
for number in range(5000):
    os.makedirs(directory := f"node_modules/package{number // 10}", exist_ok=True)
    open(f"{directory}/{number}.js", "w").write(os.urandom(2048).hex())
"""


@contextmanager
def sandbox(name: str):
    call(SFW, "create", "--cow", "--id", name)
    try:
        yield [SFW, "exec", name, "--"]
    finally:
        call(SFW, "rm", "--force", name, stderr=DEVNULL)


def edit() -> None:
    def edit_and_diff(inside: list[str]):
        def work() -> None:
            call(*inside, "sh", "-c", "date +%N >f")
            assert "+++ b/f" in call(SFW, "diff", inside[2], "--only", "f")

        return timed(work)

    with sandbox("empty") as empty, sandbox("large") as large:
        call(*large, "python3", "-c", INSTALL)
        cases = {"an empty set": empty, "a set of 5,000 files": large}
        show(medians({name: edit_and_diff(inside) for name, inside in cases.items()}, 15))


def resume() -> None:
    afresh = Path("../afresh")
    afresh.mkdir()
    call(SFW, "run", "-q", "--cow", "--", "python3", "-c", INSTALL, stderr=DEVNULL)
    cases = {
        "--cow -- true": command(SFW, "run", "-q", "--cow", "--", "true", cwd=afresh),
        "--continue -- true": command(SFW, "run", "-q", "--continue", "--", "true", stderr=DEVNULL),
    }
    show(medians(cases, 15))
    found = call(SFW, "run", "--continue", "--", "find", ".", "-type", "f", stderr=DEVNULL)
    assert len(found.splitlines()) == 5000


def status() -> None:
    fill(Path.cwd())
    settings = ["gc.auto=0", "user.name=Test", "user.email=test@example.com"]
    call("git", *(word for each in settings for word in ("-c", each)), "commit", "-qm", "first")
    words = ["git", "status", "--short"]
    with sandbox("box") as inside:
        print(f"  the first, at once: {command(*inside, *words)():.2f} s")
        began = time.monotonic()
        while psutil.cpu_percent(0.5) > 25 and time.monotonic() < began + 60:
            pass
        print(f"  the sandbox went idle {time.monotonic() - began:.1f} s later")
        assert call(*inside, *words).split()[-2:] == call(*words).split()[-2:]
        show(medians({"native": command(*words), "with exec": command(*inside, *words)}, 15))


for part in (edit, resume, status):
    if part.__name__ in sys.argv or not sys.argv[1:]:
        print(part.__name__, flush=True)
        with scratch_project():
            part()
