import fcntl
import hashlib
import os
import random
import socket
import subprocess

import pytest
from harness import assert_refused


@pytest.mark.without_unshare
def test_streams_are_binary_safe_and_apart(sfw):
    data = os.fsdecode(random.Random(1).randbytes(3_000_000))
    done = sfw.sh("cat; printf 'e\\r\\n\\0' >&2", input=data)
    assert (done.stdout == data, done.stderr) == (True, "e\r\n\0")


def test_bulk_output_arrives_whole(sfw):
    script = "seq 3000000"
    inside = sfw.bash(f"sfw-sandbox run -- {script} | sha256sum").stdout
    assert inside[:64] == hashlib.sha256(subprocess.check_output(script.split())).hexdigest()


def test_output_streams_as_it_is_written(sfw):
    with sfw.start("run", "cat", stdin=subprocess.PIPE, bufsize=0) as run:
        for line in (b"one\n", b"two\n"):
            run.stdin.write(line)
            assert run.stdout.readline() == line


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo a >f; RUN echo b >>f; cat f", "a\nb\n"),
        ("{ echo a; RUN echo b; echo c; } >f; cat f", "a\nb\nc\n"),
        (
            "RUN sh -c 'for i in 1 2 3; do echo $i; echo e >&2; done' >f 2>&1; cat f",
            "1\ne\n2\ne\n3\ne\n",
        ),
        ("RUN sh -c 'echo a >/dev/stdout; echo b >/dev/stderr' 2>&1", "a\nb\n"),
        ("echo a | RUN cat /dev/stdin", "a\n"),
        ("RUN sh -c 'test -e /proc/self/fd/0 || echo closed' <&-", "closed\n"),
        ("RUN sh -c 'echo a || echo closed >&2' 2>&1 >&- | tail -1", "closed\n"),
        ("RUN sh -c 'exit 3' <&- >&- 2>&-; echo $?", "3\n"),
        ("RUN yes | head -1; echo ${PIPESTATUS[0]}", "y\n141\n"),
        ("RUN bash -c 'while :; do echo y; done' | head -1; echo ${PIPESTATUS[0]}", "y\n141\n"),
        ("{ RUN sh -c 'yes; echo survived >&2' | head -1; } 2>&1", "y\nsurvived\n"),
        ("yes | RUN head -1", "y\n"),
        ("RUN head -c 3 </dev/zero | wc -c", "3\n"),
        ("seq 3 | while read x; do RUN true; echo $x; done", "1\n2\n3\n"),
        ("seq 3 >f; while read x; do RUN true; echo $x; done <f", "1\n2\n3\n"),
        ("seq 4 >f; { read x; RUN sh -c 'read x; echo in $x'; cat; } <f", "in 2\n3\n4\n"),
        ("mkfifo p; seq 3 >p & { RUN sh -c 'read x; echo in $x'; cat; } <p", "in 1\n2\n3\n"),
        ("mkfifo p; seq 99999 >p & RUN wc -l <p", "99999\n"),
        ("umask 027; RUN sh -c umask", "0027\n"),
    ],
)
def test_redirections_work_as_without_the_wrapper(sfw, script, expected):
    assert sfw.bash(script.replace("RUN", "sfw-sandbox run --")).stdout == expected


def test_a_socket_as_stdin_keeps_what_was_not_read(sfw):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"one\n" + b"x" * 20000)
        ours.shutdown(socket.SHUT_WR)
        assert sfw.sh("read x; echo $x", stdin=theirs).stdout == "one\n"
        assert sfw("run", "wc", "-c", stdin=theirs).stdout == "20000\n"


def test_a_full_disk_is_the_launchers_failure(sfw):
    assert_refused(sfw.bash("sfw-sandbox run -- yes >/dev/full"), "stdout", "No space left")


@pytest.mark.parametrize("blocking", [True, False])
def test_the_callers_descriptors_keep_their_flags(sfw, blocking):
    (in_read, in_write), (out_read, out_write) = os.pipe(), os.pipe()
    for fd in (in_read, out_write):
        os.set_blocking(fd, blocking)
    before = [fcntl.fcntl(fd, fcntl.F_GETFL) for fd in (in_read, out_write)]
    script = "echo; read x; head -c 500000 /dev/zero"
    with sfw.start("run", "sh", "-c", script, stdin=in_read, stdout=out_write) as run:
        assert os.read(out_read, 1) == b"\n"
        assert [fcntl.fcntl(fd, fcntl.F_GETFL) for fd in (in_read, out_write)] == before
        for fd in (in_read, in_write, out_write):
            os.close(fd)
        with open(out_read, "rb") as output:
            assert len(output.read()) == 500000
    assert run.returncode == 0


def test_a_background_child_does_not_delay_the_return(sfw):
    assert sfw.sh("setsid sleep 600 & echo done", timeout=30).stdout == "done\n"
    assert sfw.processes() == []


def test_a_descriptor_above_the_soft_limit_is_no_trouble(sfw):
    assert sfw.bash("exec 200</dev/null; ulimit -Sn 128; sfw-sandbox run echo hi").stdout == "hi\n"
