import socket

import pytest

SET_ID = """
import os
attempts = [
    lambda mode: os.chmod("a", mode),
    lambda mode: os.fchmod(os.open("a", os.O_RDONLY), mode),
    lambda mode: os.chmod("a", mode, dir_fd=os.open(".", os.O_RDONLY)),
    lambda mode: os.open(f"b{mode}", os.O_CREAT, mode),
    lambda mode: os.mknod(f"/tmp/c{mode}", mode),
]
for mode in (0o4755, 0o2755, 0o755):
    for attempt in attempts:
        try:
            attempt(mode)
            print("y", end="")
        except PermissionError:
            print("n", end="")
"""

CLONE = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
clone = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
for flags in (0x10000000, 0):
    pid = libc.syscall(clone, flags | 17, 0, 0, 0, 0)
    if pid == 0:
        os._exit(0)
    print(pid > 0, libc.unshare(flags) == 0)
print(libc.syscall(435, bytes(88), 88), os.strerror(ctypes.get_errno()))
"""


def test_the_command_runs_on_gvisor(sfw):
    assert "gVisor" in sfw("run", "dmesg").stdout


@pytest.mark.parametrize("flags", [[], ["--memory-mib=64"]], ids=["spawned", "forked"])
def test_no_capabilities_and_no_stray_descriptors(sfw, flags):
    done = sfw.sh("grep ^Cap /proc/self/status | cut -f2 | sort -u; ls /proc/self/fd", *flags)
    assert done.stdout.split() == ["0" * 16, "0", "1", "2", "3"]


def test_no_setuid_or_setgid_files(sfw):
    sfw.write("a")
    assert sfw.py(SET_ID, "--rw", ".").stdout == "n" * 10 + "y" * 5
    assert not any(path.stat().st_mode & 0o6000 for path in sfw.project.iterdir())


def test_no_user_namespaces(sfw):
    assert sfw.py(CLONE).stdout == "False False\nTrue True\n-1 Function not implemented\n"


def test_the_worker_is_out_of_reach(sfw):
    script = "kill -STOP 1 || kill -KILL 1 || cat /proc/1/mem || echo safe; sleep 9 & kill $!"
    done = sfw.sh("sleep 0.2; " + script)
    assert (done.returncode, done.stdout) == (0, "safe\n")


def test_the_hosts_network_is_reachable_only_on_request(sfw):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert "ConnectionRefusedError" in sfw.py(code).stderr
        assert sfw.py(code, "--network", "host").returncode == 0


def test_the_sandbox_has_a_loopback_of_its_own(sfw):
    code = "import socket as s; a = s.create_server(('localhost', 0))\n"
    code += "s.create_connection(a.getsockname())"
    assert sfw.py(code).returncode == 0


def test_a_host_socket_in_a_mount_is_unreachable(sfw):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(sfw.project / "s"))
        server.listen()
        code = "import socket; socket.socket(socket.AF_UNIX).connect('s')"
        assert sfw.host("/usr/bin/python3", "-c", code).returncode == 0
        assert "ConnectionRefusedError" in sfw.py(code, "--rw", ".").stderr


def test_orphans_are_reaped(sfw):
    # A zombie keeps its entry in /proc until it is reaped.
    script = """
        mkfifo /tmp/go
        orphan=$(cat /tmp/go >/dev/null & echo $!)
        grep PPid /proc/$orphan/status
        echo >/tmp/go
        while [ -e /proc/$orphan ]; do sleep 0.02; done
    """
    done = sfw.sh(script, "-t20")
    assert (done.returncode, done.stdout.split()) == (0, ["PPid:", "1"])
