"""Jobs, the host's edits, commits on both sides, applies and kills, mixed at random.

Each edit is also made in a plain directory, which says what a job must see.
"""

import ast
import contextlib
import os
import random
import shutil
import subprocess

import pytest
from harness import eventually, processes_of, role, seeds, tree

import sfw_sandbox as sfw

STEPS = [
    "echo {token} >{a}",
    "echo {token} >>{a}",
    "echo {token} >{a}.new && mv -T {a}.new {a}",
    "rm -rf {a}",
    "mkdir -p {a}",
    "mkdir -p {a} && echo {token} >{a}/{name}",
    "rm -rf {a}; mkdir {a}",
    "mv -T {a} {b}",
    "mv -T {a} {a}.old && mv -T {b} {a}",
    "rm -rf {a}; ln -s nowhere/{token} {a}",
    "test -L {a} || chmod {mode} {a}",
]
# The same form as harness.tree, for the view from inside.
TREE = """
import os, pathlib
print({
    str(p): ("link", os.readlink(p)) if p.is_symlink()
    else (p.stat().st_mode & 0o7777, p.is_file() and p.read_bytes())
    for p in pathlib.Path().rglob("*") if p.parts[0] != ".git"
})
"""
# The overlay remembers whatever is open or watched.
HOLDER = """
import ctypes, os, pathlib, sys, time
libc = ctypes.CDLL(None)
watches = libc.inotify_init() if sys.argv[1] == "watches" else None
for path in pathlib.Path().rglob("*"):
    if path.parts[0] != ".git" and not path.is_symlink():
        os.open(path, os.O_RDONLY)
        path.is_dir() and os.listdir(path)
        watches and libc.inotify_add_watch(watches, bytes(path), 0xFFF)
os.fork() or time.sleep(600)
"""
GIT = "git -c user.name=Test -c user.email=test@example.com"


def files(folder):
    return {path: entry for path, entry in tree(folder).items() if path.split("/")[0] != ".git"}


def shell(script, folder):
    subprocess.run(
        ["sh", "-c", f"exec 2>/dev/null; {script}"], cwd=folder, stdout=subprocess.DEVNULL
    )


class Story:
    def __init__(self, project, state, seed):
        self.project, self.state, self.chance = project, state, random.Random(seed)
        self.plain = project.with_name("plain")
        self.subjects, self.applies = set(), []
        shell("for a in x y z; do mkdir -p $a/x $a/y; done; seq 40 >shared", project)
        shell("; ".join(self.edit() for _ in range(30)), project)
        shutil.copytree(project, self.plain, symlinks=True)
        shell(f"git init -q; git add .; {GIT} commit -m first", project)
        self.box = sfw.Sandbox(sfw.Config(cow=True))

    def edit(self):
        def path():
            return "/".join([*chance.choices("xyz", k=chance.randint(0, 2)), chance.choice("abxy")])

        chance = self.chance
        words = {"name": chance.choice("abxy"), "mode": chance.choice([700, 750, 755])}
        return chance.choice(STEPS).format(a=path(), b=path(), token=chance.random(), **words)

    def inside(self, script):
        print("inside:", script)
        self.box.run(["sh", "-c", script])
        shell(script, self.plain)

    def outside(self, script):
        print("outside:", script)
        shell(script, self.project)
        shell(script, self.plain)

    def job(self):
        self.inside("; ".join(self.edit() for _ in range(3)))

    def host_edits(self):
        """Only where the sandbox has no work, since a plain directory knows no conflicts."""
        for _ in range(4):
            plain, host, script = files(self.plain), files(self.project), self.edit()
            theirs = [path + "/" for path in {*plain, *host} if plain.get(path) != host.get(path)]
            named = [w.lstrip(">") + "/" for w in script.replace(";", "").split()]
            if not any(a.startswith(b) or b.startswith(a) for a in theirs for b in named):
                self.outside(script)

    def both_edit_one_file(self):
        self.inside(f"sed -i '{self.chance.randint(1, 15)}s/$/ job/' shared")
        self.outside(f"sed -i '{self.chance.randint(22, 37)}s/$/ host/' shared")

    def conflict(self):
        self.inside("echo job >>shared")
        before = (self.project / "shared").read_bytes()
        shell("echo host >>shared", self.project)
        host = files(self.project)
        with pytest.raises(sfw.ConflictError, match="shared"):
            sfw.Changes(self.box.id).apply()
        assert files(self.project) == host
        self.applies.append(False)
        (self.project / "shared").write_bytes(before)

    def hold(self):
        self.box.run(["python3", "-c", HOLDER, self.chance.choice(["watches", "opens"])])

    def commit(self):
        subject = f"commit-{self.chance.random()}"
        self.subjects.add(subject)
        script = f"git add -A && {GIT} commit --allow-empty -m {subject}"
        if self.chance.random() < 0.5:
            self.box.run(["sh", "-c", script], check=True)
        else:
            shell(script, self.project)

    def apply(self):
        sfw.Changes(self.box.id).apply()
        self.applies.append(True)
        assert files(self.project) == files(self.plain)

    def kill(self):
        role(processes_of(self.state), "-IS").kill()
        eventually(lambda: not processes_of(self.state))
        self.host_edits()
        with contextlib.suppress(sfw.SandboxError):  # It may have had nothing to save.
            assert not sfw.Changes(self.box.id).incomplete
        has_set = os.path.exists(self.state / "runs" / self.box.id / "changes.json")
        self.box = sfw.Sandbox(sfw.Config(cow=True, from_id=self.box.id if has_set else None))

    def look(self):
        seen = self.box.run(["python3", "-c", TREE], text=True)
        assert seen.stderr == ""
        assert ast.literal_eval(seen.stdout) == files(self.plain)


@pytest.mark.parametrize("seed", seeds(3))
def test_each_job_sees_a_plain_directory_and_nothing_is_lost(project, state, seed):
    story = Story(project, state, seed)
    steps = [story.job, story.host_edits] * 4 + [story.commit, story.apply, story.hold] * 2
    steps += [story.both_edit_one_file, story.conflict, story.kill]
    story.chance.shuffle(steps)
    try:
        for step in steps:
            print(step.__name__)
            step()
            story.look()
    finally:
        story.box.close()
    story.host_edits()
    with contextlib.suppress(sfw.UnknownIdError):  # All of its work had been applied.
        sfw.Changes(story.box.id).apply()
    assert files(project) == files(story.plain)
    assert sorted(story.applies) == [False, True, True]
    log = subprocess.check_output(["git", "log", "--branches", "--format=%s"], text=True)
    assert story.subjects <= set(log.split())
    subprocess.run(["git", "fsck", "--no-dangling"], check=True)


def test_a_set_that_was_cut_off_changes_nothing_and_forced_deletes_nothing(project):
    shell("mkdir d; touch d/a b", project)
    sfw.run(["sh", "-c", "mv d e; rm b; mkdir -p " + "f/" * 210], sfw.Config(cow=True))
    host = tree(project)
    with pytest.raises(sfw.ConflictError, match="incomplete"):
        sfw.Changes().apply()
    assert tree(project) == host
    sfw.Changes().apply(force=True)
    assert host.keys() | {"e/a"} <= tree(project).keys()
