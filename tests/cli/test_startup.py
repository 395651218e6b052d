"""What is loaded on the way to a boot. Each module costs every run its import time."""

import re

import pytest
from harness import ROOT

pytestmark = pytest.mark.fresh_state

# Besides our own and those that the bare interpreter loads.
ALLOWED = {"__future__", "_ctypes", "_socket", "errno", "fcntl", "gc", "pwd", "resource", "select"}
# The modules on the way to boot, by package. Only these may avoid the standard library.
ON_THE_WAY = {
    "_cli": "entry jobs printing profiled recall verbs verbs.run",
    "_api": "foreground",
    "_daemon": "detach warm",
    "_store": "connection",
    "_job": "commands execute guarding hostsystem inputs io orders outputs passthrough planner "
    "running sources verdicts watchdog",
    "_image": "reader stored",
    "_explain": "hinting",
    "_tools": "toolcache toolsettings",
    "_runsc": "boot brakes bundle cancellation command gofer handle lease lookout "
    "maskwatch meter mounter moves plan program roots runsc seccomp spec",
    "_fs": "cache companions ecosystems environment git gitconfig gitindex guards hiddengit "
    "hiding home hostpath terminfo "
    "installed masking masks mounts named ownfiles places remembered search secretnames "
    "state stores system tokens toolchains view",
    "_config": "caller checks config errors limits options result units value xdg",
    "_sys": "cpython files forking host inotify paths system",
    "_wire": "accounts layout libc messages signals writing",
}
LISTED = {f"{package}.{name}" for package, names in ON_THE_WAY.items() for name in names.split()}


def imported(sfw, *args):
    done = sfw.host(sfw.python, "-X", "importtime", *args)
    assert done.returncode == 0
    return set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))


def test_a_repeated_run_loads_next_to_nothing(own_sfw):
    own_sfw.write(".env", "K=1")
    own_sfw.bash("git init -q")
    bare = imported(own_sfw, "-c", "import os")
    start = ["-c", "from sfw_sandbox.__main__ import main; main()", "run"]
    for flags in ([], ["--warm", "-t", "9", "--"]):
        assert "click" in imported(own_sfw, *start, *flags, "true")
        loaded = imported(own_sfw, *start, *flags, "echo", "other") - bare
        ours = {name.removeprefix("sfw_sandbox.") for name in loaded if "sfw_sandbox" in name}
        assert {name for name in loaded if "sfw_sandbox" not in name} <= ALLOWED
        assert ours - {"sfw_sandbox", "__main__", *ON_THE_WAY} <= LISTED


def test_all_other_modules_are_ordinary_python():
    package = ROOT / "sfw_sandbox"
    austere = {
        ".".join(path.relative_to(package).with_suffix("").parts)
        for path in package.glob("_*/**/*.py")
        if re.search(r"TYPE_CHECKING = False|import .*\bcpython\b|cpython import", path.read_text())
    }
    assert {name for name in austere if not name.startswith(("_worker", "_wire"))} <= LISTED


def test_remembered_options_mean_the_same_and_hold_no_value(own_sfw):
    own_sfw.write("a", "x")
    for _ in range(2):
        assert own_sfw("run", "--hide", "a", "--", "cat", "a").stdout == ""
        assert own_sfw("run", "--", "cat", "a").stdout == "x"
        assert own_sfw("run", "-q", "echo", "--", "b").stdout == "-- b\n"
        assert own_sfw("run", "-eA=hunter2", "--", "printenv", "A").stdout == "hunter2\n"
    assert own_sfw.host("grep", "-rl", "hunter2", own_sfw.state).stdout == ""
    for path in (own_sfw.state / "cache").iterdir():
        path.write_bytes(b"damaged")
    assert own_sfw("run", "--", "cat", "a").stdout == "x"


def test_the_worker_imports_only_compiled_in_modules(own_sfw):
    code = (
        "import sfw_sandbox._worker.main, sfw_sandbox._worker.terminal, sfw_sandbox._worker.tasks"
    )
    root = own_sfw.host(
        own_sfw.python, "-c", "import sfw_sandbox as s; print(s.__path__[0])"
    ).stdout
    loaded = imported(
        own_sfw, "-IS", "-c", f"import sys; sys.path.append('{root.strip()}/..'); {code}"
    )
    others = {
        name for name in loaded - imported(own_sfw, "-IS", "-c", "") if "sfw_sandbox" not in name
    }
    assert others <= {"_ctypes", "_socket", "errno", "select"}
