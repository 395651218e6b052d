import socket

import pytest
from harness import assert_refused

MEDDLE = """
import mmap, os, sys
print(os.fstat(0).st_size, mmap.mmap(0, 0, prot=mmap.PROT_READ)[:2], os.read(0, 2))
for change in (
    lambda: os.fchmod(0, 0o777),
    lambda: os.utime(0, (0, 0)),
    lambda: os.write(os.open("/dev/stdin", os.O_WRONLY), b"changed"),
    lambda: os.truncate("/dev/stdin", 0),
):
    try:
        change()
    except OSError:
        pass
"""


@pytest.mark.without_unshare
def test_substitutions_and_passed_descriptors(own_sfw):
    own_sfw.write("in", "read\n")
    done = own_sfw.bash(
        "sfw-sandbox run cat <(echo one) <(echo two)\n"
        "sfw-sandbox run --pass-fd 3 --pass-fd 9 sh -c 'cat <&9 >&3' 3>out 9<in; cat out\n"
        "sfw-sandbox run sh -c 'cat /dev/fd/9' 9<in 2>/dev/null || echo not-passed"
    )
    assert done.stdout.split() == ["one", "two", "read", "not-passed"]
    assert_refused(own_sfw("run", "--pass-fd=7", "true"), "--pass-fd 7 is not open")
    assert_refused(own_sfw.bash("sfw-sandbox run -d cat <(echo one)"), "/dev/fd/")


@pytest.mark.parametrize("size", [6, 17 << 20])
@pytest.mark.without_unshare
@pytest.mark.as_root
def test_a_file_on_stdin_is_a_file_that_cannot_be_changed(sfw, size):
    path = sfw.write(sfw.home / "input", b"abcdef".ljust(size), 0o640)
    sfw.write("meddle.py", MEDDLE)
    before = path.stat()
    done = sfw.bash("{ sfw-sandbox run python3 meddle.py; head -c3; } <../input")
    assert done.stdout == f"{size} b'ab' b'ab'\ncde"
    after = path.stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    assert path.read_bytes() == b"abcdef".ljust(size)


@pytest.mark.without_unshare
def test_what_the_caller_has_read_is_neither_shown_nor_read_again(own_sfw):
    own_sfw.write("input", "secret\nrest\n")
    own_sfw.write("rewind.py", "import os; print(os.pread(0, 99, 0)); os.lseek(0, 0, 0)")
    done = own_sfw.bash("{ read _; sfw-sandbox run python3 rewind.py; cat; } <input")
    assert done.stdout == repr(b"rest\n") + "\nrest\n"


@pytest.mark.without_unshare
def test_a_partly_read_file_is_its_rest(own_sfw):
    own_sfw.write("input", "header\nb\na\n")
    own_sfw.write("large", b"header\nb\n".ljust(7 + (17 << 20)))
    look = "import mmap; whole = mmap.mmap(3, 0, prot=1); print(len(whole), whole.readline())"
    done = own_sfw.bash(
        "{ read _; sfw-sandbox run tac; } <input\n"
        f"{{ read _; sfw-sandbox run --pass-fd 3 sh -c 'python3 -c \"{look}\"; read _ <&3' 3<&0\n"
        "wc -c; } <large"
    )
    assert done.stdout == f"a\nb\n{17 << 20} b'b\\n'\n{(17 << 20) - 2}\n"


def test_a_passed_socket_goes_both_ways(own_sfw):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"ping\n")
        fd = theirs.fileno()
        code = f"import os; os.write({fd}, os.read({fd}, 5).upper())"
        assert own_sfw.py(code, f"--pass-fd={fd}", pass_fds=[fd]).returncode == 0
        assert ours.recv(9) == b"PING\n"


PORTABLE = """
import _signal, fcntl, os, re
for module in (_signal, fcntl, os):
    for name in filter(re.compile("pidfd|memfd|MFD_|SEAL").search, dir(module)):
        delattr(module, name)
from sfw_sandbox.__main__ import main
main()
"""


def test_a_python_built_for_an_old_c_library(own_sfw):
    """conda's has none of these names."""
    with own_sfw.write("input", "four").open() as file:
        argv = ["run", "stat", "-Lc%s", "/dev/stdin"]
        done = own_sfw.host(own_sfw.python, "-c", PORTABLE, *argv, stdin=file)
    assert (done.stdout, done.stderr) == ("4\n", "")
