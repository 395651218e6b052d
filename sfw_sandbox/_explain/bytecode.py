"""The hint for a read-only virtual environment whose modules Python must compile at every run."""

import glob
import os
from itertools import islice

from .._runsc.plan import Plan

_SAMPLE = 20


def about_missing(plan: Plan, venv: str) -> list[str]:
    view = plan.boot.view()
    if not view.shows(venv + "/lib") or view.is_writable(venv) or plan.boot.is_in_workspace(venv):
        return []
    if not _lacks_bytecode(venv):
        return []
    shown = os.path.relpath(venv, plan.job.workdir)
    return [
        f"{shown} has no bytecode and is read-only here, so each run compiles its imports again; "
        "install with `uv sync --compile-bytecode`, or run `python -m compileall` on it once"
    ]


def _lacks_bytecode(venv: str) -> bool:
    """This is asked after every job and every call of a session, so it stops as soon as it can."""
    packages = glob.iglob(glob.escape(venv) + "/lib/python3*/site-packages/*/__init__.py")
    has_packages = False
    for path in islice(packages, _SAMPLE):
        # Packages that the host never imported have none either, so one that has some settles it.
        if os.path.isdir(os.path.dirname(path) + "/__pycache__"):
            return False
        has_packages = True
    return has_packages
