"""Starting the boot before the run has been planned, or its options even parsed.

Most runs in a directory boot the same sandbox as the last one there did. So that one is started
at once, and the real plan is worked out meanwhile. The sandbox gets a job only if the two agree in
every respect; otherwise it is killed unused.
"""

from __future__ import annotations

import os

from .._launch import recipe
from .._launch.instance import Instance
from .._policy.errors import SandboxError
from .._runtime import cache, program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._launch.recipe import Recipe
    from .._policy.plan import Plan
    from .._runtime.runsc import Runsc

_begun: list[tuple[Recipe, Instance]] = []


def begin() -> None:
    try:
        last = cache.load("boot", os.getcwd(), program.stamp())
        if last and last["versions"] == recipe.versions(last["runsc"]["path"]):
            runsc, plan = recipe.ingredients(last)
            # runsc would create a mount point that has since gone.
            if plan.is_current():
                _begun.append((last, Instance(runsc, plan)))
    except (OSError, SandboxError):
        return  # The real boot will say what is wrong.


def boot(runsc: Runsc, plan: Plan) -> Instance:
    wanted = recipe.of(runsc, plan)
    if _begun and _begun[0][0] == wanted:
        instance = _begun.pop()[1]
        instance.plan = plan
        return instance
    abandon()
    instance = Instance(runsc, plan)
    cache.store("boot", os.getcwd(), program.stamp(), wanted)
    return instance


def abandon() -> None:
    while _begun:
        _begun.pop()[1].close()
