"""Hiding while the host keeps working: secrets stay out, and all else is fresh."""

import os
import subprocess

import pytest

POLLER = """
import os, select
print("polling", flush=True)
while not select.select([0], [], [], 0)[0]:
    try:
        with open(".env", "rb", 0) as file:
            os.write(1, file.read())
    except OSError:
        pass
"""


def test_the_host_saves_adds_and_edits_secrets_beside_a_sandbox(sfw):
    sfw.write(".env", "K=canary\n")
    sfw.write(".npmrc", "a=1\n_authToken=canary\n")
    sfw.write("app/.npmrc", "b=1\n")
    sfw.write("out/.env", "K=canary\n")
    sfw("create", "--id=box", "--rw=out", "--hide=later", "--hide=*.secret")

    def inside(script):
        return sfw("exec", "box", "sh", "-c", script)

    assert inside("ls; cat .npmrc app/.npmrc").stdout == "app\nout\na=1\nb=1\n"
    sfw.bash(
        "sed -i s/K/L/ .env out/.env; echo a2=2 >>.npmrc; echo _authToken=canary >>app/.npmrc; "
        "mkdir -p new/deep later; echo canary | tee new/deep/.env later/a app/b.secret out/b.env; "
        "echo fresh >top"
    )
    done = inside("grep -rl canary .; ls; cat top .npmrc app/.npmrc; false")
    assert done.stdout == "app\nlater\nnew\nout\ntop\nfresh\na=1\na2=2\nb=1\n"

    # It can neither replace what is hidden, nor is what it makes itself hidden from it.
    inside("cd out; echo x >x; for f in .env b.env; do mv x $f || rm $f; done; echo own >c.env")
    assert inside("cat out/c.env").stdout == "own\n"
    assert sfw.bash("cat out/.env out/b.env").stdout == "L=canary\ncanary\n"
    kept_out = sfw.json("exec", "--json", "box", "true")["kept_out"]
    assert str(sfw.project / "new/deep/.env") in kept_out


@pytest.mark.parametrize("flags", [[], ["--cow"], ["--rw=."]], ids=["read-only", "cow", "rw"])
def test_a_command_that_polls_gets_no_saved_secret_out(own_sfw, flags):
    own_sfw.write(".env", "K=canary\n")
    command = ["--", "/usr/bin/python3", "-c", POLLER]
    for shown in ([], ["--show=.env"]):
        with own_sfw.start("run", *flags, *shown, *command, stdin=subprocess.PIPE) as run:
            assert run.stdout.readline() == b"polling\n"
            own_sfw.bash("sed -i s/K/L/ .env; mv .env .env~; cp .env~ .env; rm .env~; sleep .1")
            stdout, stderr = run.communicate(b"\n", 60)
        assert (b"canary" in stdout) == bool(shown)
        assert run.returncode == 0 or (not shown and b"just as the host saved it" in stderr)


def test_hiding_overwrites_nothing_that_the_host_wrote(own_sfw):
    own_sfw.write(".env", "K=1\n")
    log = own_sfw.write("log", "start\n")
    script = "cat log; read x; echo inside >>log"
    with own_sfw.start("run", "--rw=.", "sh", "-c", script, stdin=subprocess.PIPE) as run:
        run.stdout.readline()
        with log.open("a") as file:
            file.write("host\n")
        run.communicate(b"\n", 60)
    assert log.read_text() == "start\nhost\ninside\n"


def test_a_branch_with_tracked_keys_stays_readable(own_sfw):
    git = "git -c user.name=a -c user.email=a@example.com"
    own_sfw.bash(
        f"git init -qb main; {git} commit -qm 1 --allow-empty; git switch -qc side; "
        f"echo TOKEN=sample >.env; git add .; {git} commit -qm 2; git switch -q main"
    )
    own_sfw("create", "--id=box")
    own_sfw.bash("git switch -q side")
    assert own_sfw("exec", "box", "cat", ".env").stdout == "TOKEN=sample\n"


def test_without_inotify_nothing_runs_that_has_to_hide(own_sfw):
    limited = 'echo 0 >/proc/sys/user/max_inotify_instances; exec "$@"'
    start = ["unshare", "-r", "sh", "-c", limited, "sh", own_sfw.program, "run", "echo", "ran"]
    if os.geteuid() == 0:
        start[1:2] = ["-U", "--map-user=0", "--map-group=0"]
    assert own_sfw.host(*start).stdout == "ran\n"
    own_sfw.write(".env", "K=1\n")
    done = own_sfw.host(*start)
    assert (done.returncode, done.stdout) == (125, "")
    assert "fs.inotify.max_user_instances" in done.stderr
