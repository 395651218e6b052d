"""What is installed on one side runs on the other. On the host they run with no network."""

import json
import sys
from pathlib import Path

import pytest
from harness import SYSTEM_PATH
from origin import TINY_WHEEL, tiny_npm_package

MODULES = Path(sys.prefix, "js/node_modules")
# Each one's place, how it installs, how it runs, and a step that fails if it would reinstall.
MANAGERS = {
    "npm": ("", "npm install", "npm run -s show", "npm ls"),
    "pnpm": ("@pnpm/exe.*", "pnpm install", "pnpm run show", "pnpm remove tiny"),
    "yarn4": ("@yarnpkg/cli-dist/bin", "yarn install", "yarn show", "yarn node -e ''"),
    "bun": ("@oven/*/bin", "bun install", "bun run show", "bun pm ls"),
    "uv": (
        "../../bin",
        "uv sync",
        "uv run python -c 'import tiny; print(tiny.n)'",
        "uv sync --check",
    ),
}
PYPROJECT = """[project]
name = "p"
version = "1"
dependencies = ["tiny"]
[tool.uv.sources]
tiny = { path = "tiny-1.0.0-py3-none-any.whl" }
"""


def natively(sfw, script):
    done = sfw.host("unshare", "-rn", "sh", "-ec", script)
    assert done.returncode == 0, done
    return done.stdout


@pytest.fixture(params=MANAGERS)
def manager(request, own_sfw):
    place, *steps = MANAGERS[request.param]
    found = [str(path.resolve()) for path in (MODULES.glob(place) if place else ())]
    own_sfw.env["PATH"] = ":".join([*found, SYSTEM_PATH])
    scripts = {"show": "node -p \"require('tiny').n\""}
    package = {"name": "p", "dependencies": {"tiny": "file:tiny.tgz"}, "scripts": scripts}
    own_sfw.write("package.json", json.dumps(package))
    own_sfw.write(".npmrc", "update-notifier=false\naudit=false\n")
    own_sfw.write("tiny.tgz", tiny_npm_package())
    own_sfw.write("pyproject.toml", PYPROJECT)
    own_sfw.write("tiny-1.0.0-py3-none-any.whl", TINY_WHEEL)
    return steps


def test_installed_on_the_host_it_runs_inside(own_sfw, manager):
    install, run, _ = manager
    natively(own_sfw, install)
    done = own_sfw.sh(run)
    assert done.stdout.split()[-1:] == ["7"], done


def test_installed_inside_it_runs_on_the_host(own_sfw, manager):
    install, run, check = manager
    done = own_sfw.sh(install, "--cow")
    assert done.returncode == 0, done
    assert own_sfw.json("apply", "--json")["dangling"] == []
    assert natively(own_sfw, run).split()[-1:] == ["7"]
    natively(own_sfw, check)


def test_only_this_projects_poetry_environment_is_there(own_sfw):
    own_sfw.write("pyproject.toml")
    mark = "import base64,hashlib,os; print(base64.urlsafe_b64encode(hashlib.sha256(os.getcwdb()).digest())[:8].decode())"  # noqa: E501
    top = own_sfw.home / ".cache/pypoetry/virtualenvs"
    own = f"p-{own_sfw.host(sys.executable, '-c', mark).stdout.strip()}-py3.11"
    for name in (own, "other-12345678-py3.11"):
        own_sfw.host("/usr/bin/python3", "-m", "venv", "--without-pip", top / name)
    script = f"ls {top}; {top}/{own}/bin/python -c 'print(7)'; echo $POETRY_VIRTUALENVS_IN_PROJECT"
    assert own_sfw.sh(script, "--cow").stdout.split() == [own, "7"]


def test_apply_names_what_points_at_something_only_inside(own_sfw):
    script = """mkdir ~/tool env; touch ~/tool/python; ln -s ~/tool/python link; ln -s absent other
    printf '#!/tmp/gone/python\\n' >script; printf '#!/bin/sh\\n' >fine; chmod +x script fine
    echo "home = $HOME/python/bin" >env/pyvenv.cfg"""
    own_sfw.sh(script, "--cow")
    said = [line.split()[2] for line in own_sfw("apply").stderr.splitlines()]
    assert said == ["env/pyvenv.cfg", "link", "script"]
