"""Joining a project's shell, paired with `exec` in the same sandbox."""

import os
from pathlib import Path
from subprocess import DEVNULL

from common import SFW, call, command, medians, scratch_project, show

import sfw_sandbox

with scratch_project() as project:
    os.environ["XDG_CACHE_HOME"] = str(project.with_name("cache"))
    for number in range(200):
        Path(f"file{number}").write_text("text")
    call(SFW, "shell", "--", "touch", "changed", stderr=DEVNULL)
    try:
        cases = {"exec": ["exec", sfw_sandbox.find_shell()], "joining the shell": ["shell"]}
        timed = {
            k: command(SFW, *words, "--", "true", stderr=DEVNULL) for k, words in cases.items()
        }
        show(medians(timed, 41))
    finally:
        call(SFW, "shell", "--stop", stderr=DEVNULL)
