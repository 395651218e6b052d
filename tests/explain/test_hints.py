import os
import tempfile

import pytest

import sfw_sandbox as sfw
from sfw_sandbox._explain import hints
from sfw_sandbox._job.sources import prepare

FAILED = sfw.Result("exited", 1)


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["touch", "a"], "--rw ."),
        (
            ["sh", "-c", "echo 'curl: (6) Could not resolve host: example.com'; exit 6"],
            "--allow-net",
        ),
        (["--tmp-mib=1", "dd", "if=/dev/zero", "of=/tmp/a", "bs=1M", "count=3"], "--tmp-mib"),
        (
            ["--tmp-mib=1", "sh", "-c", "for i in a b; do head -c 900k /dev/zero >/tmp/$i; done"],
            "--tmp-mib",
        ),
        (["--memory-mib=256", "node", "-e", "1"], "--memory-mib none"),
        (["--memory-mib=512", "java", "-version"], "--memory-mib none"),
        (["--max-processes=1", "sh", "-c", "true | true"], "--max-processes"),
    ],
)
def test_a_failure_names_the_flag(own_sfw, args, advice):
    report = own_sfw.report(*args)
    assert [hint for hint in report["hints"] if advice in hint], report
    assert "hint" not in report["stderr"]


def test_a_program_or_interpreter_that_is_not_mounted(own_sfw):
    tool = own_sfw.write(own_sfw.home / "tools/tool", "#!/bin/sh\necho works", 0o755)
    own_sfw.write("script", f"#!{tool}", 0o755)
    for program in (tool, "./script"):
        assert own_sfw.report(program)["hints"][0].endswith(f"--ro {tool}")
    assert own_sfw("run", "--ro", tool, tool).stdout == "works\n"


def test_a_loader_that_is_not_mounted(own_sfw):
    loader = own_sfw.write(own_sfw.home / "libc/ld-linux.so.2")
    own_sfw.write("a.c", "int main(void) { return 0; }")
    own_sfw.host("gcc", "a.c", f"-Wl,--dynamic-linker={loader}")
    assert own_sfw.report("./a.out")["hints"][0].endswith(f"--ro {loader}")


def test_a_command_cannot_fish_for_a_secret_or_write_escapes(own_sfw):
    key = own_sfw.write(own_sfw.home / ".ssh/id")
    odd = own_sfw.write(own_sfw.home / "a\x1bc")
    (hint,) = own_sfw.report("cat", key)["hints"]
    assert "add --trace" in hint
    (hint,) = own_sfw.report("sh", "-c", f"echo {odd}: No such file; exit 1")["hints"]
    assert "a\\x1bc" in hint


def test_success_and_an_ordinary_failure_have_no_hints(own_sfw):
    assert own_sfw.report("echo", "Read-only file system")["hints"] == []
    assert own_sfw.report("sh", "-c", "echo 1 test failed; exit 1")["hints"] == []


REPOSITORY = "git init -q; git -c user.name=a -c user.email=a commit -q --allow-empty -m m"
PACKAGE = """mkdir d; echo '{"name": "d", "version": "1.0.0"}' >d/package.json
echo '{"dependencies": {"d": "file:d"}}' >package.json; npm install --package-lock-only --offline"""


@pytest.mark.parametrize(
    ("before", "directory", "command", "flags"),
    [
        ("echo 'project(x NONE)' >CMakeLists.txt", ".", "cmake -B build", "--cow"),
        (PACKAGE, ".", "npm ci --offline", "--rw ."),
        (f"{REPOSITORY}; mkdir a node_modules; touch node_modules/d.js", "a", "git log", "--repo"),
        (
            f"{REPOSITORY}; mkdir -p a node_modules/d; touch node_modules/d/index.js",
            "a",
            "node -r d -e 1",
            "--repo",
        ),
        (f"{REPOSITORY}; git worktree add -q ../w", "../w", "git add .", "--rw . --rw .git"),
        ("", ".", "mkdir -p /workspace", "--tmpfs /workspace"),
    ],
    ids=["cmake", "npm", "git", "hoisted", "worktree", "mkdir"],
)
def test_following_a_hint_works(own_sfw, before, directory, command, flags):
    own_sfw.host("sh", "-c", before)
    cwd = own_sfw.project / directory
    (hint,) = own_sfw.report(*command.split(), cwd=cwd)["hints"]
    assert flags in hint
    assert own_sfw("run", *flags.split(), *command.split(), cwd=cwd).returncode == 0


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("Could not find a version that satisfies it (from versions: none)", "--allow-net"),
        ("ModuleNotFoundError: No module named 'there'", ". .venv/bin/activate"),
        ("sh: 1: tool: not found", ". .venv/bin/activate"),
        ("ModuleNotFoundError: No module named 'absent'\nsh: 1: absent: not found", "--trace"),
        ("ERROR:zygote_host_impl_linux.cc:130] No usable sandbox! If this", "--no-sandbox"),
        ("ptrace: Operation not permitted.", "start the program under it"),
        (
            "fatal: could not create leading directories of '../x/.git': Read-only file system",
            "make it on the host and add --rw {home}/x ",
        ),
        ("/usr/bin/touch: cannot touch '/etc/a': Read-only file system", "write to /tmp instead"),
    ],
)
def test_what_programs_say(project, output, advice):
    for name in (".git", ".venv/bin/tool", ".venv/lib/python3.11/site-packages/there"):
        (project / name).mkdir(parents=True)
    (hint,) = hints.for_failure(prepare(sfw.Config()), None, output, FAILED)
    assert advice.format(home=project.parent) in hint


@pytest.mark.parametrize("unit", ["a", "/a", "/ld.so", " /a", " ../", "WebAssembly ", "attach"])
def test_hostile_output_takes_bounded_work(project, monkeypatch, unit):
    """At this size a quadratic pattern would never finish."""
    plan, text, calls, stat = prepare(sfw.Config()), unit * 300_000, [], os.stat
    with monkeypatch.context() as patched:
        patched.setattr(os, "stat", lambda *args, **kw: calls.append(1) or stat(*args, **kw))
        assert hints.for_failure(plan, None, f"{text} not found EROFS", FAILED)
    assert hints._interpreter_in(text) == []
    assert len(calls) < 200


def test_no_spelling_gets_a_secret_or_the_system_suggested(project):
    secret = project.parent / ".ssh"
    secret.mkdir()
    (project.parent / "keys").symlink_to(secret)
    (project.parent / "data").mkdir()
    plan = prepare(sfw.Config())

    def advice(path):
        return hints.for_failure(plan, None, f"touch: '{path}/a': Read-only file system", FAILED)[0]

    assert advice(project.parent / "data").endswith(f"--rw {project.parent}/data")
    for path in (f"/{secret}", project.parent / "keys", "//usr/lib"):
        assert "--rw" not in advice(path)


def test_a_file_in_the_hosts_var_tmp(own_sfw):
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        assert own_sfw.report("cat", file.name)["hints"][0].endswith(f"--ro {file.name}")
