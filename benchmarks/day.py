"""What a person waits for in a day, natively, under bubblewrap and under us, start-up included.

Usage: python benchmarks/day.py [ROUNDS]

It first downloads a project and some wheels with pip. No case has a network.
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL

from common import SFW, call, command, medians, scratch_project, show

# isort: split
import images

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 7
PIP = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
TESTS = [sys.executable, "-m", "pytest", "-q", "networkx/classes/tests/test_graph.py"]
INSTALL = [*PIP, "install", "--no-index", "-f", "../wheels", "--target=lib", "requests", "pytest"]
NATIVE = ["unshare", "--map-current-user", "--net"]
BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/tmp"]
SHELL = [SFW, "shell", "--"]


def quietly(*words: object) -> Callable[[], float]:
    return command(*words, stderr=DEVNULL)


def three_ways(name: str, ours: list[str], work: list[str]) -> dict[str, Callable[[], float]]:
    writable = ["--bind", os.getcwd(), os.getcwd()]
    ways = {"native": NATIVE, "bubblewrap": [*BWRAP, *writable], "sfw-sandbox": ours}
    return {f"{name}: {way}": quietly(*words, *work) for way, words in ways.items()}


def in_the_shell() -> None:
    call(*PIP, "install", "--target=.", "networkx==3.4.2")
    Path(".gitignore").write_text("__pycache__\n")
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm."]):
        call("git", *words)
    call(*SHELL, *TESTS, stderr=DEVNULL)
    try:
        show(medians(three_ways("joining", SHELL, ["true"]), ROUNDS * 5))
        show(medians(three_ways("tests", SHELL, TESTS), ROUNDS, rest=0.5))
        show(medians(three_ways("git status", SHELL, ["git", "status"]), ROUNDS * 3, rest=0.2))
        edit = ["sh", "-c", "for f in networkx/classes/*.py; do echo '#' >>$f; done"]
        apply = quietly(SFW, "apply")
        show(medians({"apply of ten edits": lambda: (call(*SHELL, *edit), apply())[1]}, ROUNDS))
    finally:
        call(SFW, "shell", "--stop", stderr=DEVNULL)


def install() -> None:
    def afresh(measure: Callable[[], float]) -> Callable[[], float]:
        return lambda: (shutil.rmtree("lib", ignore_errors=True), measure())[1]

    call(*PIP, "download", "-d", "../wheels", "requests", "pytest")
    cases = three_ways("install", [SFW, "run", "--cow", "--ro=../wheels", "--"], INSTALL)
    cases = {name: afresh(measure) for name, measure in cases.items()}
    show(medians(cases | {"install: then apply": quietly(SFW, "apply")}, ROUNDS))
    print(f"  {sum(len(files) for _, _, files in os.walk('lib'))} files")


def from_an_image() -> None:
    layout = images.busybox_layout(Path("../oci"))
    call(SFW, "image", "import", layout, "small")
    (root := Path("../root")).mkdir()
    Path("../layer.tar").write_bytes(images.busybox_layer())
    call("tar", "-xf", "../layer.tar", "-C", root, "--no-same-owner")
    cases = {
        "image: bubblewrap": ["bwrap", "--unshare-all", "--ro-bind", root, "/", "/bin/true"],
        "image: sfw-sandbox": [SFW, "run", "--image=small", "true"],
        "the host's system: sfw-sandbox": [SFW, "run", "true"],
    }
    show(medians({name: quietly(*words) for name, words in cases.items()}, ROUNDS * 3))


for part in (in_the_shell, install, from_an_image):
    with scratch_project():
        part()
