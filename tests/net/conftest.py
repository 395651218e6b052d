import os
import re
import sys
from pathlib import Path

import pytest
from origin import TOKEN, origin

from sfw_sandbox._net import routes


@pytest.fixture
def api(tmp_path, monkeypatch):
    """A server that this process trusts, whose token is in the variable KEY."""
    for name in [name for name in os.environ if re.search(r"(?i)_ca_|cert|cafile|cainfo", name)]:
        monkeypatch.delenv(name)
    with origin(tmp_path) as server:
        server.env = {"KEY": TOKEN, "SSL_CERT_FILE": str(server.certificate)}
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def looked_up(monkeypatch):
    """Every name leads to this machine's loopback."""
    names = []
    monkeypatch.setattr(routes, "resolve", lambda name: names.append(name) or ["127.0.0.1"])
    return names


@pytest.fixture(scope="session")
def all_clients():
    """A PATH with those that scripts/test has installed."""
    modules = Path(sys.prefix, "js/node_modules")
    places = [*modules.glob("@oven/*/bin"), *modules.glob("@pnpm/exe.*"), modules / "yarn/bin"]
    return os.pathsep.join([*map(str, places), f"{sys.prefix}/bin", os.environ["PATH"]])
