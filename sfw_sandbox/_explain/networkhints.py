"""Hints about the network, from a failed command's words and untrusted output."""

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress

from .._runsc.plan import Plan
from .._sys import host

_NO_NETWORK = re.compile(
    r"Network is unreachable|network is unreachable|Temporary failure in name resolution"
    r"|Could(n't| not) resolve|Name or service not known|EAI_AGAIN|ENETUNREACH|ENOTFOUND"
    r"|UnknownHostException|dial (tcp|udp)|[Ff]ailed to lookup address|Temporary failure resolving"
)
# All that pip says of an index that it could not reach.
_NO_INDEX = "(from versions: none)"
_NAME = r"((?:[a-z0-9][a-z0-9-]{0,62}\.){1,10}[a-z][a-z0-9-]{1,62})(?![\w.-])"
# The ways in which errors name a host, the surest first.
_NAMING = tuple(
    re.compile(start + _NAME)
    for start in (
        r"(?:resolv\w{1,3}(?: host(?:name| address)?)?:?|EAI_AGAIN|ENOTFOUND|lookup) ['\"\u2018]?",
        r"(?:HostException: |host=')",
        r"(?:request to|url|fetch|access|download|GET|from/to \S{1,99}) [('\"`]?https?://",
    )
)
_LOCAL_PORT = re.compile(
    r"(?:localhost|127\.0\.0\.1|::1\]?)(?:[:/ ]|['\"]?(?: ?\([.:\d]{3,9}\))?,? (?:port[ =]?|-p ?)?)"
    r"(\d{1,5})\b"
)
_REFUSED = re.compile(r"(?i)refused|(could not|couldn't|failed to|cannot|can't) connect")
_LISTENING = "0A"


def about_names(plan: Plan, output: str) -> Iterator[str]:
    is_cut_off = _NO_NETWORK.search(output)
    named = next((found[1] for way in _NAMING if (found := way.search(output))), "HOST")
    if plan.allow_net and is_cut_off:
        yield f"only allowed names resolve; add --allow-net {named}, or --forward for an address"
    elif (
        plan.boot.network.mode == "none"
        and not plan.allow_net
        and (is_cut_off or _NO_INDEX in output)
    ):
        yield f"the sandbox has no network; add --allow-net {named}, or --network host for all"


def about_hosts_port(plan: Plan, output: str, *, has_timed_out: bool) -> str | None:
    """For a port that the command named, and that a program on the host listens on."""
    network = plan.boot.network
    if network.mode == "host" or not (has_timed_out or _REFUSED.search(output)):
        return None
    named = map(int, _LOCAL_PORT.findall(" ".join((output, *plan.job.argv))))
    reached = {*network.forwards, *(port for _, port in network.loopback)}
    reached |= {port for _, _, port in plan.publish}
    wanted = [port for port in dict.fromkeys(named) if port not in reached]
    listening = set(_listening_ports()) if wanted else set()
    for port in filter(listening.__contains__, wanted):
        return f"port {port} is open on the host, but the sandbox has its own; add --forward {port}"
    return None


def _listening_ports() -> Iterator[int]:
    """Those that the host's loopback reaches, from the kernel's table. Nothing is dialled."""
    for table in ("tcp", "tcp6"):
        for line in host.read_text(f"/proc/net/{table}", 1 << 20).splitlines()[1:]:
            with suppress(ValueError, IndexError):
                (address, port), state = line.split()[1].split(":"), line.split()[3]
                words = [bytes.fromhex(address[n : n + 8])[::-1] for n in range(0, len(address), 8)]
                local = ipaddress.ip_address(b"".join(words))
                if state == _LISTENING and (local.is_loopback or local.is_unspecified):
                    yield int(port, 16)
