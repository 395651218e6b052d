"""Making this machine able to run sandboxes, and checking that by running one."""

import os
from typing import Any

import psutil

from .._config.caller import Caller
from .._config.config import Config
from .._config.errors import SandboxError, SetupError
from .._config.types import Progress
from .._config.units import MIB
from .._fs import state
from .._job.commands import Command, JobOptions
from .._job.io import Captured
from .._job.sources import Cold, prepare
from .._runsc import runsc as runtimes
from .._runsc.boot import BootError, NamespaceError
from .._runsc.install import Request, install
from .._runsc.plan import NEWEST_TESTED, Runsc

_SCRIPT = "ls -l / >/dev/null && echo ok >/tmp/probe && ! touch /usr/probe && cat /tmp/probe"


def _boot(caller: Caller) -> str:
    """Run a command on the caller's runsc, and say what was measured."""
    with Cold(prepare(Config(cwd=False), caller=caller)).acquire() as lease:
        handle = lease.handle
        result = Command(["/bin/sh", "-c", _SCRIPT], JobOptions(timeout=30)).run_in(
            lease, Captured()
        )
        # The meter takes a short cut to the sandbox's processes; this is the long way.
        family = psutil.Process(handle.meter.runsc).children(recursive=True)
        missed = {process.pid for process in family} - set(handle.meter.processes())
    if result.stdout != b"ok\n":
        said = result.message or result.stderr.decode(errors="replace").strip()
        raise BootError(f"a test command failed: {said}", "run `sfw-sandbox setup --force`")
    if missed:
        raise BootError("CPU time cannot be measured", "run `sfw-sandbox setup --force`")
    return f"booted, ran a command and measured {result.peak_memory_mib:g} MiB"


def _facts(runsc: Runsc) -> dict[str, Any]:
    return {"path": runsc.path, "version": runsc.version, "tested": runsc.is_tested}


class _Examination:
    def __init__(self) -> None:
        self.runsc: dict[str, Any] = {"path": None, "version": None, "tested": None}

    def state_directory(self) -> str:
        directory = state.directory("live")
        if psutil.disk_usage(directory).free < MIB:
            raise SetupError(f"{state.path()} is full", "free some space there")
        return state.path()

    def runtime(self) -> str:
        caller = Caller()
        self.runsc["path"] = next(iter(runtimes.candidates(caller)), None)
        found = runtimes.find(caller)
        self.runsc = _facts(found)
        untested = f" (untested; `sfw-sandbox setup --release {NEWEST_TESTED}` gets a tested one)"
        return f"{found.version} at {found.path}" + ("" if found.is_tested else untested)

    def sandbox(self) -> str:
        return _boot(Caller())


def doctor() -> dict[str, Any]:
    """The report of `doctor --json`. The boot is tried only if all else is in order."""
    examination = _Examination()
    steps = {
        "state directory": examination.state_directory,
        "runsc": examination.runtime,
        "sandbox": examination.sandbox,
    }
    checks: list[dict[str, Any]] = []
    for name, step in steps.items():
        if name == "sandbox" and not all(check["ok"] for check in checks):
            break
        try:
            detail, fix = step(), None
        except SetupError as error:
            detail, fix = error.cause, error.fix
        except SandboxError as error:
            detail, fix = str(error), "put that right, and run `sfw-sandbox doctor` again"
        checks.append({"name": name, "ok": fix is None, "detail": detail, "fix": fix})
    return {
        "ok": all(check["ok"] for check in checks),
        "runsc": examination.runsc,
        "checks": checks,
    }


def _try_build(runsc: Runsc) -> SandboxError | None:
    caller = Caller()
    caller.environ[runtimes.VARIABLE] = runsc.path
    try:
        _boot(caller)
    except NamespaceError as error:
        return error
    except BootError as error:
        if _is_in_use(runsc):
            raise
        # Its advice is for a build that is in use.
        raise SandboxError(f"with runsc {runsc.version}, {error.cause}") from None
    return None


def setup(
    source: str = "auto",
    *,
    release: str | int | None = None,
    force: bool = False,
    progress: Progress = lambda what, done, total: None,
) -> dict[str, Any]:
    """Install runsc for this user from "apt" or "upstream". The report of `setup --json`.

    `release` is the date of one of upstream's, or "latest"; by default, the newest that was tested.
    It raises unless the build has booted a sandbox.
    """
    runsc, fetched = install(Request(source, release), force, progress, _try_build)
    return _facts(runsc) | {"installed": fetched, "in_use": _is_in_use(runsc)}


def _is_in_use(runsc: Runsc) -> bool:
    return runsc.path in map(os.path.realpath, runtimes.candidates(Caller()))
