"""Random edits inside, random edits on the host and cut-offs, all in one run."""

import ast
import random
import subprocess

import pytest
from harness import eventually, processes_of, role, seeds, tree

import sfw_sandbox as sfw

STEPS = [
    "echo {token} >{a}",
    "echo {token} >>{a}",
    "rm -rf {a}",
    "mkdir -p {a}",
    "mkdir -p {a} && echo {token} >{a}/{name}",
    "rm -rf {a}; mkdir {a}",
    "mv -T {a} {b}",
    "mv -T {a} {a}.old && mv -T {b} {a}",
    "rm -rf {a}; ln -s nowhere/{token} {a}",
    "chmod {mode} {a}",
]
# The same form as harness.tree, for the view from inside.
TREE = """
import os, pathlib
print({
    str(p): ("link", os.readlink(p)) if p.is_symlink()
    else (p.stat().st_mode & 0o7777, p.is_file() and p.read_bytes())
    for p in pathlib.Path().rglob("*")
})
"""
TOO_DEEP = "mkdir -p " + "d/" * 210


def edits(chance, count, who, names):
    def path():
        return "/".join([*chance.choices("xyz", k=chance.randint(0, 2)), chance.choice(names)])

    steps = [
        chance.choice(STEPS).format(
            a=path(),
            b=path(),
            name=chance.choice(names),
            token=f"{who}-{chance.random()}",
            mode=chance.choice([700, 750, 755]),
        )
        for _ in range(count)
    ]
    return ["sh", "-c", "exec 2>/dev/null\n" + "\n".join(steps)]


def fill(project, chance):
    for folder in (f"{a}/{b}" for a in "xyz" for b in "xyz"):
        (project / folder).mkdir(parents=True)
    subprocess.run(edits(chance, 40, "start", "abcpqr"))
    for folder in [project, *filter(lambda path: path.is_dir(), project.rglob("*"))]:
        (folder / "keep").write_text(f"start-{chance.random()}")


def interleave(project, state, seed, inside_names, host_names, cut_off=None):
    """Returns the changes, and the trees at the start, inside at the end, and on the host now."""
    chance = random.Random(seed)
    fill(project, chance)
    start = tree(project)
    with sfw.Sandbox(sfw.Config(cow=True)) as box:
        for _ in range(3):
            box.run(edits(chance, 4, "inside", inside_names))
            subprocess.run(edits(chance, 1, "host", host_names))
        box.run(["touch", "last"])
        inside = ast.literal_eval(box.run(["python3", "-c", TREE], text=True, check=True).stdout)
        if cut_off == "depth":
            box.run(TOO_DEEP.split(), check=True)
        elif cut_off == "lost":
            sfw.Changes(box.id)
            box.run(edits(chance, 4, "inside", inside_names))
            role(processes_of(state), "-IS").kill()
            eventually(lambda: box.status().status == "lost")
    subprocess.run(edits(chance, 1, "host", host_names))
    return sfw.Changes(), start, inside, tree(project)


def assert_merged(after, start, inside, host):
    for path in {*after, *start, *inside, *host}:
        if host.get(path) != start.get(path):
            assert after.get(path) == host.get(path), f"the host's change to {path} was undone"
        elif after.get(path) != inside.get(path):
            # A deleted directory stays if the host has put something in it since.
            assert any(other.startswith(path + "/") for other in after), path
            assert after[path] == host[path]


def test_apply_gives_the_right_tree_or_changes_nothing(project, state, monkeypatch, reached):
    for seed in seeds(10):
        (folder := project / str(seed)).mkdir()
        monkeypatch.chdir(folder)
        changes, start, inside, host = interleave(folder, state, seed, "abcxyz", "abpqxy")
        try:
            changes.apply()
        except sfw.ConflictError as conflict:
            assert conflict.paths
            assert tree(folder) == host
            reached("applied", False)
        else:
            assert_merged(tree(folder), start, inside, host)
            reached("applied")


@pytest.mark.parametrize("seed", seeds(3))
def test_edits_beside_each_other_never_conflict(project, state, seed):
    changes, start, inside, host = interleave(project, state, seed, "abc", "pqr")
    changes.apply()
    assert_merged(tree(project), start, inside, host)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("cut_off", ["depth", "lost"])
def test_a_set_that_was_cut_off_changes_nothing_and_forced_deletes_nothing(
    project, state, seed, cut_off
):
    changes, _, _, host = interleave(project, state, seed, "abcxyz", "pqr", cut_off)
    with pytest.raises(sfw.ConflictError, match="incomplete"):
        changes.apply()
    assert tree(project) == host
    changes.apply(force=True)
    after = tree(project)
    assert "last" in after
    assert host.keys() <= after.keys()
