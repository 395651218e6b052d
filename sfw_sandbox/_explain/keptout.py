"""Telling the user what was kept out, and how to let it in."""

import os
import shlex
from collections.abc import Iterable

from .._config.errors import first_few, printable
from .._fs.masks import REDACTED, Mask
from .._runsc.plan import Plan
from .._sys import paths

_MOST_LISTED = 5


def _in_project(plan: Plan, masks: Iterable[Mask]) -> dict[str, Mask]:
    """By relative path, the nearest first."""
    trees = plan.boot.guards.hiding.trees
    found = [mask for mask in masks if mask.is_found and paths.within_any(mask.hides, trees)]
    found.sort(key=lambda mask: mask.hides.count("/"))
    return {os.path.relpath(mask.hides, plan.advice.cwd): mask for mask in found}


def summary(plan: Plan, masks: Iterable[Mask]) -> list[str]:
    """A line for a person, if any of the project's secrets is kept out."""
    names = [
        f"the credentials in {name}" if mask.form == REDACTED else name
        for name, mask in _in_project(plan, masks).items()
    ]
    return [printable(f"kept out: {first_few(names, _MOST_LISTED)}")] if names else []


def ways_to_show(plan: Plan, masks: list[Mask], output: str, *, has_run: bool) -> list[str]:
    """A hint for a command that failed: the files that its output names, or else the project's."""
    own = {mask.hides: name for name, mask in _in_project(plan, masks).items()}
    named = [m.hides for m in masks if m.is_found and os.path.basename(m.hides) in output]
    names = [own.get(path, path) for path in named or (own if has_run else ())]
    flags = " ".join(f"--show {shlex.quote(name)}" for name in names[:_MOST_LISTED])
    hint = f"secrets were kept out; if the command needs them and may read them, add {flags}"
    return [printable(hint)] if names else []
