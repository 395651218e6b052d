import pytest

from sfw_sandbox import SandboxError
from sfw_sandbox._net import ports


def test_each_form():
    forward = [5432, "1:DB.example.com:2", "3:[::1]:4"]
    publish = ["80", "0:81", "0.0.0.0:8080:82", "[::1]:9:83/tcp"]
    assert ports.parse_all(forward, publish) == (
        [(1, "db.example.com", 2), (3, "::1", 4), (5432, "localhost", 5432)],
        [(80, "127.0.0.1", 80), (81, "127.0.0.1", 0), (82, "0.0.0.0", 8080), (83, "::1", 9)],
    )


@pytest.mark.parametrize(
    "text", ["", "0", "65536", "a", "1:2:3:4", "a.example:1:2", "53/udp", "61080"]
)
def test_bad_ports(text):
    for parse in (ports.parse_forward, ports.parse_publish):
        with pytest.raises(SandboxError):
            parse(text)


def test_a_port_inside_leads_to_one_place():
    for forward, publish in ((["1", "1:a:2"], []), (["1"], ["1"])):
        with pytest.raises(SandboxError, match="two places"):
            ports.parse_all(forward, publish)
