"""What looking for secrets and databases adds to a cold start.

Usage: python benchmarks/searching.py [PYTHON [ROUNDS]]

Each case runs `true` in an empty project, and in a repository of 12,000 files that has an env
file, a token in git's settings and a database. PYTHON is the interpreter of another installation
to time too.
"""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from common import SFW, call, command, medians, scratch_project, show

ENDINGS = (".py", ".ts", ".json", ".md", ".c", ".h", ".png", ".yml", ".lock", "")


def fill(project: Path) -> None:
    for number in range(12_000):
        directory = project / f"package{number // 1000}/part{number // 100}/module{number // 12}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"file{number}{ENDINGS[number % 10]}").write_text(f"{number}\n")
    call("git", "init", "-q", cwd=project)
    call("git", "add", ".", cwd=project)
    call("git", "remote", "add", "origin", "https://me:made-up@example.com/r.git", cwd=project)
    (project / ".env").write_text("KEY=made-up\n")
    with closing(sqlite3.connect(project / "app.db")) as database:
        database.execute("create table t(a)")


def main() -> None:
    other = [Path(os.path.abspath(sys.argv[1])).with_name("sfw-sandbox")] if sys.argv[1:] else []
    rounds = int(sys.argv[2]) if sys.argv[2:] else 41
    with scratch_project() as empty:
        fill(large := empty.with_name("large"))
        for flags in ([], ["--rw", "."]):
            words = ["run", *flags, "--", "true"]
            name = " ".join(words[:-2])
            cases = {}
            for program in other:
                env = os.environ | {"SFW_SANDBOX_STATE_DIR": f"{empty.parent}/other"}
                cases[f"{name}: 12,000 files, other"] = command(program, *words, cwd=large, env=env)
            cases[f"{name}: empty"] = command(SFW, *words, cwd=empty)
            cases[f"{name}: 12,000 files"] = command(SFW, *words, cwd=large)
            show(medians(cases, rounds))


if __name__ == "__main__":
    main()
