import os

import pytest
from harness import assert_refused


@pytest.mark.parametrize("code", [0, 1, 124, 125, 128, 255])
def test_the_exit_code_is_the_commands_own_and_nothing_is_added(sfw, code):
    report = sfw.report("sh", "-c", f"exit {code}")
    assert (report["status"], report["exit_code"]) == ("exited", code)
    assert report["stdout"] + report["stderr"] == ""


def test_commands_that_cannot_start(sfw):
    sfw.write("plain", "echo no")
    sfw.write("binary", b"\0\1\2", 0o755)
    codes = {
        "missing": 127,
        "": 127,
        "./missing": 127,
        "./plain": 126,
        "./binary": 126,
        "/usr": 126,
    }
    for program, code in codes.items():
        done = sfw("run", "--", program)
        assert (done.returncode, done.stderr.count("\n")) == (code, 1), program
    assert sfw("run", "--memory-mib=64", "missing").returncode == 127


def test_a_script_without_a_first_line_runs_in_sh(sfw):
    sfw.write("script", "echo $1", 0o755)
    assert sfw("run", "./script", "a").stdout == "a\n"


def test_options_end_at_the_command(own_sfw):
    assert own_sfw("run", "echo", "--timeout", "--", "$HOME").stdout == "--timeout -- $HOME\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run"], ["no command"]),
        (["rnu"], ["rnu", "--help"]),
        (["run", "--nope", "true"], ["--nope", "run --help"]),
        (["run", "--timeout=soon", "true"], ["--timeout", "soon"]),
        (["run", "--memory-mib=8", "true"], ["--memory-mib", "32"]),
        (["run", "--max-open-files=999999999", "true"], ["--max-open-files"]),
        (["run", "--stop-signal=BOOM", "true"], ["--stop-signal", "BOOM"]),
        (["run", "--env-file=none", "true"], ["--env-file", "none"]),
        (["run", "-e", "=x", "true"], ["NAME"]),
        (["run", "-e", "SFW_SANDBOX_ID=x", "true"], ["SFW_SANDBOX_ID"]),
        (["run", "--report=no/r", "echo", "ran"], ["--report"]),
        (["run", "--ro", "a\x1b[2J\nb", "true"], ["a\\x1b[2J\\nb"]),
    ],
)
def test_bad_input(own_sfw, args, words):
    assert_refused(own_sfw(*args), *words)


@pytest.mark.parametrize("flag", ["--tmp-mib=0", "--nope", "--network=some"])
def test_bad_input_is_reported_too(own_sfw, flag):
    report = own_sfw.report(flag, "true")
    assert (report["status"], report["exit_code"]) == ("error", 125)
    assert flag.partition("=")[0] in report["message"]


def test_a_stray_id_on_the_host_changes_nothing(sfw):
    assert "gVisor" in sfw("run", "dmesg", env={"SFW_SANDBOX_ID": "abc"}).stdout


def test_run_inside_a_sandbox_is_refused(sfw):
    from harness import ROOT

    venv = os.path.dirname(os.path.dirname(sfw.program))
    mounts = ["--ro", venv, *(["--ro", ROOT] if sfw.uid is None else [])]
    assert_refused(sfw("run", *mounts, sfw.program, "run", "true"), "already inside")
    assert_refused(sfw("run", *mounts, sfw.program, "diff"), "terminal on the host")


def test_dry_run_shows_names_and_runs_nothing(own_sfw):
    own_sfw.write("key")
    args = ["run", "--dry-run", "--rw=.", "--hide=key", "-eTOKEN=hunter2", "touch", "ran"]
    drawn = own_sfw(*args).stdout
    facts = own_sfw.json(*args[:2], "--json", *args[2:])
    assert "TOKEN" in drawn
    assert "hunter2" not in drawn + str(facts)
    assert [line.split()[1:] for line in drawn.splitlines() if "/key" in line] == [
        ["hidden", "--hide"]
    ]
    assert facts["spec"]["root"]["readonly"]
    assert not (own_sfw.project / "ran").exists()


def test_help_and_version(own_sfw):
    assert own_sfw("--version").stdout.startswith("sfw-sandbox 0.")
    assert "--tmp-mib" in own_sfw("run", "-h").stdout
    assert own_sfw().returncode == 125


def test_a_report_that_cannot_be_written_hides_no_verdict(own_sfw):
    done = own_sfw.sh("touch a", "--cow", "--report", "/dev/full")
    assert done.returncode == 125
    assert "1 change kept" in done.stderr
    assert "cannot write --report" in done.stderr
