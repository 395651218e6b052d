"""Jobs see the host as it is now, under the sandbox's own changes."""

import subprocess
import time

import pytest
from harness import eventually, processes_of, role

import sfw_sandbox as sfw
from sfw_sandbox._cow import lookout
from sfw_sandbox._sys import inotify

GIT = "git -c user.name=Test -c user.email=test@example.com"
# Watches each directory as it comes, and prints the paths that it hears of.
WATCHER = r"""
import ctypes, os, struct
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
watched = {libc.inotify_add_watch(fd, top, 0x3C2): top for top in (b".", b"./src")}
print("ready", flush=True)
while data := os.read(fd, 4096):
    while data:
        watch, kinds, _, size = struct.unpack_from("iIII", data)
        path, data = watched[watch] + b"/" + data[16 : 16 + size].rstrip(b"\0"), data[16 + size :]
        if kinds & 0x40000100 == 0x40000100:
            watched[libc.inotify_add_watch(fd, path, 0x3C2)] = path
        print(path.decode(), flush=True)
"""


def host(script):
    subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def inside(project):
    """Runs a script in a sandbox on a repository with the files `f` and `src/a`."""
    host(f"mkdir src; echo one | tee f src/a; git init -qb main; git add .; {GIT} commit -m first")
    with sfw.Sandbox(sfw.Config(cow=True)) as box:

        def run(script):
            return box.run(["sh", "-ec", script], text=True, check=True).stdout.split()

        run.box = box
        yield run


def test_new_replaced_and_deleted_files_even_while_they_are_open(inside):
    inside("ls . src; cd src; exec 3<a 4<../f; sleep 600 >/dev/null 2>&1 &")
    host("touch new src/new; sed -i s/one/two/ f; rm src/a")
    assert inside("ls . src; cat f") == [".:", "f", "new", "src", "src:", "new", "two"]
    host("rm -r src; echo file >src; rm f; mkdir -p f/g")
    assert inside("cat src; ls f") == ["file", "g"]
    assert sfw.Changes(inside.box.id).to_dict()["changes"] == []


@pytest.mark.parametrize("place", ["src", "node_modules/a/b"])
def test_a_directory_that_the_host_replaces_under_a_program(inside, place):
    host(f"mkdir -p {place}/d; touch {place}/a {place}/d/old")
    inside(f"cd {place}/d; exec 3<old; sleep 600 >/dev/null 2>&1 &")
    host(f"rm -r {place}; mkdir -p {place}/d; touch {place}/a {place}/d/new")
    assert inside(f"cd {place}; find . -type f | sort") == ["./a", "./d/new"]
    assert sfw.Changes(inside.box.id).to_dict()["changes"] == []
    assert inside(f"rm -r {place}; mkdir {place}; ls {place}") == []


def test_a_directory_that_a_job_has_moved_does_not_show_its_old_place(inside):
    inside("mv src moved")
    host("touch src/later")
    assert inside("ls moved; test ! -e moved/later") == ["a"]


def test_a_file_can_be_moved_to_where_one_was_deleted(inside):
    assert inside("echo new >n; rm f; mv -n n f; touch n; mv -n n f || true; cat f") == ["new"]


def test_a_commit_and_a_switch_of_branch(inside):
    inside("git status; echo staged >src/a; git add src/a")
    host(f"echo two >f; {GIT} commit -am two")
    assert inside("echo try >>f; git checkout -q -- f; cat f; git status -s") == [
        "two",
        "M",
        "src/a",
    ]
    host(f"git switch -qc side HEAD~; echo side >g; git add g; {GIT} commit -m side")
    assert inside("git branch --show-current; cat f g; git status -s") == [
        *("side", "one", "side", "M", "src/a")
    ]


def test_an_applied_file_follows_the_host_again(inside, project):
    inside("echo inside >>f")
    sfw.Changes(inside.box.id).apply()
    host("echo host >f")
    assert inside("cat f; printf 'one\\ninside\\n' >f") == ["host"]
    # The same content as was applied before is new work all the same.
    assert sfw.Changes(inside.box.id).apply()["applied"] == ["f"]
    assert (project / "f").read_text() == "one\ninside\n"


def test_a_file_that_a_job_puts_back_follows_the_host_again(inside):
    inside("echo job >f")
    host("echo host >f")
    assert inside("cat f; echo one >f") == ["job"]
    assert inside("cat f") == ["host"]


@pytest.mark.without_unshare
def test_a_running_program_hears_of_each_edit(sfw):
    sfw.write("src/a", "one")
    with sfw.start("run", "--cow", "python3", "-c", WATCHER) as run:
        try:
            assert run.stdout.readline() == b"ready\n"
            for script, path in (
                ("echo two >src/a", "./src/a"),
                ("echo new >b; mv b src/b", "./src/b"),
                ("rm src/a", "./src/a"),
                ("mkdir src/new", "./src/new"),
                ("sleep .2; touch src/new/c", "./src/new/c"),
            ):
                sfw.bash(script)
                assert f"{path}\n".encode() in iter(run.stdout.readline, b"")
        finally:
            run.terminate()
    assert sfw.json("diff", "--json")["changes"] == []


def test_a_dev_server_is_told_to_poll_only_where_it_gets_no_events(project):
    for cow, value in ((False, b"true\n"), (True, b"")):
        config = sfw.Config(cow=cow, publish=["0:8000"])
        assert sfw.run(["printenv", "CHOKIDAR_USEPOLLING"], config).stdout == value


def test_what_is_hidden_stays_hidden(project):
    host("mkdir sub; echo a=1 >sub/.npmrc; echo canary >.env")
    with sfw.Sandbox(sfw.Config(cow=True, hide=["*.private"])) as box:
        watcher = box.start(["python3", "-c", WATCHER])
        eventually(watcher.logs)
        host("echo b=2 >>sub/.npmrc")
        box.run(["true"])
        host(
            "echo _authToken=canary >>sub/.npmrc; echo canary | tee new sub/.env a.private; "
            "mv new .env; mkdir -p b.private/c; echo canary >b.private/c/d; echo plain >plain"
        )
        script = "cat plain sub/.npmrc; grep -r canary .; touch .env"
        assert box.run(["sh", "-c", script]).stdout == b"plain\na=1\nb=2\n"


@pytest.mark.without_unshare
@pytest.mark.parametrize("has_watcher", [False, True])
def test_what_is_hidden_stays_so_when_the_host_renames_it(sfw, has_watcher):
    for name in (".env", "notes", "private/key", "conf/private/key", "conf/.env"):
        sfw.write(name, "canary")
    sfw.write("plain", "plain")
    sfw("create", "--id=b", "--cow", "--hide=./notes", "--hide=./private", "--hide=conf/private")
    sfw("exec", "-d", "b", "python3", "-c", WATCHER if has_watcher else "")
    sfw("exec", "b", "true")
    sfw.bash("for name in .env notes private conf plain; do mv $name ${name#.}2; done; touch notes")
    assert sfw("exec", "b", "grep", "-rh", "", ".").stdout == "plain\n"
    sfw("exec", "b", "rm", "-rf", "env2", "notes2", "private2", "conf2")
    assert "canary" not in sfw("diff").stdout


def test_a_visit_to_another_branch_takes_nothing_of_a_jobs_work(inside):
    host(f"seq 30 >n; git add n; {GIT} commit -m n; git switch -qc other; git rm -q f")
    host(f"sed -i 's/^1$/same/; s/^15$/other/' n; {GIT} commit -am other; git switch -q main")
    inside("rm f; sed -i 's/^1$/same/; s/^30$/job/' n")
    host("git switch -q other")
    assert inside("grep '[a-z]' n") == ["same", "other", "job"]
    host("git switch -q main")
    assert inside("ls; grep '[a-z]' n") == ["n", "src", "same", "job"]


# A pause lets the host's reset come while the applied index is on its way in.
@pytest.mark.parametrize("pause", [0, 0.02, 0.03, 0.04])
@pytest.mark.parametrize("tidying", ["git gc -q", "git pack-refs --all"])
def test_branches_follow_the_host_after_a_gc_inside_and_after_apply(inside, tidying, pause):
    inside(tidying)
    host(f"{GIT} commit --allow-empty -m host")
    assert inside("git log -1 --format=%s") == ["host"]
    inside(f"touch n; git add n; {GIT} commit -qm job")
    sfw.Changes(inside.box.id).apply()
    time.sleep(pause)
    host("git reset -q --hard HEAD~")
    assert inside("git status -s; git log -1 --format=%s") == ["host"]


def test_the_host_may_use_directories_again_that_git_has_tidied_away_inside(inside):
    """With this many objects, new ones go into directories that `git gc` has removed."""
    host(f"for n in $(seq 1000); do echo $n >src/$n; done; git add .; {GIT} commit -m many")
    host("git switch -qc deep/er/branch")
    inside("git gc -q")
    host(f"echo two >f; {GIT} commit -am host")
    assert inside("git fsck --no-dangling; git log -1 --format=%s; git status -s") == ["host"]


def test_a_write_through_another_name_is_seen(inside, project):
    inside("echo job >>f")
    sfw.Changes(inside.box.id).apply()
    host("ln f ../twin; echo first >>f")
    inside("true")
    host("echo second >>../twin")
    assert inside("tail -n1 f") == ["second"]


@pytest.mark.parametrize("limit", ["watches", "events"])
def test_more_than_can_be_followed_is_caught_up_with(project, monkeypatch, limit):
    """In the foreground, where this process does the following."""
    if limit == "watches":
        monkeypatch.setattr(inotify.Watches, "add", lambda *arguments: False)
        monkeypatch.setattr("sfw_sandbox._runsc.lookout.Lookout.watch_hidden", lambda *_: True)
    else:
        monkeypatch.setattr(lookout, "raises_events", lambda path: False)
        monkeypatch.setattr(inotify.Watches, "offer", lambda *arguments: None)
    host("mkdir d; echo one | tee d/a d/gone")
    script = 'cd d; exec 3<a; ls; until [ "$(echo *)$(cat a)" = "a newtwo" ]; do sleep .1; done'

    def edit(_):
        if (project / "d/gone").exists():
            host("sleep .3; sed -i s/one/two/ d/a; rm d/gone; touch d/new")

    assert sfw.run(["sh", "-c", script], sfw.Config(cow=True), on_stdout=edit, timeout=20).ok


def test_a_file_that_jobs_had_seen_under_its_temporary_name(inside, state):
    inside("cp -p f copy; mv copy f")
    host(": >f.new")
    inside("cp -p f.new copy; mv copy f.new")
    supervisor = role(processes_of(state), "sfw_sandbox._daemon.supervisor")
    supervisor.suspend()
    try:
        host("echo two >f.new; mv f.new f")
    finally:
        supervisor.resume()
    assert inside("cat f") == ["two"]
