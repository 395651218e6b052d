"""The network's part of a result."""

import shlex

from .._model import netrules
from .._model.result import Result
from .._plan.plan import Plan

_MOST_DENIAL_HINTS = 3


def with_hosts(
    result: Result, plan: Plan, denied: list[str] | None, contacted: list[str] | None
) -> Result:
    if not plan.allow_net:
        return result
    hints = [
        f"{place} was refused; to allow it, add --allow-net {place}"
        for place in (denied or [])[:_MOST_DENIAL_HINTS]
    ]
    hosts = [netrules.parse_rule(text).host for text in plan.allow_net]
    if contacted and netrules.ANY_PUBLIC in hosts:
        flags = (f"--allow-net {shlex.quote(rule)}" for rule in netrules.rules_for(contacted))
        hints.append(f"to allow only what this run reached, replace '*' with: {' '.join(flags)}")
    return result.replace(
        denied_hosts=denied, contacted_hosts=contacted, hints=[*result.hints, *hints]
    )
