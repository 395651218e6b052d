"""The hint for a read-only virtual environment whose modules Python must compile at every run."""

import glob
import os

from .._runsc.plan import Plan

_SAMPLE = 20


def about_missing(plan: Plan, venv: str) -> list[str]:
    view = plan.boot.view()
    if not view.shows(venv + "/lib") or view.is_writable(venv) or plan.boot.is_in_workspace(venv):
        return []
    found = glob.glob("lib/python3*/site-packages/*/__init__.py", root_dir=venv)[:_SAMPLE]
    bare = [p for p in found if not os.path.isdir(f"{venv}/{os.path.dirname(p)}/__pycache__")]
    # Packages that the host never imported have none either, so one that has some settles it.
    if not found or bare != found:
        return []
    shown = os.path.relpath(venv, plan.job.workdir)
    return [
        f"{shown} has no bytecode and is read-only here, so each run compiles its imports again; "
        "install with `uv sync --compile-bytecode`, or run `python -m compileall` on it once"
    ]
