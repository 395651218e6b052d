"""The address rules, with a fake resolver. Nothing here opens a connection."""

import pytest

from sfw_sandbox import SandboxError
from sfw_sandbox._net import netrules

PUBLIC = "93.184.216.34"
INTERNAL = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
    *("169.254.169.254", "168.63.129.16", "224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1"),
    *(
        "fd00::1",
        "fec0::1",
        "ff02::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "::a00:1",
    ),
]


def check(rules, host, port, addresses=(PUBLIC,)):
    """What may be connected to, or the place that was denied; and the names looked up."""
    asked = []
    parsed = [netrules.parse_rule(rule) for rule in rules]
    try:
        answer = netrules.checked_addresses(
            parsed, netrules.normal_host(host), port, lambda name: asked.append(name) or addresses
        )
    except netrules.Denied as denial:
        answer = denial.args[0]
    return answer, asked


@pytest.mark.parametrize(
    ("rule", "host", "port"),
    [
        ("example.com", "EXAMPLE.com.", 80),
        ("Example.COM", "example.com", 443),
        ("*.example.com:8443", "a.b.example.com", 8443),
        ("bücher.example", "xn--bcher-kva.example", 443),
    ],
)
def test_an_allowed_name_is_resolved_once(rule, host, port):
    answer, asked = check([rule], host, port)
    assert (answer, len(asked)) == ([PUBLIC], 1)


@pytest.mark.parametrize(
    ("rule", "host", "port"),
    [
        ("example.com", "example.com", 22),
        ("example.com:8443", "example.com", 443),
        ("example.com", "a.example.com", 443),
        ("*.example.com", "example.com", 443),
        ("*.example.com", "badexample.com", 443),
        ("example.com", "example.com.example.org", 443),
        ("example.com", PUBLIC, 443),
        (PUBLIC, "example.com", 443),
        ("example.com", "localhost", 80),
    ],
)
def test_anything_else_is_denied_without_a_look_up(rule, host, port):
    assert check([rule], host, port) == (f"{host}:{port}", [])


@pytest.mark.parametrize("address", INTERNAL)
def test_a_name_cannot_lead_to_an_internal_address_unless_that_is_allowed(address):
    normal = netrules.normal_host(address)
    place = netrules.authority(normal, 80)
    assert check(["example.com"], "example.com", 80, [address])[0] == place
    assert check(["example.com"], "example.com", 80, [address, PUBLIC])[0] == [PUBLIC]
    assert check(["example.com", place], "example.com", 80, [address])[0] == [normal]


@pytest.mark.parametrize("address", INTERNAL)
def test_any_host_means_any_public_one(address):
    place = netrules.authority(netrules.normal_host(address), 22)
    assert check(["*"], address, 22) == (place, [])
    assert check(["*"], "example.com", 22, [address])[0] == place


def test_any_host_on_any_port_or_on_one():
    assert check(["*"], "example.com", 65535)[0] == check(["*"], PUBLIC, 1)[0] == [PUBLIC]
    assert check(["*"], "localhost", 80)[0] == "localhost:80"
    assert check(["*:443"], "example.com", 22)[0] == "example.com:22"


def test_localhost_and_its_addresses_mean_the_same():
    assert check(["localhost:81"], "127.0.0.1", 81) == (["127.0.0.1"], [])
    assert check(["[::1]:81"], "localhost", 81) == (["::1"], [])
    assert check(["localhost:81"], "127.0.0.2", 81) == ("127.0.0.2:81", [])


@pytest.mark.parametrize(
    "rule",
    ["", "**", "a*.example.com", "https://example.com", "example.com/a", "example.com:0", "a b"]
    + [
        "example.com:99999",
        "example.com:",
        "10.0.0.0/8",
        "0x7f.1",
        "2130706433",
        "*.1.2.3.4",
        "*.4",
    ],
)
def test_bad_rules(rule):
    with pytest.raises(SandboxError, match="--allow-net"):
        netrules.parse_rule(rule)


def test_the_upstream_proxy_and_its_exceptions():
    environ = {"HTTPS_PROXY": "proxy.example.com:3128", "no_proxy": ".example.org, 192.0.2.0/24"}
    settings = netrules.upstream_settings(environ)
    assert (
        netrules.upstream_for(settings, "https", "example.com", 443)
        == "http://proxy.example.com:3128"
    )
    for host in ("a.example.org", "example.org", "192.0.2.1", "localhost"):
        assert netrules.upstream_for(settings, "https", host, 443) is None
    with pytest.raises(SandboxError, match="http://") as failure:
        netrules.upstream_settings({"all_proxy": "socks5://me:hunter2@example.com"})
    assert "hunter2" not in str(failure.value)
