import os
import socket
import subprocess
from pathlib import Path

import pytest
from harness import role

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

# Only opens: a read at offset 0 fails whether or not it is allowed, since nothing is mapped there.
OPEN_MEMORY = """
import subprocess
for pid in (subprocess.Popen(["sleep", "600"]).pid, 1):
    try:
        open(f"/proc/{pid}/mem", "rb")
        print("opened")
    except PermissionError:
        print("refused")
"""


def test_the_command_runs_on_gvisor(sfw):
    assert "gVisor" in sfw("run", "dmesg").stdout


@pytest.mark.as_root
def test_gvisor_itself_runs_in_namespaces_under_seccomp(sfw):
    def filters(pid):
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.partition("Seccomp_filters:")[2].split()[0])

    def shared_with_the_host(*flags):
        args = ["run", *flags, "sh", "-c", "echo; cat"]
        with sfw.start(*args, stdin=subprocess.PIPE) as run:
            run.stdout.readline()
            pid = role(sfw.processes(), "boot").pid
            assert filters(pid) > filters("self")
            # Not "pid": with systrap, runsc 20240729 keeps its kernel in the caller's.
            return [
                name
                for name in ("user", "mnt", "ipc", "uts", "net")
                if os.readlink(f"/proc/{pid}/ns/{name}") == os.readlink(f"/proc/self/ns/{name}")
            ]

    assert shared_with_the_host() == []
    assert "net" in shared_with_the_host("--network=host")


@pytest.mark.parametrize("flags", [[], ["--memory-mib=64"]], ids=["spawned", "forked"])
@pytest.mark.as_root
def test_no_capabilities_and_no_stray_descriptors(sfw, flags):
    done = sfw.sh("grep ^Cap /proc/self/status | cut -f2 | sort -u; ls /proc/self/fd", *flags)
    assert done.stdout.split() == ["0" * 16, "0", "1", "2", "3"]


@pytest.mark.as_root
def test_no_setuid_or_setgid_files(sfw):
    sfw.write("a")
    assert sfw.py(SET_ID, "--rw", ".").stdout == "n" * 10 + "y" * 5
    assert not any(path.stat().st_mode & 0o6000 for path in sfw.project.iterdir())


@pytest.mark.as_root
def test_no_user_namespaces(sfw):
    assert sfw.py(CLONE).stdout == "False False\nTrue True\n-1 Function not implemented\n"


@pytest.mark.as_root
def test_the_worker_cannot_be_signalled(sfw):
    # The loop waits out the instant in which the worker starts a job.
    script = "while kill -0 1; do sleep 0.02; done; kill -STOP 1 || kill -KILL 1 || echo safe"
    done = sfw.sh(script + "; sleep 600 & kill $!", "-t10")
    assert (done.returncode, done.stdout) == (0, "safe\n")


# For --cow the worker holds the capability to trace any process, which a job must not inherit.
@pytest.mark.parametrize("flags", [[], ["--cow"]], ids=["plain", "cow"])
def test_the_workers_memory_cannot_be_opened(sfw, flags):
    assert sfw.py(OPEN_MEMORY, *flags).stdout.split() == ["opened", "refused"]


def test_the_hosts_network_is_reachable_only_on_request(sfw):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert "ConnectionRefusedError" in sfw.py(code).stderr
        assert sfw.py(code, "--network", "host").returncode == 0


def test_the_sandbox_has_a_loopback_of_its_own(sfw):
    code = "import socket as s; a = s.create_server(('localhost', 0))\n"
    code += "s.create_connection(a.getsockname())"
    assert sfw.py(code).returncode == 0


@pytest.mark.as_root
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
