"""Finding runsc, and judging its version."""

from __future__ import annotations

import os

from .._config import xdg
from .._config.caller import Caller
from .._config.errors import SandboxError, SetupError, describe
from .._fs import cache
from .._sys.host import identity
from . import program
from .plan import SUPPORTED_FROM, Runsc

VARIABLE = "SFW_SANDBOX_RUNSC"
# Debian 12's own build fails `ls -l`, and has neither systrap nor a usable pty.
_BROKEN_UNTIL = 20221219
_SETUP = "run `sfw-sandbox setup`"


def installed_path() -> str:
    return xdg.data() + "/runtime/current/runsc"


def candidates(caller: Caller) -> list[str]:
    if chosen := caller.environ.get(VARIABLE, "").strip():
        return [os.path.abspath(chosen)]
    found = [installed_path()]
    for directory in caller.environ.get("PATH", "").split(":"):
        # A runsc in the project, say in an active venv, would be the untrusted code itself.
        path = directory + "/runsc"
        is_there = os.path.isabs(directory) and os.path.exists(path)
        if is_there and not caller.passes_through_project(path):
            found.append(path)
    return [path for path in found if os.path.exists(path)]


def find(caller: Caller) -> Runsc:
    """The first usable runsc: the chosen one, else the one from `setup`, else one on PATH."""
    failures = []
    for path in candidates(caller):
        try:
            return inspect(path)
        except SandboxError as error:
            failures.append(str(error))
    fix = f"unset {VARIABLE} and {_SETUP}" if caller.environ.get(VARIABLE, "").strip() else _SETUP
    raise SetupError(failures[0] if failures else "gVisor's runsc is not installed", fix)


def inspect(path: str) -> Runsc:
    """What the binary says of itself, remembered for as long as it is the same file."""
    path = os.path.realpath(path)
    stamp = identity(path, by_content=True)
    answers = cache.load("runsc", path, stamp)
    if answers is None:
        answers = _ask(path)
        cache.store("runsc", path, stamp, answers)
    runsc = Runsc(path, answers[0], answers[1], [stamp, program.stamp()])
    if runsc.is_no_later_than(_BROKEN_UNTIL):
        raise SandboxError(
            f"runsc {runsc.version} at {path} is too old ({SUPPORTED_FROM} or later is needed)"
        )
    return runsc


def _ask(path: str) -> tuple[str, list[str]]:
    import re
    import subprocess

    def output(argument: str) -> str:
        done = subprocess.run(
            [path, argument], stdin=subprocess.DEVNULL, capture_output=True, timeout=10, env={}
        )
        return (done.stdout + done.stderr).decode(errors="replace")

    try:
        version = re.search(r"^runsc version (\S+)", output("--version"), re.MULTILINE)
        if not version:
            raise SandboxError(f"{path} is not gVisor's runsc")
        return version[1], re.findall(r"^\s+--?([\w-]+)", output("flags"), re.MULTILINE)
    except OSError as error:
        raise SandboxError(f"cannot execute runsc ({describe(error)})") from None
    except subprocess.TimeoutExpired:
        raise SandboxError(f"{path} does not answer as runsc would") from None
