import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import assert_refused, eventually, role, tree
from servers import Files, serving

import sfw_sandbox

INSIDE = r"\(sandbox\) \S+\$ "
REPOSITORY = "git init -q; git config user.name a; git config user.email a@example.com"


def inside(sfw, script, *flags, **options):
    return sfw("shell", *flags, "--", "sh", "-c", script, **options)


def typed(terminal, line, prompt=INSIDE):
    terminal.sendline(line)
    terminal.expect(prompt)
    return terminal.before


@pytest.mark.as_root
@pytest.mark.without_unshare
def test_two_terminals_work_while_the_host_does_too(sfw):
    sfw.write("main.c", "int a = 1;\n" + "\n" * 9 + "int b = 10;\nint main() { return a + b; }\n")
    sfw.write("Makefile", "main: main.c\n")
    sfw.write(".gitignore", "main\n")
    sfw.folder("sub")
    sfw.bash(f"{REPOSITORY}; git add .; git commit -qm first")
    first, second = sfw.terminal(), sfw.terminal()
    typed(first, "sfw-sandbox shell")
    typed(second, "cd sub; sfw-sandbox shell")
    typed(first, "sed -i 's/a = 1/a = 2/' main.c; echo logged-in >~/login")
    assert "+int a = 2" in sfw("diff").stdout
    sfw.bash("sed -i 's/b = 10/b = 20/' main.c")
    eventually(lambda: "b = 20" in typed(second, "cd ..; cat main.c; cd sub"))
    assert "is 22" in typed(second, "cd ..; make -s; ./main; echo is $?")
    assert "logged-in" in typed(second, "cat ~/login; git commit -qam inside")
    second.close(force=True)
    assert "waiting to be applied" in typed(first, "exit", "host> ")
    assert sfw("apply").returncode == 0
    assert sfw.host("./main").returncode == 22
    assert sfw.bash("git log --format=%s; git status -s").stdout == "inside\nfirst\n"
    typed(first, "sfw-sandbox shell")
    assert "waiting" not in typed(first, "git status -s; exit", "host> ")
    assert inside(sfw, "echo more >>main.c; git commit -qam more").returncode == 0
    assert sfw("apply").returncode == 0
    assert sfw.bash("git log --format=%s; git status -s").stdout == "more\ninside\nfirst\n"
    first.close()
    assert sfw("shell", "--stop").stderr == ""


def test_many_first_calls_start_one(own_sfw):
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda _: inside(own_sfw, "echo $SFW_SANDBOX_ID").stdout, range(4))
        assert len(set(runs)) == 1
    assert [entry["status"] for entry in own_sfw.json("ps", "--json")] == ["running"]


def test_other_options_are_refused_and_none_join(own_sfw):
    own_sfw.folder("sub")
    own_sfw.bash("git init -q")
    flags = ["-m900", "--allow-net=example.com", "-eA=1"]
    inside(own_sfw, "true", *flags, "--tmpfs=sub")
    assert inside(own_sfw, "echo $A", "--network=none").stdout == "1\n"
    again = inside(
        own_sfw, "echo $A $B; pwd", *flags, "--tmpfs=.", "-eB=2", cwd=own_sfw.project / "sub"
    )
    assert again.stdout.split() == ["1", "2", f"{own_sfw.project}/sub"]
    for flag in ("-m800", "--no-cow", "--ro=/opt", "--trace"):
        assert_refused(inside(own_sfw, "echo ran", flag), "other settings", "shell --stop")
    assert_refused(inside(own_sfw, "echo ran", "--allow-net=example.org"), "allow HOST")
    assert inside(own_sfw, "sleep 99", "-t0.2").returncode == 124
    assert own_sfw.json("shell", "--json", "true")["limits"]["timeout"] is None


def test_a_caller_with_another_token_does_not_join(own_sfw):
    flag = "--secret=KEY@api.example.com"
    for value in ("made-up-first", "made-up-first", ""):
        own_sfw.env["KEY"] = value
        assert inside(own_sfw, "echo ran", flag).stdout == "ran\n"
    own_sfw.env["KEY"] = "made-up-second"
    assert_refused(inside(own_sfw, "echo ran", flag), "--secret", "shell --stop")


def test_it_goes_on_from_its_work_however_it_ended(own_sfw):
    inside(own_sfw, "echo 1 >a")
    stopped = own_sfw.json("shell", "--stop", "--json")
    assert (stopped["status"], stopped["exit_code"]) == ("exited", 0)
    own_sfw.sh("touch unrelated", "--cow")
    assert inside(own_sfw, "echo 2 >b; ls").stdout == "a\nb\n"
    assert_refused(inside(own_sfw, "ls", "--no-continue"), "shell --stop")
    role(own_sfw.processes(), "sfw_sandbox._daemon.supervisor").kill()
    eventually(lambda: not own_sfw.processes())
    assert inside(own_sfw, "ls").stdout == "a\nb\n"
    own_sfw("rm", own_sfw.json("shell", "--stop", "--json")["id"])
    assert inside(own_sfw, "ls").stdout == ""  # What was discarded stays so.
    own_sfw("shell", "--stop")
    own_sfw.sh("touch installed", "--cow")
    assert inside(own_sfw, "ls").stdout == "installed\n"
    own_sfw("shell", "--stop")
    assert inside(own_sfw, "ls", "--no-continue").stdout == ""
    assert tree(own_sfw.project) == {}


def test_a_conflict_keeps_both_versions_and_the_rest(own_sfw):
    own_sfw.write("f", "first\n")
    inside(own_sfw, "echo inside >f; echo other >g")
    old = own_sfw.json("shell", "--stop", "--json")["id"]
    own_sfw.write("f", "host\n")
    done = inside(own_sfw, "cat f g")
    assert done.stdout == "host\nother\n" and f"diff {old}" in done.stderr
    assert "+inside" in own_sfw("diff", old).stdout


def test_an_install_cannot_read_its_home(own_sfw):
    inside(own_sfw, "echo made-up-login >~/login", "--cache")
    own_sfw("shell", "--stop")
    assert own_sfw.sh("cat ~/login; grep -rs made-up ~ /.sfw-sandbox", "--cache").stdout == ""
    assert inside(own_sfw, "cat ~/login").stdout == "made-up-login\n"


def test_it_ends_when_nothing_runs_and_not_before(own_sfw):
    inside(
        own_sfw,
        "touch a; (until [ -e stop ]; do sleep .1; done) >/dev/null 2>&1 &",
        "--idle-timeout=0.4",
    )
    time.sleep(1.5)
    assert own_sfw.json("ps", "--json")[0]["status"] == "running"
    own_sfw.write("stop")
    eventually(lambda: not own_sfw.processes())
    assert "exited 0, 1 change " in own_sfw("ps").stdout
    assert inside(own_sfw, "ls").stdout == "a\nstop\n"


def test_a_job_that_a_stop_kills_has_failed(own_sfw):
    with own_sfw.start("shell", "sh", "-c", "echo; sleep 99", stderr=subprocess.DEVNULL) as job:
        job.stdout.readline()
        own_sfw("shell", "--stop")
        assert job.wait() == 137


def test_allow_and_diff_mean_the_shell(own_sfw):
    assert_refused(own_sfw("allow", "example.com"), "no shell is running")
    with serving(own_sfw.folder(own_sfw.base / "site"), Files) as server:
        place = f"localhost:{server.server_port}"
        fetch = f"curl -sfo page http://{place}/"
        assert inside(own_sfw, fetch).returncode != 0
        assert own_sfw("allow", place).stdout == own_sfw("allow").stdout == place + "\n"
        assert inside(own_sfw, fetch).returncode == 0
    own_sfw.sh("touch other", "--cow")
    assert [item["path"] for item in own_sfw.json("diff", "--json")["changes"]] == ["page"]


def test_an_interactive_shell_has_no_timeout_unless_given_one(own_sfw):
    terminal, report = own_sfw.terminal(), own_sfw.base / "report"
    for words, limit in (("bash", "null"), ("-t 1h bash", "3600"), ("bash -c bash", "1200")):
        typed(terminal, f"sfw-sandbox run --report {report} {words}")
        typed(terminal, "exit", "host> ")
        assert f'"timeout": {limit}' in report.read_text()
    terminal.close()


def test_the_python_calls(project):
    assert sfw_sandbox.find_shell() is sfw_sandbox.stop_shell() is None
    shell = sfw_sandbox.start_shell()
    assert sfw_sandbox.start_shell() == sfw_sandbox.find_shell() == shell
    assert sfw_sandbox.Sandbox.connect(shell).run(["touch", "a"]).ok
    assert sfw_sandbox.stop_shell().changes["count"] == 1
    assert sfw_sandbox.dry_run(None, shell=True)["cache"].endswith(".shell/home")


def test_variables_by_pattern_and_a_value_that_is_no_secret(own_sfw):
    env = {"APP_A": "1", "APP_B": "2", "OTHER": "3", "TMPDIR": "/nonexistent"}
    save = ["profile", "save", "p", "-eAPP_*", "-eT*", "-eURL=u", "-eKEY=made-up"]
    assert_refused(own_sfw(*save, "--keep-value=APP_A"), "-e APP_A=VALUE")
    assert "--keep-value KEY" in own_sfw(*save, "--keep-value=URL").stderr
    done = own_sfw.sh("echo $APP_A $APP_B $OTHER $URL $KEY $TMPDIR", "--profile=p", env=env)
    assert done.stdout == "1 2 u /tmp\n"
