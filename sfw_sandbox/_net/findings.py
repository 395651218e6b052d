"""The network's part of a result."""

import shlex
from collections.abc import Mapping
from typing import Any

from .._config.result import Result
from .._runsc.plan import Plan
from . import netrules

_MOST_DENIAL_HINTS = 3


def with_hosts(result: Result, plan: Plan, status: Mapping[str, Any]) -> Result:
    if not plan.allow_net:
        return result
    denied, contacted = status.get("denied_hosts"), status.get("contacted_hosts")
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
