"""Hiding while the host keeps working: secrets stay out, and all else is fresh."""

import contextlib
import os
import signal
import subprocess

import pytest
from harness import eventually

from sfw_sandbox._sys import inotify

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


@pytest.mark.without_unshare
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


@pytest.mark.parametrize(("name", "status"), [(".env", 0), ("notes", 125)])
def test_a_shown_file_may_be_renamed_to_a_backup_before_we_have_looked(own_sfw, name, status):
    script = f"echo up; until exec 3<{name}; do sleep .05; done 2>/dev/null; touch opened; read x"
    command = ["--rw=.", "--show=.env", "bash", "-c", script]
    with own_sfw.start("run", *command, stdin=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGSTOP)
        try:
            own_sfw.write(name, "K=canary\n")
            eventually((own_sfw.project / "opened").exists)
            own_sfw.bash(f"touch {name}; mv {name} .env~")
        finally:
            run.send_signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(30 if status else 0.5)
        run.communicate(b"\n", 60)
    assert run.returncode == status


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


def created(sfw, *flags):
    """Make a sandbox, and return a way to get the output of a script in it."""
    box = sfw("create", *flags).stdout.strip()

    def inside(script):
        done = sfw("exec", box, "sh", "-c", script)
        assert done.returncode != 125, done.stderr + sfw("status", box).stdout
        return done.stdout + done.stderr.partition("sfw-sandbox:")[0]

    return inside


@pytest.mark.without_unshare
def test_a_file_is_the_commands_own_only_until_the_host_writes_it(own_sfw):
    own_sfw.write(".env.example", "K=sample\n")
    own_sfw.write("old.txt", "old\n")
    own_sfw.write("../outside", "K=canary\n")
    own_sfw.bash("touch -d yesterday old.txt ../outside")
    inside = created(own_sfw, "--rw=.", "--id=box")
    steps = ["mkdir a; echo 1 >a/.env", "cat a/.env; echo 2 >a/.env", "echo 3 >>a/.env; mv a b"]
    steps += ["cat b/.env old.txt; mv old.txt old.env; mv .env.example .env; echo a=1 >.npmrc"]
    steps += ["cat old.env .env .npmrc"]
    assert inside("; sleep .2; ".join(steps)) == "1\n2\n3\nold\nold\nK=sample\na=1\n"

    look = "sh -c 'while [ ! -e moved.env ]; do :; done; sleep 1; cat b/.env .env .npmrc moved.env'"
    typed = "echo K=canary | tee b/.env .env; "
    # The watcher reads this one between the write and the closing.
    typed += "(echo _authToken=canary; sleep .2) >>.npmrc"
    script = f"sfw-sandbox exec box {look} >../out & sleep 1; {typed}; mv ../outside moved.env"
    own_sfw.bash(f"{script}; wait")
    assert (own_sfw.home / "out").read_text() == "a=1\n"


def test_a_command_reads_back_its_own_secret_while_we_look_at_it(own_sfw):
    code = """
import os, time
for n in range(40):
    os.mkdir(str(n))
    with open(f"{n}/.env", "w") as file:
        file.write("K=1")
    time.sleep(n / 10_000)
    with open(f"{n}/.env") as file:
        print(file.read())
    time.sleep(0.02)
"""
    assert own_sfw.py(code, "--rw=.").stdout == "K=1\n" * 40


def test_a_command_keeps_its_own_secret_however_it_rewrites_it(own_sfw):
    code = """
import os, random, time
chance = random.Random(1)
for n in range(60):
    os.mkdir(str(n))
    for mode in ["w", *chance.choices("wwar", k=4), "w"]:
        with open(f"{n}/.env", mode) as file:
            file.read() if mode == "r" else file.write("K=1")
        time.sleep(chance.choice([0, 0.0002, 0.004]))
time.sleep(0.2)
print({open(f"{n}/.env").read() for n in range(60)})
"""
    assert own_sfw.py(code, "--rw=.").stdout == "{'K=1'}\n"


@pytest.mark.parametrize("flags", [[], ["--cow"]], ids=["read-only", "cow"])
def test_a_secret_typed_into_a_file_that_was_read_stays_out(own_sfw, flags):
    own_sfw.write("sub/.npmrc", "a=1\n")
    inside = created(own_sfw, *flags)
    assert inside("cat sub/.npmrc") == "a=1\n"
    own_sfw.bash("printf 'b=2\\n_authToken=canary\\n' >>sub/.npmrc")
    assert inside("cat sub/.npmrc") in ("a=1\nb=2\n", *(["a=1\n"] if flags else []))


def test_a_secret_where_nothing_watches_is_hidden_from_the_next_job(own_sfw):
    own_sfw.bash(f"mkdir -p last/deep $(seq {inotify.MOST_WATCHES})")
    inside = created(own_sfw)
    own_sfw.bash("echo canary >last/deep/.env; echo plain >last/deep/plain")
    assert inside("cat last/deep/.env last/deep/plain") == "plain\n"


def test_secrets_may_come_go_and_move_without_ending_the_sandbox(sfw):
    for name in (".env", "sub/.env", "closed/.env"):
        sfw.write(name, "canary\n")
    inside = created(sfw, "--rw=.")
    sfw.bash("rm .env; mv sub sub2; ln -s sub2 sub")
    script = "cat sub/.env; chmod 600 closed; sleep .3; chmod 700 closed; cat closed/.env; "
    assert inside(script + "echo own >.env; sleep .3; echo more >>.env; cat .env") == "own\nmore\n"
    for batch in "abc":
        sfw.bash(
            f"rm -rf many; mkdir many; for n in $(seq 400); do echo x >many/{batch}$n.env; done"
        )
        assert inside("cat many/*; echo alive") == "alive\n"


def test_git_ignores_a_secret_that_comes_during_the_run(own_sfw):
    own_sfw.write("tracked/.env", "TOKEN=\n")
    own_sfw.bash(
        "git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -m1"
    )
    inside = created(own_sfw)
    own_sfw.bash("echo TOKEN=canary | tee .env tracked/.env; touch plain")
    assert inside("git status --porcelain") == "?? plain\n"
    own_sfw.bash("echo K=canary >b.env; git add plain")
    assert inside("git status --porcelain") == "A  plain\n"
    inside = created(own_sfw, "--rw=.", "--rw=.git")
    own_sfw.bash("echo K=canary >c.env")
    assert inside("git add -Av") == ""


@pytest.mark.parametrize("flags", [[], ["--cow"], ["--rw=."]], ids=["read-only", "cow", "rw"])
def test_more_secrets_than_runsc_has_mounts_for(own_sfw, flags):
    for number in range(400):
        own_sfw.write(f"{number % 3}/.env.{number}", "K=canary\n")
    script = "cat */.env.* | wc -l; echo x >1/x; mv 1/x 1/.env.399; rm -f */.env.*; true"
    assert own_sfw.sh(script, *flags).stdout == "0\n"
    own_sfw("apply")
    assert own_sfw.bash("cat */.env.* | grep -c canary").stdout == "400\n"
    assert own_sfw.sh("cat */.env.* | wc -l", *flags, "--show=.env.*").stdout == "400\n"
