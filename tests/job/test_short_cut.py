"""The tests in this directory run with and without the `unshare` short cut."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import SYSTEM_PATH, eventually, role

import sfw_sandbox

APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def takes_short_cut(sfw, request):
    """Where the machine does not allow it, every variant goes without."""
    if request.node.callspec.id == "without_unshare":
        return False
    version = sfw.json("doctor", "--json")["runsc"]["version"]
    is_root = sfw.uid is None and os.geteuid() == 0
    restricted = APPARMOR.exists() and APPARMOR.read_text().strip() == "1"
    date = re.search(r"\b20\d{6}\b", version)
    return bool(date and int(date[0]) <= 20260817) and (is_root or not restricted)


@pytest.mark.without_unshare
@pytest.mark.as_root
def test_the_variants_really_differ(sfw, request):
    expected = takes_short_cut(sfw, request)
    words = sfw.json("run", "--dry-run", "--json")["runsc"]
    assert words[0] == ("/usr/bin/unshare" if expected else sfw.env["SFW_SANDBOX_RUNSC"])
    # In a real run, the short cut makes /usr a part of the root instead of a mount of its own.
    mounts = [line.split()[1] for line in sfw("run", "cat", "/proc/mounts").stdout.splitlines()]
    assert ("/tmp" in mounts, "/usr" in mounts) == (True, not expected)


@pytest.fixture
def tools():
    """A directory for PATH. Under /tmp it would have to stay a mount of its own."""
    with tempfile.TemporaryDirectory(dir="/opt" if os.geteuid() == 0 else Path.home()) as name:
        Path(name).chmod(0o755)
        directory = Path(name, 'a b\\040#"\u00e9\t')
        directory.mkdir()
        yield directory


def start_waiting(sfw, tools, *flags):
    """A run that has looked for `new` in vain, and looks again when it is given a line."""
    script = 'ls "$0/new" "$0" >/dev/null 2>&1; echo looked; read _; cat "$0/new"'
    env = {"PATH": f"{tools}:{SYSTEM_PATH}"}
    run = sfw.start("run", *flags, "sh", "-c", script, tools, env=env, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"looked\n"
    return run


@pytest.mark.without_unshare
@pytest.mark.as_root
def test_a_toolchain_of_any_name_shows_and_is_read_only_even_to_gvisor(sfw, tools, request):
    (tools / "new").write_text("there")
    with start_waiting(sfw, tools) as run:
        gofer = role(sfw.processes(), "gofer")
        flags = [os.statvfs(f"/proc/{gofer.pid}/root{path}").f_flag for path in ("/usr", tools)]
        assert run.communicate(b"\n")[0] == b"there"
    if takes_short_cut(sfw, request):
        assert all(flag & os.ST_RDONLY for flag in flags)


def test_a_toolchain_on_a_noexec_mount_does_not_stop_the_boot(sfw, tools):
    script = """mount -t tmpfs -o noexec none "$0" && echo there >"$0/new" &&
        PATH="$0:$PATH" exec unshare --map-user=1 --map-group=1 "$1" run cat "$0/new" """
    done = sfw.host("unshare", "-Urm", "sh", "-c", script, tools, sfw.program)
    assert (done.stdout, done.stderr) == ("there\n", "")


@pytest.mark.parametrize("way", ["--ro", "--publish"])
@pytest.mark.without_unshare
def test_a_server_or_a_named_mount_sees_what_the_host_installs(sfw, tools, way):
    with start_waiting(sfw, tools, way, tools if way == "--ro" else "0:8000") as run:
        (tools / "new").write_text("there")
        assert run.communicate(b"\n")[0] == b"there"


def test_a_waiting_interpreter_sees_what_the_host_installs(project, tools, monkeypatch):
    monkeypatch.setenv("PATH", f"{tools}:{SYSTEM_PATH}")
    config = sfw_sandbox.Config(env={"PYTHONPATH": str(tools)})
    with sfw_sandbox.Pool(config, size=1, preload=["json"]) as pool:
        eventually(lambda: pool.health()["ready"])
        (tools / "new.py").write_text("print('there')")
        assert pool.run_code("import new").stdout == b"there\n"
