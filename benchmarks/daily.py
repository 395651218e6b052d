"""Installs, repeated builds and the summary, each paired with the same work done natively.

Usage: daily.py [PART]... [HOST]...   The hosts are those of your npm and Python package indexes.
Without any, the installs are left out, and so is each part whose tool is not on PATH.
A mirror at a private address needs that address too.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL

from common import SFW, call, command, medians, scratch_project, show

PARTS = [word for word in sys.argv[1:] if word.isalpha()]
ALLOWED = [f"--allow-net={host}" for host in sys.argv[1:] if host not in PARTS]
GO = 'package main\nimport "net/http"\nfunc main() { _ = http.NewServeMux() }\n'
NPM = {"typescript": "5", "vite": "7", "eslint": "9", "react": "19", "react-dom": "19"}
PYTHON = ["pandas", "matplotlib", "pytest", "requests"]


def write(files: dict[str, str]) -> None:
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def show_repeat(times: dict[str, float]) -> None:
    """The baseline is the native repeat and our start-up together."""
    native, start_up, inside = times.values()
    show({"natively, plus our start-up": native + start_up, "with --cache": inside})


def repeated_build(*argv: str, compiled: str) -> None:
    inside = [SFW, "run", "--cache", "--", *argv]
    cases = {"native": argv, "start-up": [SFW, "run", "--", "true"], "inside": inside}
    with tempfile.TemporaryFile("w+") as log:
        times = medians({name: command(*words, stderr=log) for name, words in cases.items()}, 7)
    again = json.loads(call(SFW, "run", "--json", *inside[2:]))
    assert compiled not in again["stderr"], again["stderr"]
    show_repeat(times)


def go() -> None:
    write({"go.mod": "module example.com/app\ngo 1.19\n", "main.go": GO})
    repeated_build("go", "build", "-v", "-o", "/dev/null", ".", compiled="net/http")


def cargo() -> None:
    for number in range(20):
        functions = (f"pub fn f{n}(x: u64) -> u64 {{ x * {n} }}\n" for n in range(200))
        write({f"c{number}/src/lib.rs": "".join(functions)})
        write({f"c{number}/Cargo.toml": f'[package]\nname = "c{number}"\nedition = "2021"\n'})
    write({"Cargo.toml": '[workspace]\nresolver = "2"\nmembers = ["c*"]\n'})
    repeated_build("cargo", "build", compiled="Compiling")


def install(argv: list[str], result: str, cache_variable: str) -> None:
    def natively(cache: str, *, is_first: bool):
        timed = command(*argv, env=os.environ | {cache_variable: os.path.abspath(cache)})

        def measure() -> float:
            seconds = timed()
            shutil.rmtree(result)
            if is_first:
                shutil.rmtree(cache)
            return seconds

        return measure

    def inside(*flags: str):
        timed = command(SFW, "run", "-q", "--cow", *flags, *ALLOWED, "--", *argv, stderr=DEVNULL)
        return lambda: (timed(), call(SFW, "prune", "--force"))[0]

    show(medians({"first": natively("../new", is_first=True), "under --cow": inside()}, 3))
    cases = {
        "native": natively("../kept", is_first=False),
        "start-up": command(SFW, "run", "--", "true"),
        "inside": inside("--cache", "--report=../report.json"),
    }
    show_repeat(medians(cases, 3))
    assert json.loads(Path("../report.json").read_text())["contacted_hosts"] == []


def npm() -> None:
    write({"package.json": json.dumps({"dependencies": NPM})})
    quietly = ["--no-audit", "--no-update-notifier", "--silent"]
    call("npm", "install", "--package-lock-only", *quietly)
    install(["npm", "ci", "--prefer-offline", *quietly], "node_modules", "npm_config_cache")


def uv() -> None:
    project = f'name = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {PYTHON}'
    write({"pyproject.toml": f"[project]\n{project}\n"})
    call("uv", "lock", "-q")
    install(["uv", "sync", "-q", "--frozen"], ".venv", "UV_CACHE_DIR")


def summary() -> None:
    script = "for d in $(seq 200); do mkdir -p $0/$d; (cd $0/$d; touch $(seq 100)); done"
    for directory in ("node_modules", "src"):
        call(SFW, "run", "--cow", "--", "sh", "-c", script, directory, stderr=DEVNULL)
        cases = {
            "ps": command(SFW, "ps"),
            f"20,000 in {directory}": command(SFW, "diff", "--summary"),
        }
        show(medians(cases, 9))


for part in (go, cargo, *((npm, uv) if ALLOWED else ()), summary):
    is_wanted = not PARTS or part.__name__ in PARTS
    if is_wanted and (part is summary or shutil.which(part.__name__)):
        print(part.__name__, flush=True)
        with scratch_project() as project:
            part()
            call(SFW, "cache", "rm", "--all")
