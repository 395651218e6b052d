"""Where a pull may connect to, as pure functions."""

import pytest

from sfw_sandbox import SandboxError
from sfw_sandbox._image import reach
from sfw_sandbox._net.netrules import parse_rule

PUBLIC, PRIVATE, LOCAL = ["93.184.215.14"], ["10.0.0.1", "fd00::1"], ["127.0.0.2", "::1"]
ALL = [*PUBLIC, *PRIVATE, *LOCAL, "169.254.0.9", "0.0.0.0", "::"]


@pytest.mark.parametrize(
    ("own", "reached"),
    [
        ([], PUBLIC),
        (["93.184.215.15"], PUBLIC),
        (["93.184.215.15", "127.0.0.1"], PUBLIC),
        (["192.168.0.1"], PUBLIC + PRIVATE),
        (["127.0.0.1"], PUBLIC + PRIVATE + LOCAL),
    ],
)
def test_a_registry_sends_us_to_no_address_that_is_nearer_than_its_own(own, reached):
    assert reach.from_registry("example.com", own, ALL) == reached
    assert reach.from_registry("example.com", own, own) == own
    with pytest.raises(SandboxError, match="on this machine or its private network"):
        reach.from_registry("example.com", own, ALL[len(reached) :])


def test_a_dockerfile_reaches_public_addresses_and_those_that_are_allowed():
    rules = [parse_rule(text) for text in ("*", "example.com", "10.0.0.1:5000")]
    assert reach.from_dockerfile([], "example.com", 5000, ALL) == PUBLIC
    assert reach.from_dockerfile(rules, "example.com", 5000, ALL) == [*PUBLIC, "10.0.0.1"]
    with pytest.raises(SandboxError, match=r"--allow-net 10\.0\.0\.1:443"):
        reach.from_dockerfile(rules, "example.com", 443, PRIVATE)
