"""The allow-list, as pure functions: nothing here opens a connection."""

import ipaddress
import re
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import urlsplit

from .._config.errors import SandboxError
from .._config.value import Value
from .._wire import layout

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?!0x|\d+$)[a-z0-9_-]{1,63}")
ANY_PUBLIC = "*"
_WEB_PORTS = (80, 443)
# The port in a report of a name that was only looked up.
LOOKED_UP = 0
_OWN_NAMES = ("0.0.0.0", "::", "sandbox")
_LOOPBACK = ("127.0.0.1", "::1")
# IPv6 ranges whose last 32 bits are an IPv4 address: NAT64, and the old compatible form.
_CARRY_IPV4 = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))
_NEVER_PUBLIC = tuple(
    map(ipaddress.ip_network, ("64:ff9b:1::/48", "192.0.0.0/24", "168.63.129.16/32"))
)


class Rule(Value):
    """`host` is a name, a `*.` pattern or an address, in normal form, or `ANY_PUBLIC`."""

    host: str
    ports: Sequence[int]


class Denied(Exception):
    """The argument is the `host:port` that would have to be allowed."""


def as_address(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def normal_host(host: str) -> str:
    """One spelling for each name or address. Anything else, such as 0x7f.1, is a ValueError."""
    if "%" not in host and (address := as_address(host)):
        return str(address)
    name = host.removesuffix(".").lower()
    name = name if name.isascii() else name.encode("idna").decode()
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError(host)
    return name


def split_authority(text: str) -> tuple[str, int | None]:
    """`host`, `host:port`, `[v6]:port` or a bare IPv6 address. Raises ValueError."""
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::([0-9]{1,5}))?", text)
    if not match:
        return text, None
    port = int(match[3]) if match[3] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError(text)
    return match[1] or match[2], port


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_rule(text: str, label: str = "--allow-net") -> Rule:
    try:
        host, port = split_authority(text.strip())
        if host == ANY_PUBLIC:
            return Rule(host, (port,) if port else range(1, 65536))
        name = normal_host(host.removeprefix("*."))
        if host.startswith("*.") and as_address(name):
            raise ValueError(text)
    except ValueError:
        raise SandboxError(
            f"invalid {label} {text!r}: write one host with no scheme or path, "
            "such as example.com, *.example.com:8443 or 192.0.2.1:80"
        ) from None
    return Rule("*." + name if host.startswith("*.") else name, (port,) if port else _WEB_PORTS)


def rules_for(places: Sequence[str]) -> list[str]:
    """The shortest rules that allow each `host:port`."""
    rules = []
    for place in places:
        host, _, port = place.rpartition(":")
        rules.append(host if int(port) in (*_WEB_PORTS, LOOKED_UP) else place)
    return sorted(set(rules))


def name_patterns(rules: Sequence[Rule]) -> list[str]:
    """For the resolver inside: the rules that are about names."""
    return sorted({rule.host for rule in rules if not as_address(rule.host)} - {"localhost"})


def is_loopback(host: str) -> bool:
    address = as_address(host)
    return address.is_loopback if address else host == "localhost"


def address_inside(host: str) -> str | None:
    """Where to look for a server of the sandbox's own, if the host could mean one."""
    if host in _OWN_NAMES or host.endswith(".localhost"):
        return "localhost"
    return host if is_loopback(host) else None


def loopback_ports(rules: Sequence[Rule]) -> list[tuple[str, int]]:
    """The places on the host's IPv4 loopback that are allowed."""
    found = {
        ("127.0.0.1" if rule.host == "localhost" else rule.host, port)
        for rule in rules
        if is_loopback(rule.host) and ":" not in rule.host
        for port in rule.ports
    }
    return sorted(each for each in found if each[1] not in layout.OWN_PORTS)


def aliases(host: str) -> tuple[str, ...]:
    """A client that dials `localhost` by itself shows us only the address."""
    return ("localhost", *_LOOPBACK) if host in ("localhost", *_LOOPBACK) else (host,)


def agree(name: str, host: str) -> bool:
    """Whether a name from a client means this host, which is in normal form."""
    try:
        return normal_host(name) in aliases(host)
    except ValueError:
        return False


def changed(texts: Sequence[str], hosts: Sequence[str], *, removes: bool) -> list[str]:
    """An allow-list with these rules added, or taken out however they are spelt."""
    rules = {parse_rule(text): text for text in texts}
    for text in hosts:
        rule = parse_rule(text, "host")
        if not removes:
            rules.setdefault(rule, text.strip())
        elif not rules.pop(rule, None):
            have = " ".join(rules.values()) or "nothing"
            raise SandboxError(f"{text} is not on the list, which has {have}; name one of those")
    return list(rules.values())


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local or address.teredo:
            return False
        if any(address in network for network in _CARRY_IPV4):
            return is_public(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF))
        if address.sixtofour:
            return is_public(address.sixtofour)
    special = address.is_multicast or any(address in network for network in _NEVER_PUBLIC)
    return address.is_global and not special


def _names(rule: Rule, host: str) -> bool:
    if rule.host == ANY_PUBLIC:
        address = as_address(host)
        return is_public(address) if address else host != "localhost"
    if rule.host.startswith("*."):
        return host.endswith(rule.host[1:]) and not as_address(host)
    return host == rule.host or (rule.host == "localhost" and host in _LOOPBACK)


def allows(rules: Sequence[Rule], host: str, port: int) -> bool:
    return any(port in rule.ports and _names(rule, host) for rule in rules)


def has_rule_for(rules: Sequence[Rule], host: str, port: int) -> bool:
    """As `allows`, but `port` may be `LOOKED_UP`."""
    if port == LOOKED_UP:
        return any(_names(rule, host) for rule in rules)
    return allows(rules, host, port)


def checked_addresses(
    rules: Sequence[Rule], host: str, port: int, resolve: Callable[[str], Sequence[str]]
) -> list[str]:
    """The addresses that may be connected to for a host in normal form, or else `Denied`.

    A name that is not allowed is never looked up, since the look-up itself would carry data out.
    """

    if host == "localhost" or as_address(host):
        found = [
            a for a in (_LOOPBACK if host == "localhost" else [host]) if allows(rules, a, port)
        ]
        if not found:
            raise Denied(authority(host, port))
        return found
    if not allows(rules, host, port):
        raise Denied(authority(host, port))
    addresses = [address for text in resolve(host) if (address := as_address(text))]
    found = [str(a) for a in addresses if is_public(a) or allows(rules, str(a), port)]
    if addresses and not found:
        raise Denied(authority(str(addresses[0]), port))
    return found


def proxy_variables(rules: Sequence[Rule]) -> dict[str, str]:
    url = f"http://127.0.0.1:{layout.PROXY_PORT}"
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    variables = dict.fromkeys(names, url) | {"NODE_USE_ENV_PROXY": "1"}
    # With the host's loopback allowed, the proxy has to see those requests; it then tells servers
    # inside from those outside.
    has_loopback = any(is_loopback(rule.host) for rule in rules)
    direct = ("" if has_loopback else "localhost,127.0.0.1,::1,") + "0.0.0.0,sandbox"
    return variables | dict.fromkeys(("no_proxy", "NO_PROXY"), direct)


def upstream_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The caller's own proxies, by scheme, and under "no" the hosts that bypass them."""

    def setting(kind: str) -> str:
        return (environ.get(f"{kind}_proxy") or environ.get(f"{kind}_proxy".upper(), "")).strip()

    settings = {"no": setting("no")}
    for scheme in ("http", "https"):
        if url := setting(scheme) or setting("all"):
            settings[scheme] = url if "://" in url else f"http://{url}"
            try:
                parts = urlsplit(settings[scheme])
                usable = parts.scheme == "http" and parts.hostname and parts.port != 0
            except ValueError:
                usable = False
            if not usable:
                raise SandboxError(
                    f"--allow-net can only go on through an http:// proxy; change or unset "
                    f"{scheme}_proxy and all_proxy"
                )
    return settings


def upstream_for(settings: Mapping[str, str], scheme: str, host: str, port: int) -> str | None:
    address = as_address(host)
    for entry in settings.get("no", "").lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if not name or name in (host, authority(host, port)) or host.endswith("." + name):
            return None
        try:
            if address and address in ipaddress.ip_network(entry, strict=False):
                return None
        except ValueError:
            continue
    return None if is_loopback(host) else settings.get(scheme)
