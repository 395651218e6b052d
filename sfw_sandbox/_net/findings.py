"""The network's part of a result, and of the plan of a sandbox whose list has changed."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from .._config.result import Result
from .._runsc.plan import Plan
from . import netrules

_MOST_DENIAL_HINTS = 3


def how_to_allow(run_id: str | None) -> str:
    """The words before a host. `run_id` is that of a sandbox whose list can change."""
    return f"run: sfw-sandbox allow {run_id}" if run_id else "add --allow-net"


def with_hosts(result: Result, status: Mapping[str, Any], run_id: str | None) -> Result:
    denied, contacted = status.get("denied_hosts"), status.get("contacted_hosts")
    hints, fix = [], how_to_allow(run_id)
    rules = [netrules.parse_rule(text) for text in status.get("allow_net", ())]
    for place in denied or ():
        name, _, port = place.rpartition(":")
        if netrules.has_rule_for(rules, name.strip("[]"), int(port)):
            continue  # It has been allowed since.
        if int(port) != netrules.LOOKED_UP:
            hints.append(f"{place} was refused; to allow it, {fix} {shlex.quote(place)}")
        elif not result.ok:  # Many programs look a name up, and do without.
            hints.append(f"{name} does not resolve inside; to allow it, {fix} {name}")
    del hints[_MOST_DENIAL_HINTS:]
    if contacted and any(rule.host == netrules.ANY_PUBLIC for rule in rules):
        flags = (f"--allow-net {shlex.quote(rule)}" for rule in netrules.rules_for(contacted))
        hints.append(f"to allow only what this run reached, replace '*' with: {' '.join(flags)}")
    hints += () if result.ok else status.get("network_hints", ())
    parts = {"denied_hosts": denied, "contacted_hosts": contacted, "secrets": status.get("secrets")}
    return result.replace(**parts, hints=[*result.hints, *hints])


def with_rules(plan: Plan, texts: Sequence[str]) -> Plan:
    """Later jobs get the proxy's variables to match, unless the user has set those."""
    if list(texts) == list(plan.allow_net):
        return plan
    old, new = (
        netrules.proxy_variables([netrules.parse_rule(text) for text in each]) if each else {}
        for each in (plan.allow_net, texts)
    )
    own = {name: value for name, value in plan.job.env.items() if old.get(name) != value}
    return plan.replace(allow_net=list(texts), job=plan.job.replace(env=new | own))
