import os
import subprocess

from harness import assert_refused


def variables(sfw, *flags, **options):
    lines = sfw("run", *flags, "env", "-0", **options).stdout.split("\0")
    return dict(line.split("=", 1) for line in lines if line)


def test_only_harmless_variables_pass_unasked(sfw):
    env = {"AWS_SECRET_ACCESS_KEY": "s", "LC_TOKEN": "s", "TZ": "UTC", "OMP_NUM_THREADS": "1"}
    seen = variables(sfw, env=env)
    expected = {"PATH", "LANG", "TZ", "OMP_NUM_THREADS", "HOME", "TMPDIR", "SFW_SANDBOX_ID"}
    assert set(seen) == expected
    assert variables(sfw, "-e", "AWS_SECRET_ACCESS_KEY", env=env)["AWS_SECRET_ACCESS_KEY"] == "s"
    assert variables(sfw)["SFW_SANDBOX_ID"] != seen["SFW_SANDBOX_ID"]


def test_flags_beat_files(sfw):
    sfw.write("vars", b"\xef\xbb\xbfexport A='1'\r\nB=2\r\n")
    seen = variables(sfw, "-e", "B=a=b", "--env-file", "vars", "-e", "C=", "-e", "UNSET")
    assert (seen["A"], seen["B"], seen["C"], "UNSET" in seen) == ("1", "a=b", "", False)


def test_an_env_file_can_be_a_pipe(own_sfw):
    assert own_sfw.bash("sfw-sandbox run --env-file <(echo A=1) printenv A").stdout == "1\n"


def test_the_projects_env_file_cannot_ask_for_the_callers_variables(sfw):
    sfw.write(".env", "TOKEN\n")
    sfw.write("../own.env", "TOKEN\n")
    assert_refused(sfw.sh("env", "--env-file", ".env", env={"TOKEN": "s"}), "-e TOKEN")
    assert variables(sfw, "--env-file", "../own.env", env={"TOKEN": "s"})["TOKEN"] == "s"


def test_arguments_and_values_are_bytes(sfw):
    words = ["", "a b\n", os.fsdecode(b"\xff\xfe"), "--help", *["x" * 130_000] * 12]
    assert sfw("run", "printf", "%s\\0", *words).stdout.split("\0")[:-1] == words
    assert variables(sfw, "-e", "A", env={"A": words[2] + words[-1]})["A"] == words[2] + words[-1]


def test_values_are_on_no_command_line_and_in_no_file(sfw):
    env = {"TOKEN": "hunter2"}
    with sfw.start(
        "run", "-e", "TOKEN", "sh", "-c", "echo $TOKEN; cat", env=env, stdin=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"hunter2\n"
        assert sfw.processes()
        for process in sfw.processes():
            assert "hunter2" not in str(process.cmdline()) + str(process.environ())
        assert sfw.host("grep", "-rl", "hunter2", sfw.state).stdout == ""
